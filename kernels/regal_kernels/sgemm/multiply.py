"""Multiplying NumPy arrays with a tuned SGEMM configuration."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import regal_env
from regal_env.toolkit.files import PathLike
from regal_kernels.sgemm.definition import SPACES, sgemm


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    config: Mapping[str, Any] | PathLike,
    *,
    device: int | str | None = None,
) -> NDArray[np.float32]:
    """Compute `a @ b` in float32 on an OpenCL device, with a tuned configuration.

    The first call with a given shape builds the kernel and checks its result. The four most
    recently used builds are cached.

    Args:
        a: An array of shape `[M, K]`.
        b: An array of shape `[K, N]`.
        config: A value for each parameter of either SGEMM space, or the path of a winner file.
        device: The OpenCL device, chosen as in `KernelProblem`.

    Returns:
        The product, of shape `[M, N]`.

    Raises:
        InputError: The shapes don't match, or the configuration is invalid.
        DeviceError: No device works, or the kernel failed on it.

    Examples:
        ```python
        # After: regal-env tune sgemm --out winner.json
        a, b = np.ones((300, 200)), np.ones((200, 100))
        c = matmul(a, b, "winner.json")
        ```
    """
    from regal_env.toolkit.tuning import load_config

    left, right = np.asarray(a), np.asarray(b)
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        raise regal_env.InputError(
            f"can't multiply arrays of shapes {left.shape} and {right.shape}"
        )
    (m, k), n = left.shape, right.shape[1]
    if not m * n * k:
        return np.zeros((m, n), dtype=np.float32)
    values = config if isinstance(config, Mapping) else load_config(config)
    # The kernel's A is [K][M], and its C is [N][M].
    product: NDArray[np.float32] = _winner((m, n, k), (*values.items(),), device)(left.T, right)
    return product.T


@lru_cache(maxsize=4)
def _winner(
    size: tuple[int, int, int], config: tuple[tuple[str, Any], ...], device: int | str | None
) -> "regal_env.Winner":
    values = dict(config)
    # Take the space with the most similar parameter names, so that a typo gets the right error.
    space = min(SPACES, key=lambda name: len(SPACES[name].values.keys() ^ values.keys()))
    return regal_env.Winner(sgemm(size, space), values, device=device)
