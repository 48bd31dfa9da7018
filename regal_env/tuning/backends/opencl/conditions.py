"""Reading the clock and the load that a launch runs under. Only the worker process imports this."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pynvml

from regal_env.tuning.worker.messages import Device

# A reading can take milliseconds on a host with many cores, and short launches shouldn't wait.
_FRESH_SECONDS = 0.01
_RUN_QUEUE = Path("/proc/loadavg")

Reading = tuple[float | None, float | None, int | None]
"""A `Sample`'s `clock_mhz`, `load` and `running`."""


class Conditions:
    """The state of one device and its host. Of GPUs' clocks, only NVIDIA's are read."""

    def __init__(self, device: Device) -> None:
        self._clock: Callable[[], float | None] = lambda: None
        if device.kind == "cpu":
            self._clock = _cpu_clock
        elif "nvidia" in device.vendor.lower():
            self._clock = _nvidia_clock(device)
        self._reading: Reading = (None, None, None)
        self._stale_at = 0.0

    def read(self) -> Reading:
        if time.monotonic() >= self._stale_at:
            self._reading = self._clock(), psutil.getloadavg()[0], _other_running_tasks()
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._reading


def _cpu_clock() -> float | None:
    try:
        clock = psutil.cpu_freq()
    except (AttributeError, OSError, RuntimeError):  # Each is some system's way not to tell.
        return None
    return clock.current if clock and clock.current else None


def _nvml_handle(device: Device) -> Any:
    """Find the same GPU in NVML, whose indices differ from OpenCL's. Return None if it can't be."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        if device.uuid:
            with suppress(pynvml.NVMLError):  # The UUID of a MIG instance isn't that of its GPU.
                return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{device.uuid}")
        if device.pci_address:
            return pynvml.nvmlDeviceGetHandleByPciBusId(device.pci_address)
    return None


def _nvidia_clock(device: Device) -> Callable[[], float | None]:
    if (card := _nvml_handle(device)) is None:
        return lambda: None

    def read() -> float | None:
        try:
            return float(pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM))
        except pynvml.NVMLError:
            return None

    return read


def _other_running_tasks() -> int | None:
    if not _RUN_QUEUE.exists():
        return None
    running, _ = _RUN_QUEUE.read_text().split()[3].split("/")
    return max(int(running) - 1, 0)
