"""The measurement of real peak memory, from PyTorch's allocators."""

from itertools import accumulate
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from regal_env.core.errors import InputError

_CUDA_BLOCK = 512
_profiling: Any = torch._C._autograd


def allocated_size(size: int, device: torch.device) -> int:
    """Return the bytes that a device's allocator counts for a storage of `size` bytes."""
    return -(-size // _CUDA_BLOCK) * _CUDA_BLOCK if device.type == "cuda" else size


class PeakMeter:
    """A meter of the most memory that is allocated on a device between `start` and `stop`.

    On a CPU it adds up the profiler's allocator events, and sees only the thread that calls it. It
    uses PyTorch's legacy profiler, which starts in microseconds and can run on several threads at
    once. On a GPU it reads `torch.cuda.max_memory_allocated`.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._baseline = 0

    def start(self) -> None:
        """Start measuring. Memory that is already allocated doesn't count."""
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
            self._baseline = torch.cuda.memory_allocated(self._device)
        elif _profiling._profiler_enabled():
            raise InputError("peak memory can't be measured while PyTorch's profiler is running")
        else:
            config: Any = ProfilerConfig
            _profiling._enable_profiler_legacy(
                config(ProfilerState.CPU, False, True, False, False, False, _ExperimentalConfig())
            )

    def stop(self) -> int:
        """Stop measuring, and return the peak in bytes."""
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device) - self._baseline
        events = (event for thread in _profiling._disable_profiler_legacy() for event in thread)
        changes = (event.cpu_memory_usage() for event in events if event.kind() == "memory_alloc")
        return max(accumulate(changes, initial=0))
