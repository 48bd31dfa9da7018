"""Multiplying a NumPy array by a block-sparse matrix, with a tuned configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import regal_env
from regal_env.toolkit.files import PathLike
from regal_kernels.block_sparse.definition import block_sparse, inputs
from regal_kernels.block_sparse.schedules import VALUES
from regal_kernels.block_sparse.weights import Block, to_bsr


@dataclass(frozen=True)
class _BuildKey:
    """The cache key of a built kernel. It ignores W's contents, which are sent with each call."""

    size: tuple[int, ...]
    blocks: tuple[int, ...]
    config: tuple[tuple[str, Any], ...]
    device: int | str | None
    checked_with: Any = field(compare=False)


class Linear:
    """A reusable form of `linear`, which validates and converts its weights only once.

    Args:
        weights: A `scipy.sparse` matrix, the path of a file from `scipy.sparse.save_npz`, or a
            NumPy array, of shape `[N, K]`.
        config: A value for each parameter, or the path of a winner file.
        block: The side of a block, or its (rows, columns). It may be omitted for a BSR matrix.
        device: The OpenCL device, chosen as in `KernelProblem`.
    """

    def __init__(
        self,
        weights: Any,
        config: Mapping[str, Any] | PathLike,
        *,
        block: Block | None = None,
        device: int | str | None = None,
    ) -> None:
        from regal_env.toolkit.tuning import load_config

        self._w, self._device = to_bsr(weights, block), device
        self._config = dict(config) if isinstance(config, Mapping) else load_config(config)

    def __call__(self, x: ArrayLike) -> NDArray[np.float32]:
        """Compute `x @ weights.T` in float32.

        Args:
            x: A dense array of shape `[M, K]`.

        Returns:
            The product, of shape `[M, N]`.
        """
        rows, w, config = np.asarray(x), self._w, self._config
        if rows.ndim != 2 or rows.shape[1] != w.shape[1]:
            raise regal_env.InputError(
                f"W is {w.shape[0]}x{w.shape[1]}, so x must have the shape (M, {w.shape[1]}), "
                f"not {rows.shape}"
            )
        # The space excludes work-groups that cover more rows than X has, so pad a short X.
        num_rows = max(len(rows), _height(config, "GROUP_M") * _height(config, "WORK_M"))
        padded = np.pad(rows, ((0, num_rows - len(rows)), (0, 0)))
        build = _BuildKey((num_rows, *w.shape), w.data.shape, (*config.items(),), self._device, w)
        product: NDArray[np.float32] = _winner(build)(*inputs(padded, w))
        return product[: len(rows)]


def linear(
    x: ArrayLike,
    weights: Any,
    config: Mapping[str, Any] | PathLike,
    *,
    block: Block | None = None,
    device: int | str | None = None,
) -> NDArray[np.float32]:
    """Compute `x @ weights.T` in float32 on an OpenCL device, with a tuned configuration.

    The first call with a given shape builds the kernel and checks its result. The four most
    recently used builds are cached.

    Args:
        x: A dense array of shape `[M, K]`.
        weights: A `scipy.sparse` matrix, the path of a file from `scipy.sparse.save_npz`, or a
            NumPy array, of shape `[N, K]`.
        config: A value for each parameter, or the path of a winner file.
        block: The side of a block, or its (rows, columns). It may be omitted for a BSR matrix.
        device: The OpenCL device, chosen as in `KernelProblem`.

    Returns:
        The product, of shape `[M, N]`.

    Raises:
        InputError: The shapes don't match, or the weights or the configuration are invalid.
        DeviceError: No device works, or the kernel failed on it.

    Examples:
        ```python
        # After: regal-env tune block-sparse --out winner.json
        weights = scipy.sparse.load_npz("weights.npz")
        y = linear(x, weights, "winner.json", block=16)
        ```
    """
    return Linear(weights, config, block=block, device=device)(x)


def _height(config: Mapping[str, Any], name: str) -> int:
    """Return a parameter's value, or 1 if it is missing or invalid. A later check reports that."""
    return int(config[name]) if config.get(name) in VALUES[name] else 1


@lru_cache(maxsize=4)
def _winner(build: _BuildKey) -> "regal_env.Winner":
    kernel = block_sparse(build.size, weights=build.checked_with)
    return regal_env.Winner(kernel, dict(build.config), device=build.device)
