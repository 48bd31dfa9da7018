"""Allocating many small arrays in a few large blocks of memory.

A batch's step reads some thousands of arrays, on more pages than the processor's TLB holds. NumPy
asks Linux for huge pages for any array of 4 MiB or more, so arrays that share such a block don't
miss the TLB.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Arrays = TypeVar("Arrays", bound=tuple[Any, ...])

_HUGE_PAGE, _CACHE_LINE = 2 * 2**20, 64
_FIRST_BLOCK, _LARGEST_BLOCK = 2**16, 16 * 2**20


class Arena:
    """A bump allocator, whose blocks grow. A block is freed once none of its arrays is in use."""

    def __init__(self) -> None:
        self._block, self._used, self._next_size = np.empty(0, np.uint8), 0, _FIRST_BLOCK

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return a new array of zeros, which starts on a cache line."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if self._used + size > len(self._block):
            usable = max(size, self._next_size)
            alignment = _HUGE_PAGE if usable >= 2 * _HUGE_PAGE else _CACHE_LINE
            self._block = np.zeros(usable + alignment, np.uint8)
            self._used = -self._block.ctypes.data % alignment
            self._next_size = min(8 * self._next_size, _LARGEST_BLOCK)
        start, self._used = self._used, self._used + -(-size // _CACHE_LINE) * _CACHE_LINE
        return self._block[start : start + size].view(dtype).reshape(shape)

    def copy(self, arrays: Arrays) -> Arrays:
        """Copy the writable arrays of a named tuple into the arena."""
        copies = list(arrays)
        for position, array in enumerate(arrays):
            if array.flags.writeable:
                copies[position] = self.zeros(array.shape, array.dtype)
                copies[position].view(np.uint8)[...] = array.view(np.uint8)
        return type(arrays)(*copies)
