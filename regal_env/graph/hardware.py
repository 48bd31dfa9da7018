"""The devices that a graph runs on."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.graph.units import (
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


@dataclass(frozen=True, init=False)
class Hardware:
    """Devices, each linked to every other. The arguments may have units, and the fields don't.

    Without `devices`, there is one for each of several limits or speeds, or else there are two.
    """

    devices: int
    memory_limit: int | tuple[int | None, ...] | None
    """Bytes on each device, or None for no limit. A tuple only where the devices differ."""
    bandwidth: float | None
    """Bytes per unit of the graph's time, or None for sends whose size takes no time."""
    latency: float
    """The time that every send takes besides."""
    transfers: str
    speeds: tuple[float, ...] | None
    """What each device divides an op's cost by, or None if all are 1."""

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
        factors = () if speeds is None else tuple(map(_parse_speed, _entries(speeds)))
        if devices is None:
            devices = len(factors) or (len(limits) if len(limits) > 1 else 2)
        count = whole_number("devices", devices, maximum=MAX_DEVICES)
        if len(limits) not in (1, count):
            raise InputError(f"there are {count} devices, and {len(limits)} memory limits")
        if speeds is not None and len(factors) != count:
            raise InputError(f"there are {count} devices, and {len(factors)} speeds")
        # Plain Python numbers, so that equal hardware compares equal and can be written as JSON.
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
        """Each device's memory limit."""
        limit = self.memory_limit
        return limit if isinstance(limit, tuple) else (limit,) * self.devices


def _entries(value: object) -> list[object]:
    if isinstance(value, str):
        return [*value.split(",")]
    return list(value) if isinstance(value, Iterable) else [value]


def _parse_limits(value: Limits) -> tuple[int | None, ...]:
    entries = _entries(value)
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
