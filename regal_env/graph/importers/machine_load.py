"""The detection of a busy machine, on which measured op times can be many times too high.

Taking the fastest of several runs doesn't help on such a machine, because in every run a parallel
kernel waits for whichever of its threads was descheduled. This module therefore measures the CPU
time of other processes directly. Other interference, such as a container's CPU quota or a shared
GPU, is detected from the variation between runs.
"""

import statistics
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import psutil

from regal_env.graph.importers.builder import EstimateWarning

# Operating systems count CPU time in ticks of 10 to 16 ms, so a shorter interval is mostly noise.
_MIN_INTERVAL_SECONDS = 0.25
# The machine is busy if other processes use both this many CPUs and this share of all CPUs.
_BUSY_CPUS = 0.5
_BUSY_SHARE = 0.1
# An op's runs are uneven if the median takes this many times as long as the fastest.
_UNEVEN_RATIO = 2.0
# There is a warning if the affected ops make up this share of the measured time.
_AFFECTED_SHARE = 0.2


@dataclass(frozen=True)
class CpuSample:
    """A reading of the clocks, in seconds, for the CPUs that this process may run on."""

    wall: float
    used_by_others: float
    cpus: int


def sample_cpus() -> CpuSample:
    """Read the wall clock and other processes' CPU time, which includes hypervisor steal time."""
    process, times = psutil.Process(), psutil.cpu_times(percpu=True)
    if hasattr(process, "cpu_affinity"):  # macOS has no affinity.
        # Some containers list only their own CPUs, numbered from 0.
        times = [times[cpu] for cpu in process.cpu_affinity() if cpu < len(times)] or times
    used = sum(
        getattr(cpu, state, 0.0) for cpu in times for state in ("user", "nice", "system", "steal")
    )
    return CpuSample(time.perf_counter(), used - time.process_time(), len(times))


class _LoadMonitor:
    """A monitor that groups timed ops into intervals, and checks the CPU load in each interval."""

    def __init__(self) -> None:
        self._start: CpuSample | None = None
        self._interval_seconds = self._total_seconds = 0.0
        self._busy_seconds = self._uneven_seconds = 0.0
        self._peak_load = 0.0

    def start(self) -> None:
        self._start = self._start or sample_cpus()

    def add(self, seconds: list[float]) -> None:
        fastest = min(seconds)
        self._total_seconds += fastest
        self._interval_seconds += fastest
        if statistics.median(seconds) > _UNEVEN_RATIO * fastest:
            self._uneven_seconds += fastest
        self._end_interval(wait=False)

    def _end_interval(self, *, wait: bool) -> None:
        if self._start is None:
            return
        start, end = self._start, sample_cpus()
        if (remaining := _MIN_INTERVAL_SECONDS - (end.wall - start.wall)) > 0:
            if not wait:
                return
            time.sleep(remaining)
            end = sample_cpus()
        load = (end.used_by_others - start.used_by_others) / (end.wall - start.wall)
        if load >= max(_BUSY_CPUS, _BUSY_SHARE * end.cpus):
            self._busy_seconds += self._interval_seconds
            self._peak_load = max(self._peak_load, min(load / end.cpus, 1.0))
        self._start, self._interval_seconds = None, 0.0

    def finish(self) -> str | None:
        """Return a description of the evidence that the machine was busy, or None if it wasn't."""
        self._end_interval(wait=True)
        if self._busy_seconds > _AFFECTED_SHARE * self._total_seconds:
            return f"other processes used up to {self._peak_load:.0%} of the CPUs"
        if self._uneven_seconds > _AFFECTED_SHARE * self._total_seconds:
            return f"repeated runs of the same op differed by over {_UNEVEN_RATIO:g} times"
        return None


_monitor: ContextVar[_LoadMonitor | None] = ContextVar("load_monitor", default=None)


@contextmanager
def record_timing() -> Iterator[list[float]]:
    """Monitor the load while one op is timed. Add each run's seconds to the yielded list."""
    monitor = _monitor.get() or _LoadMonitor()
    monitor.start()
    seconds: list[float] = []
    yield seconds
    monitor.add(seconds)


@contextmanager
def warn_if_busy(name: str) -> Iterator[None]:
    """Issue one `EstimateWarning` if the ops in this context were timed on a busy machine.

    It does nothing if no op is timed.

    Args:
        name: The model's name, with which the warning starts.
    """
    monitor = _LoadMonitor()
    token = _monitor.set(monitor)
    try:
        yield
    finally:
        _monitor.reset(token)
    if evidence := monitor.finish():
        warnings.warn(
            f"{name}: the machine was busy while ops were timed ({evidence}), so their costs may "
            "be several times too high. Import again on an idle machine, or use a Roofline",
            EstimateWarning,
            stacklevel=4,
        )
