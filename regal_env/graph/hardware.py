"""The devices that a graph runs on."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real

from regal_env.core.errors import InputError, unknown_name, whole_number

_UNITS = {"B": 1} | {
    f"{prefix}{infix}B": base**power
    for infix, base in (("", 1000), ("i", 1024))
    for power, prefix in enumerate("KMGT", start=1)
}
_AMOUNT = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*([a-z]*)\s*", re.IGNORECASE)
_MAX_BYTES = 2**63 - 1


@dataclass(frozen=True)
class Hardware:
    """Identical devices, each linked to every other."""

    devices: int = 2
    memory_limit: int | None = None
    """Bytes per device, or None for no limit."""
    bandwidth: float | None = None
    """Bytes per unit of the graph's time, or None for sends whose size takes no time."""
    latency: float = 0.0
    """The time that every send takes besides."""
    transfers: str = "blocking"

    def __post_init__(self) -> None:
        if self.bandwidth is not None and not (_is_number(self.bandwidth) and self.bandwidth > 0):
            raise InputError(f"bandwidth must be a number above 0, not {self.bandwidth!r}")
        if not (_is_number(self.latency) and 0 <= self.latency < math.inf):
            raise InputError(f"latency must be a finite number, 0 or more, not {self.latency!r}")
        if self.transfers != "blocking":
            raise unknown_name("kind of transfers", self.transfers, ["blocking"])
        # Plain Python numbers, so that equal hardware compares equal and can be written as JSON.
        plain = {
            "devices": whole_number("devices", self.devices),
            "memory_limit": None if self.memory_limit is None else parse_bytes(self.memory_limit),
            "bandwidth": None if self.bandwidth in (None, math.inf) else float(self.bandwidth or 0),
            "latency": float(self.latency),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def parse_bytes(amount: float | str) -> int:
    """A memory limit in whole bytes, from a number or from text such as `"16GiB"` or `"1.5 GB"`."""
    match = _AMOUNT.fullmatch(str(amount))
    factors = {unit.lower(): factor for unit, factor in _UNITS.items()}
    factor = factors.get(match[2].lower() or "b") if match else None
    if not match or factor is None:
        raise InputError(
            f"can't read the memory limit {amount!r}: give 'auto', or a number that isn't "
            f"negative, with a point for decimals and at most one of the units {', '.join(_UNITS)}"
        )
    count = int(Decimal(match[1]) * factor)
    if not 1 <= count <= _MAX_BYTES:
        raise InputError(f"the memory limit must be from 1 to 2**63 - 1 bytes, not {amount!r}")
    return count
