"""The lookup table that maps each combination of values to the nearest valid configuration."""

import math

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Ints

_ALWAYS_TABULATED = 4_000_000
_MAX_ENTRIES_PER_VALID = 20


def build_repair_table(shape: tuple[int, ...], valid: Ints) -> NDArray[np.int32] | None:
    """Find the nearest valid point to each point of a grid, by an L1 distance transform.

    Args:
        shape: The grid's length along each axis.
        valid: The sorted flat indices of the valid points.

    Returns:
        For each flat index of the grid, the index in `valid` of the nearest valid point, with ties
        going to the lowest. None if the grid is both large and almost entirely invalid.
    """
    count, cells = len(valid), math.prod(shape)
    if cells > max(_ALWAYS_TABULATED, _MAX_ENTRIES_PER_VALID * count):
        return None
    # The L1 distance is separable, so a forward and a backward pass along each axis compute it.
    # Packing distance × count + index into one integer lets `minimum` break the ties too.
    nearest = np.full(cells, (sum(shape) + 1) * count, dtype=np.int64)
    nearest[valid] = np.arange(count)
    for axis, size in enumerate(shape):
        forwards = nearest.reshape(math.prod(shape[:axis]), size, -1).swapaxes(0, 1)
        for lines in (forwards, forwards[::-1]):
            for index in range(1, size):
                np.minimum(lines[index], lines[index - 1] + count, out=lines[index])
    return (nearest % count).astype(np.int32)
