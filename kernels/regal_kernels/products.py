"""What the kernels that multiply matrices share: their sizes, and how wrong a product may be."""

from collections.abc import Sequence

import numpy as np
import psutil

from regal_env import InputError
from regal_env.toolkit import whole_number

MAX_ELEMENTS = 2**31 - 1
"""Of any array, as the kernels' indices are `int`."""

TOLERANCE = 16 * float(np.finfo(np.float32).eps)
"""Of the sum of a dot product's terms' magnitudes. Rounding errors of either sign mostly cancel, so
in float32 it is off by a few epsilons of that, whatever K. A missing term is about 1/K of it."""


def three_sizes(size: int | Sequence[int]) -> tuple[int, int, int]:
    """M, N and K, from themselves or from one number for all."""
    sizes = tuple(size) if isinstance(size, list | tuple) else (size,) * 3
    if len(sizes) != 3:
        raise InputError(f"size must be one number, or three (M, N, K), not {size!r}")
    m, n, k = (whole_number("size", each) for each in sizes)
    return m, n, k


def check_room(factors: int, product: int = 0) -> None:
    """Refuse so many elements that the system would kill the process while it made the answer.

    A factor is held in float32, and in float64 with its magnitudes. The product and its tolerance
    are in float64.
    """
    needed, memory = 20 * factors + 16 * product, psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"checking a product of this size takes {needed / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:,.1f} GB. Tune at a smaller size"
        )
