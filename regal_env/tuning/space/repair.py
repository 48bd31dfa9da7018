"""The table that repairs a configuration in one look-up."""

import math

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Ints

_SMALL_TABLE = 4_000_000
_SPARSEST_TABLE = 20


def nearest_table(shape: tuple[int, ...], valid: Ints) -> NDArray[np.int32] | None:
    """For each cell of a grid, the index in `valid` of the nearest of those cells.

    Distance is the sum of steps along the axes, and ties go to the lowest index. There is no table
    for a grid that is both large and nearly empty.
    """
    count, cells = len(valid), math.prod(shape)
    if cells > max(_SMALL_TABLE, _SPARSEST_TABLE * count):
        return None
    # This distance separates by axis, so a sweep each way along each axis finds it. Holding
    # distance × count + index in one integer lets `minimum` break the ties too.
    nearest = np.full(cells, (sum(shape) + 1) * count, dtype=np.int64)
    nearest[valid] = np.arange(count)
    for axis, size in enumerate(shape):
        forwards = nearest.reshape(math.prod(shape[:axis]), size, -1).swapaxes(0, 1)
        for lines in (forwards, forwards[::-1]):
            for index in range(1, size):
                np.minimum(lines[index], lines[index - 1] + count, out=lines[index])
    return (nearest % count).astype(np.int32)
