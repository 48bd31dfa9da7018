"""Checking a device's profiling timer against the host's clock.

A launch ends between the host's reading before it is enqueued and the reading after it is waited
for. Two launches therefore bound the real time between their end stamps from both sides. A busy
host only widens those bounds, so it makes the check longer and can't cause a false alarm.
"""

import math
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from regal_env.core.errors import DeviceError

APPLE_SCALE = 125 / 3
"""Nanoseconds in a tick of Apple silicon's 24 MHz clock. Its driver reportedly gives the ticks."""

_TOLERANCE = 1.05
_PRECISION = 1.04  # The two bounds must be within this ratio before a decision is made.
_FIRST_LAUNCHES = 8
# A mismatch must persist before it counts, since a timer may be coarser than its driver reports.
_NS_TO_ACCEPT, _NS_TO_REJECT, _NS_TO_GIVE_UP = 2e7, 1e9, 3e10


class LaunchStamps(NamedTuple):
    """The host's clock before and after a launch, and the device's start and end stamps, in ns."""

    host_before: int
    host_after: int
    start: int
    end: int


def find_timer_scale(launch: Callable[[], LaunchStamps], tick_ns: int) -> float:
    """Find the number of real nanoseconds in one unit of a device's profiling stamps.

    Args:
        launch: Runs a short kernel once and waits for it.
        tick_ns: The resolution that the driver reports for its timer.

    Returns:
        1 for a correct timer, or `APPLE_SCALE`.

    Raises:
        DeviceError: The timer is wrong in any other way.
    """
    early = [launch() for _ in range(_FIRST_LAUNCHES)]
    first = min(early, key=lambda each: each.host_after - each.host_before)
    while True:
        last = launch()
        least_ns = last.host_before - first.host_after - tick_ns
        most_ns = last.host_after - first.host_before + tick_ns
        elapsed = last.end - first.end
        if least_ns >= _NS_TO_ACCEPT and most_ns <= _PRECISION * least_ns:
            for scale in (1.0, APPLE_SCALE):
                if least_ns / _TOLERANCE <= scale * elapsed <= most_ns * _TOLERANCE:
                    _check_durations(early, scale, tick_ns)
                    return scale
            if least_ns >= _NS_TO_REJECT:
                raise DeviceError(
                    f"its profiling timer is wrong: it counted {elapsed * 1e-6:,.1f} ms while "
                    f"{least_ns * 1e-6:,.1f} ms passed on the host"
                )
        if last.host_after - first.host_before > _NS_TO_GIVE_UP:
            raise DeviceError(
                "its profiling timer couldn't be checked against the host's clock, because the "
                "timer is too coarse or the machine is too busy"
            )


def _check_durations(launches: list[LaunchStamps], scale: float, tick_ns: int) -> None:
    """Check the start stamps too: a launch can't last longer than the host waited for it."""
    shares = [
        (scale * (each.end - each.start) - tick_ns) / (each.host_after - each.host_before + 1)
        if each.end >= each.start
        else math.inf
        for each in launches
    ]
    if median(shares) > _TOLERANCE:
        raise DeviceError(
            "its profiling timer is wrong: launches last longer than the host waits for them, or "
            "end before they start"
        )
