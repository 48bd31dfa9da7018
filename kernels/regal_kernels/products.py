"""Size checks and the error tolerance that the matrix multiplication kernels share."""

from collections.abc import Sequence

import numpy as np
import psutil

from regal_env import InputError
from regal_env.toolkit import whole_number

MAX_ELEMENTS = 2**31 - 1
"""The most elements that an array may have, since the kernels index with 32-bit integers."""

TOLERANCE = 16 * float(np.finfo(np.float32).eps)
"""The allowed error of a dot product, as a fraction of the sum of its terms' magnitudes.

Rounding errors mostly cancel, so a float32 result is off by a few epsilons of that sum for any K. A
missing term changes the result by about 1/K of it.
"""


def matmul_sizes(size: int | Sequence[int]) -> tuple[int, int, int]:
    """Return (M, N, K), given either those three or one number for all of them."""
    sizes = tuple(size) if isinstance(size, list | tuple) else (size,) * 3
    if len(sizes) != 3:
        raise InputError(f"size must be one number, or three (M, N, K), not {size!r}")
    m, n, k = (whole_number("size", each) for each in sizes)
    return m, n, k


def check_host_memory(factors: int, product: int = 0) -> None:
    """Raise `InputError` if computing the expected result would exhaust the host's memory.

    `factors` and `product` are the numbers of elements in the inputs and in the result. An input is
    kept in float32, in float64 and as float64 magnitudes. The result and its tolerance are in
    float64.
    """
    needed, memory = 20 * factors + 16 * product, psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"checking a product of this size takes {needed / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:,.1f} GB. Tune at a smaller size"
        )
