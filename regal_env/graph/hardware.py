"""The devices that a graph runs on, and the `hardware=` argument that describes them.

To add a hardware setting, add it to `Hardware` and `HardwareKeywords`. Everything that takes its
keywords through `merge_hardware` then accepts it.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from regal_env.core.errors import InputError, did_you_mean, unknown_name, whole_number
from regal_env.graph.units import (
    MAX_BYTES,
    is_unlimited,
    parse_bandwidth,
    parse_bytes,
    parse_latency,
    split_amount,
)

MAX_DEVICES = 4096
TRANSFERS = ("blocking", "overlapped")

Limits = float | str | Sequence[float | str | None] | None
Speeds = str | Sequence[float] | None
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, init=False)
class Hardware:
    """A set of devices in which every pair is connected by a link.

    Arguments may be strings with units. The attributes of the same names hold plain numbers, in
    bytes and in the graph's unit of time, which units such as `"us"` assume to be microseconds.

    Args:
        devices: The number of devices. By default it is the number of speeds or memory limits if
            those are listed per device, and otherwise 2.
        memory_limit: Each device's memory: bytes, a string such as `"16GiB"`, None for no limit, or
            a list of those with one entry per device.
        bandwidth: Each link's bandwidth: bytes per unit of time, or a string such as `"16GB/s"`.
            None means that a send's size doesn't affect its duration.
        latency: The fixed time that every send takes, as a number or a string such as `"5us"`.
        transfers: `"blocking"` if a send occupies both devices, or `"overlapped"` if it runs
            concurrently with their computation.
        speeds: Each device's relative speed. An op's time is its cost divided by this.

    Raises:
        InputError: If a value can't be parsed, or a list doesn't have one entry per device.

    Examples:
        >>> hardware = Hardware(devices=4, memory_limit="1KiB", bandwidth="16GB/s")
        >>> hardware.limits, hardware.bandwidth
        ((1024, 1024, 1024, 1024), 16000.0)
    """

    devices: int
    memory_limit: int | tuple[int | None, ...] | None
    """Bytes per device, or None for no limit. It is a tuple only if the devices' limits differ."""
    bandwidth: float | None
    """Bytes per unit of the graph's time, or None for infinite bandwidth."""
    latency: float
    """The fixed time that every send takes, in the graph's unit of time."""
    transfers: str
    speeds: tuple[float, ...] | None
    """Each device's relative speed, or None if all are 1."""

    def __init__(
        self,
        devices: int | None = None,
        memory_limit: Limits = None,
        bandwidth: float | str | None = None,
        latency: float | str = 0.0,
        transfers: str = "blocking",
        speeds: Speeds = None,
    ) -> None:
        if transfers not in TRANSFERS:
            raise unknown_name("kind of transfers", transfers, TRANSFERS)
        limits = _parse_limits(memory_limit)
        factors = () if speeds is None else tuple(map(_parse_speed, list_entries(speeds)))
        if devices is None:
            devices = len(factors) or (len(limits) if len(limits) > 1 else 2)
        count = whole_number("devices", devices, maximum=MAX_DEVICES)
        if len(limits) not in (1, count):
            raise InputError(f"there are {count} devices, and {len(limits)} memory limits")
        if speeds is not None and len(factors) != count:
            raise InputError(f"there are {count} devices, and {len(factors)} speeds")
        # The fields are plain Python numbers, so that equal hardware compares equal and can be
        # written as JSON.
        vars(self).update(
            devices=count,
            memory_limit=limits[0] if len(set(limits)) == 1 else limits,
            bandwidth=parse_bandwidth(bandwidth),
            latency=parse_latency(latency),
            transfers=transfers,
            speeds=factors if set(factors) - {1} else None,
        )

    @property
    def limits(self) -> tuple[int | None, ...]:
        """Each device's memory limit in bytes, or None for a device without one."""
        limit = self.memory_limit
        return limit if isinstance(limit, tuple) else (limit,) * self.devices


class HardwareKeywords(TypedDict, total=False):
    """The arguments of `Hardware`, as the type of `**keywords` in functions that accept them."""

    devices: int | None
    memory_limit: Limits
    bandwidth: float | str | None
    latency: float | str
    transfers: str
    speeds: Speeds


HardwareLike = Hardware | Mapping[str, Any] | None
"""What `hardware=` accepts: a `Hardware`, or a mapping with some of its arguments."""
_PARAMETERS = inspect.signature(Hardware).parameters
HARDWARE_KEYWORDS = tuple(_PARAMETERS)


def merge_hardware(hardware: HardwareLike, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Combine a `hardware=` argument with individual hardware keywords, which take precedence.

    Args:
        hardware: A `Hardware`, which sets every keyword, a mapping that sets some, or None.
        keywords: The hardware keywords that were passed individually.

    Returns:
        The keywords that were set. Their values aren't parsed, so a limit may still be `"auto"`.

    Raises:
        TypeError: If `keywords` has an unknown name, as in any Python call.
        InputError: If `hardware` has an unknown key or the wrong type.
    """
    stated = vars(hardware) if isinstance(hardware, Hardware) else hardware
    if not (stated is None or isinstance(stated, Mapping)):
        raise InputError(f"hardware is a Hardware or a mapping of its keywords, not {hardware!r}")
    merged = {**(stated or {}), **keywords}
    for name in merged:
        if name not in HARDWARE_KEYWORDS:
            if name not in keywords:
                raise unknown_name("hardware keyword", name, HARDWARE_KEYWORDS)
            suggestion = did_you_mean(name, HARDWARE_KEYWORDS)
            raise TypeError(f"got an unexpected keyword argument {name!r}.{suggestion}")
    return merged


def shows_hardware_keywords(function: _Function, **defaults: Any) -> _Function:
    """List the hardware keywords in place of `**keywords` in the signature that `help()` shows.

    Args:
        function: A function whose last parameter collects hardware keywords.
        **defaults: The function's defaults, where they differ from those of `Hardware`.

    Returns:
        The same function, so that calls cost nothing extra.
    """
    signature = inspect.signature(function)
    *declared, _ = signature.parameters.values()
    added = [
        parameter.replace(
            kind=parameter.KEYWORD_ONLY, default=defaults.get(name, parameter.default)
        )
        for name, parameter in _PARAMETERS.items()
        if name not in signature.parameters
    ]
    vars(function)["__signature__"] = signature.replace(parameters=declared + added)
    return function


def list_entries(value: object) -> list[object]:
    """Split a per-device setting: a comma-separated string, an iterable or a single value."""
    if isinstance(value, str):
        return [*value.split(",")]
    return list(value) if isinstance(value, Iterable) else [value]


def _parse_limits(value: Limits) -> tuple[int | None, ...]:
    # Environments that don't cache their problems parse these two cases at every reset.
    if value is None or (type(value) is int and 1 <= value <= MAX_BYTES):
        return (value,)
    entries = list_entries(value)
    bare = [parts for parts in map(split_amount, entries) if parts and not parts[1]]
    if isinstance(value, str) and len(entries) > 1 and bare:
        raise InputError(
            f"the memory limit {value!r} is ambiguous: write one number with a point for decimals "
            "and no commas, or a limit for each device, each with its unit, as in 8GiB,500B"
        )
    return tuple(None if is_unlimited(entry) else parse_bytes(entry) for entry in entries)


def _parse_speed(value: object) -> float:
    number, unit = split_amount(value) or (0, "")
    if unit or not 0 < float(number) < math.inf:
        raise InputError(f"each of the speeds must be a finite number above 0, not {value!r}")
    return float(number)
