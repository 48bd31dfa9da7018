"""What passes between a program and its device worker. All of it is plain data."""

import math
from dataclasses import dataclass
from enum import StrEnum

from regal_env.tuning.kernel import Argument, Launch


class Status(StrEnum):
    """How a measurement ended. Only `ok` has a time."""

    OK = "ok"
    BUILD_FAILED = "build_failed"
    LAUNCH_FAILED = "launch_failed"
    WRONG_RESULT = "wrong_result"
    ZERO_TIME = "zero_time"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"


@dataclass(frozen=True)
class Measurement:
    """The timings of one configuration, or why there are none."""

    status: Status
    samples_ms: tuple[float, ...] = ()
    message: str = ""

    @property
    def time_ms(self) -> float:
        """The fastest sample, since noise only adds time; infinite after a failure."""
        return min(self.samples_ms, default=math.inf)


@dataclass(frozen=True)
class Device:
    """An OpenCL device, as its driver describes it."""

    index: int
    """Its place among the devices of all platforms."""
    name: str
    kind: str
    """`"gpu"`, `"cpu"` or `"other"`."""
    platform: str
    driver: str
    max_group_size: int
    max_group_shape: tuple[int, ...]
    local_memory: int
    max_buffer: int

    def __str__(self) -> str:
        return f"{self.name} ({self.kind.upper()}; {self.platform} {self.driver})"


@dataclass(frozen=True)
class ListDevices:
    """Answered with a list of `Device`."""


@dataclass(frozen=True)
class Load:
    """Put a kernel's arguments on a device. Answered with None, or with the driver's error."""

    device: int
    name: str
    source: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Measure:
    """Build, check and time the loaded kernel. Answered with a `Measurement`."""

    options: list[str]
    launch: Launch
    repeats: int
