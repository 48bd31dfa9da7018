"""What measuring a configuration finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    """How a measurement ended. Only `ok` has a time."""

    OK = "ok"
    BUILD_FAILED = "build_failed"
    LAUNCH_FAILED = "launch_failed"
    WRONG_RESULT = "wrong_result"
    ZERO_TIME = "zero_time"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    TOO_SLOW = "too_slow"
    FAILED = "failed"
    """In a recording that doesn't say why."""
    INVALID = "invalid"
    """From `check` and `measure`, for a configuration that isn't in the space and wasn't run."""


def verdict(statuses: Sequence[Status]) -> Status:
    """Of one configuration's several measurements, oldest first.

    One wrong result outweighs any number of right ones. Other failures can be the machine's doing.
    """
    return next((s for s in (Status.WRONG_RESULT, Status.OK) if s in statuses), statuses[-1])


class Sample(NamedTuple):
    """One timed launch, and the machine's state just before it. None is what can't be read."""

    time_ms: float
    at: float
    """Seconds since 1970, in UTC."""
    clock_mhz: float | None = None
    """The device's clock."""
    load: float | None = None
    """The host's load average over the last minute."""
    running: int | None = None
    """Other tasks on the host that were running or waiting to."""


@dataclass(frozen=True)
class Measurement:
    """The timings of one configuration, or why there are none."""

    status: Status
    samples: tuple[Sample, ...] = ()
    message: str = ""
    cut_short: bool = False
    """Whether it was stopped for being far slower than the best."""
    local_memory: int | None = None

    @property
    def samples_ms(self) -> tuple[float, ...]:
        return tuple(sample.time_ms for sample in self.samples)
