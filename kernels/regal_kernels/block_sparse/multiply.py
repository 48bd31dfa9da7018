"""Multiplying a NumPy array by a sparse matrix with a tuned configuration."""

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
from regal_kernels.block_sparse.weights import Block, own_weights


@dataclass(frozen=True)
class _Build:
    """Matrices with as many blocks of one shape share a build, as they are sent with each call."""

    size: tuple[int, ...]
    blocks: tuple[int, ...]
    config: tuple[tuple[str, Any], ...]
    device: int | str | None
    checked_with: Any = field(compare=False)


class Linear:
    """`linear` for many products with one W, which it checks and converts only once."""

    def __init__(
        self,
        weights: Any,
        config: Mapping[str, Any] | PathLike,
        *,
        block: Block | None = None,
        device: int | str | None = None,
    ) -> None:
        from regal_env.toolkit.tuning import load_config

        self._w, self._device = own_weights(weights, block), device
        self._config = dict(config) if isinstance(config, Mapping) else load_config(config)

    def __call__(self, x: ArrayLike) -> NDArray[np.float32]:
        rows, w, config = np.asarray(x), self._w, self._config
        if rows.ndim != 2 or rows.shape[1] != w.shape[1]:
            raise regal_env.InputError(
                f"W is {w.shape[0]}x{w.shape[1]}, so x must have the shape (M, {w.shape[1]}), "
                f"not {rows.shape}"
            )
        # The space has no work-group that is taller than X, so a short X is padded.
        tallest = max(len(rows), _height(config, "GROUP_M") * _height(config, "WORK_M"))
        padded = np.pad(rows, ((0, tallest - len(rows)), (0, 0)))
        build = _Build((tallest, *w.shape), w.data.shape, (*config.items(),), self._device, w)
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
    """`x @ weights.T` in float32, on an OpenCL device, with a configuration or a winner file.

    `weights` and `block` are as in `block_sparse`. The first call at a shape builds the kernel and
    checks it. The last four builds are kept.
    """
    return Linear(weights, config, block=block, device=device)(x)


def _height(config: Mapping[str, Any], name: str) -> int:
    """`Winner` says what is wrong with a value that is missing or isn't in the space."""
    return int(config[name]) if config.get(name) in VALUES[name] else 1


@lru_cache(maxsize=4)
def _winner(build: _Build) -> "regal_env.Winner":
    kernel = block_sparse(build.size, weights=build.checked_with)
    return regal_env.Winner(kernel, dict(build.config), device=build.device)
