"""Checking a large array where it lies. Only the worker process imports this.

Copying it to the host and comparing it there takes a GPU far longer than a launch does, and no one
else can time meanwhile. A screen only ever passes an array: the host judges what it doesn't pass.
"""

from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from regal_env.tuning.arguments import Output, size_in_bytes

SMALLEST_BYTES = 2**22
"""Under this, the host's check costs little beside a build."""

_LARGEST_SHARE = 1 / 256  # Of the device's memory, since a screen holds up to three copies.
_WORD_BYTES = 4
_ITEMS_MULTIPLE = 256  # Lets the driver choose work-groups of a good size.
_SHARE_OF_TOLERANCE = 0.9  # Leaves room for rounding the bounds to float32.


class Screen:
    """Keeps, on the device, what a buffer holds now, and bounds on what a launch may leave in it.

    Args:
        whole: an array between its guard zones.
        start: where the array starts, in bytes.
        bounds: the least and the greatest right value of each element. With None, none may change.
    """

    def __init__(
        self,
        queue: cl.CommandQueue,
        whole: cl.Buffer,
        start: int,
        bounds: tuple[NDArray[np.float32], NDArray[np.float32]] | None,
    ) -> None:
        self._queue, self._whole, self._start = queue, whole, start
        self._size = bounds[0].nbytes if bounds else 0
        self._before = self._copy()
        self._bounds = [self._copy(each) for each in bounds] if bounds else [self._before] * 2
        self._outside = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, _WORD_BYTES)
        words = whole.size // _WORD_BYTES
        self._items = -(-words // _ITEMS_MULTIPLE) * _ITEMS_MULTIPLE
        self._kernel = cl.Kernel(_program(queue.context), "screen")
        self._kernel.set_args(whole, *self._bounds, np.uint64(words), self._outside)

    def _copy(self, array: NDArray[np.float32] | None = None) -> cl.Buffer:
        """Of the whole buffer, with another array between the guard zones if one is given."""
        copy = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, self._whole.size)
        cl.enqueue_copy(self._queue, copy, self._whole)
        if array is not None:
            cl.enqueue_copy(self._queue, copy, array, dst_offset=self._start)
        return copy

    def restore(self) -> None:
        """Put an output back as it was. Its guard zones keep any trace of a stray write."""
        cl.enqueue_copy(
            self._queue,
            self._whole,
            self._before,
            byte_count=self._size,
            src_offset=self._start,
            dst_offset=self._start,
        )

    def passes(self) -> bool:
        """Whether the array is surely right, and its guard zones untouched."""
        outside = np.zeros(1, np.int32)
        cl.enqueue_copy(self._queue, self._outside, outside)
        cl.enqueue_nd_range_kernel(self._queue, self._kernel, (self._items,), None)
        cl.enqueue_copy(self._queue, outside, self._outside)
        return not outside[0]


def make_screen(
    queue: cl.CommandQueue, whole: cl.Buffer, start: int, argument: NDArray[Any] | Output
) -> Screen | None:
    """A screen for an input or a float32 output, if one is worth its build and its memory."""
    size = size_in_bytes(argument)
    largest = queue.device.global_mem_size * _LARGEST_SHARE
    if size % _WORD_BYTES or not SMALLEST_BYTES <= size <= largest:
        return None
    if not isinstance(argument, Output):
        return Screen(queue, whole, start, None)
    bounds = _bounds(argument)
    return bounds and Screen(queue, whole, start, bounds)


def _bounds(output: Output) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None:
    """Two arrays that the host finds right, as it then would anything between them."""
    if output.dtype != np.float32:
        return None
    expected = output.expected
    with np.errstate(all="ignore"):
        allowed = np.asarray(output.allowed_error())
        reach = np.where(np.isfinite(expected), _SHARE_OF_TOLERANCE * allowed, 0)
        low = np.ascontiguousarray(expected - reach, np.float32)
        high = np.ascontiguousarray(expected + reach, np.float32)
    return None if output.mismatch(low) or output.mismatch(high) else (low, high)


@lru_cache(1)
def _program(context: cl.Context) -> cl.Program:
    program = cl.Program(context, files(__package__).joinpath("device_check.cl").read_text())
    program.build()
    return program
