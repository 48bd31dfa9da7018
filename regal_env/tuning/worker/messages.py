"""What passes between a program and its device worker. All of it is plain data.

A request that fails is answered with a `Measurement` that says why.
"""

from dataclasses import dataclass, field

from regal_env.tuning.arguments import Argument
from regal_env.tuning.kernel import Program


@dataclass(frozen=True)
class Device:
    """An OpenCL device, as its driver describes it. Sizes are in bytes."""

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
    global_memory: int = 0
    cache: int = 0
    compute_units: int = 1
    max_clock_mhz: int = 0
    timer_tick_ns: int = 1
    vendor: str = ""
    version: str = ""
    uuid: str = ""
    """Empty if the driver reports none, as is `pci_address`."""
    pci_address: str = ""
    timer_scale: float | None = field(default=None, compare=False)
    """The factor that corrects its profiling times, or None if the timer hasn't been checked."""

    def __str__(self) -> str:
        return f"{self.name} ({self.kind.upper()}; {self.platform} {self.driver})"


@dataclass(frozen=True)
class ListDevices:
    """Answered with a list of `Device`."""


@dataclass(frozen=True)
class Load:
    """Put a kernel's arguments on a device. Answered with None."""

    device: Device
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Build:
    """Build the program that later requests launch. Answered with None."""

    program: Program


@dataclass(frozen=True)
class Check:
    """Launch once, for at most `limit_ms`, and check the result. Answered with None."""

    limit_ms: float


@dataclass(frozen=True)
class CheckTimer:
    """Compare the device's timer with the host's clock. Answered with a `timer_scale`."""


@dataclass(frozen=True)
class Time:
    """Time launches, fewer if they take over `slow_ms`. Answered with a `Measurement`."""

    repeats: int
    slow_ms: float


@dataclass(frozen=True)
class Call:
    """Launch on other inputs, None standing for each `Output`. Answered with the outputs."""

    inputs: tuple[Argument | None, ...]
