"""Device buffers with guard zones that reveal out-of-bounds writes. Only workers import this."""

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from regal_env.tuning.arguments import InOut, Output, layout, size_in_bytes
from regal_env.tuning.backends.opencl.device_check import make_device_check

GUARD_BYTES = 16384


class GuardedBuffer:
    """An array argument on the device, as a sub-buffer with known bytes on either side."""

    def __init__(
        self, queue: cl.CommandQueue, argument: NDArray[Any] | Output, position: int
    ) -> None:
        self.argument = argument
        self._queue = queue
        self._position = position
        self._dtype, self._shape = layout(argument)
        self._before = np.ascontiguousarray(
            argument.before() if isinstance(argument, Output) else argument
        )
        size = size_in_bytes(argument)
        start = max(GUARD_BYTES, queue.device.mem_base_addr_align // 8)
        self._padded = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, start + size + GUARD_BYTES)
        self.buffer = self._padded.get_sub_region(start, size)
        rng = np.random.default_rng(position)
        self._guards = {
            offset: _guard_values(rng, self._dtype)
            for offset in (start - GUARD_BYTES, start + size)
        }
        for offset, guard in self._guards.items():
            cl.enqueue_copy(queue, self._padded, guard, dst_offset=offset)
        self.write(self._before)
        self._device_check = make_device_check(queue, self._padded, start, argument)

    def write(self, array: NDArray[Any]) -> None:
        cl.enqueue_copy(self._queue, self.buffer, np.ascontiguousarray(array))

    def read(self) -> NDArray[Any]:
        array = np.empty(self._shape, self._dtype)
        cl.enqueue_copy(self._queue, array, self.buffer)
        return array

    def restore(self, *, outputs_too: bool) -> None:
        """Reset the array before a launch if it is an `InOut`, or with `outputs_too` any output."""
        if not isinstance(self.argument, Output if outputs_too else InOut):
            return
        if self._device_check:
            self._device_check.restore()
        else:
            self.write(self._before)

    def find_error(self) -> str | None:
        """Describe any wrong output, changed input or out-of-bounds write, or return None."""
        if self._device_check and self._device_check.passes():
            return None
        if overrun := self.find_overrun():
            return overrun
        if isinstance(self.argument, Output):
            mismatch = self.argument.mismatch(self.read())
            return mismatch and f"in argument {self._position} ({self._dtype}), {mismatch}"
        if not np.array_equal(_bytes(self.read()), _bytes(self._before)):
            return f"the kernel changed argument {self._position}, which isn't an InOut"
        return None

    def find_overrun(self) -> str | None:
        """Describe a write to either guard zone, or return None if both are intact."""
        sides = ("before the start", "past the end")
        for side, (offset, guard) in zip(sides, self._guards.items(), strict=True):
            found = np.empty_like(guard)
            cl.enqueue_copy(self._queue, found, self._padded, src_offset=offset)
            if not np.array_equal(found, guard):
                return f"the kernel wrote out of bounds, {side} of argument {self._position}"
        return None


def _guard_values(rng: np.random.Generator, dtype: np.dtype[Any]) -> NDArray[np.uint8]:
    """Return random finite numbers to fill a guard zone with.

    They differ for each argument, because an out-of-bounds `y[i] = x[i]` would leave a shared
    pattern unchanged, and `y[i] += x[i]` would leave NaN unchanged.
    """
    if dtype.kind == "V":
        return rng.integers(256, size=GUARD_BYTES, dtype=np.uint8)
    return _bytes(rng.uniform(2, 120, GUARD_BYTES // dtype.itemsize).astype(dtype))


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
