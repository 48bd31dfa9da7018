"""Parsing of sizes, bandwidths and times that may have units.

Units of time assume that the graph's costs are in microseconds, as they are in TensorFlow's cost
graphs and in the graphs that our importers produce.
"""

import math
import re
from decimal import Decimal

from regal_env.core.errors import InputError

_BYTES = {"B": 1} | {
    f"{prefix}{infix}B": base**power
    for infix, base in (("", 1000), ("i", 1024))
    for power, prefix in enumerate("KMGT", start=1)
}
_BYTES_BY_LOWER_CASE = {"": 1} | {unit.lower(): factor for unit, factor in _BYTES.items()}
_POWERS_OF_MICROSECONDS = {"": 0, "ns": -3, "us": 0, "μs": 0, "ms": 3, "s": 6}
_AMOUNT = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*([a-zµμ/]*)\s*", re.IGNORECASE)
# "Gb/s" isn't accepted, because some people mean bits by it and others mean bytes.
_RATE = re.compile(r"((?i:[kmgt]i?)?)(?:(B/s|Bps)|bit/s|bps)")
MAX_BYTES = 2**63 - 1


def split_amount(amount: object) -> tuple[Decimal, str] | None:
    """Split an amount into a non-negative number and its unit, or return None if it isn't one."""
    match = _AMOUNT.fullmatch(str(amount))
    return (Decimal(match[1]), match[2]) if match else None


def parse_bytes(amount: object) -> int:
    """Parse a number of bytes from a number or a string such as `"16GiB"` or `"1.5 GB"`."""
    parts = split_amount(amount)
    if str(amount).rstrip().endswith("%"):
        raise InputError(
            f"the memory limit {amount!r} depends on the graph; pass it as memory_limit= to the "
            "problem or the environment, rather than to Hardware"
        )
    if not parts or parts[1].lower() not in _BYTES_BY_LOWER_CASE:
        raise InputError(
            f"can't read the memory limit {amount!r}: give 'auto', a percentage, or a number that "
            "isn't negative, with a point for decimals and at most one of the units "
            + ", ".join(_BYTES)
        )
    count = int(parts[0] * _BYTES_BY_LOWER_CASE[parts[1].lower()])
    if not 1 <= count <= MAX_BYTES:
        raise InputError(f"the memory limit must be from 1 to 2**63 - 1 bytes, not {amount!r}")
    return count


def is_unlimited(amount: object) -> bool:
    return str(amount).strip().lower() in ("none", "inf")


def parse_bandwidth(amount: object) -> float | None:
    """Parse a number or a string such as `"16GB/s"` to bytes per unit time. None is infinite."""
    if is_unlimited(amount):
        return None
    number, unit = split_amount(amount) or (Decimal(0), "")
    rate = _RATE.fullmatch(unit)
    if rate:
        number *= _BYTES_BY_LOWER_CASE[f"{rate[1].lower()}b"] / Decimal(1 if rate[2] else 8) / 10**6
    if (unit and not rate) or not 0 < float(number) < math.inf:
        raise InputError(
            f"can't read the bandwidth {amount!r}: give a number above 0, of bytes per unit of the "
            "graph's time, or with a unit: MB/s, GB/s or GiB/s for bytes, Gbit/s for bits"
        )
    return float(number)


def parse_latency(amount: object) -> float:
    """Parse a number or a string such as `"5us"` to a time in the graph's unit."""
    if repr(amount) == "0.0":  # The default is by far the most common.
        return 0.0
    number, unit = split_amount(amount) or (Decimal("inf"), "")
    power = _POWERS_OF_MICROSECONDS.get(unit.casefold())  # The micro sign folds to Greek mu.
    if power is None or float(number.scaleb(power)) == math.inf:
        raise InputError(
            f"can't read the latency {amount!r}: give a finite number, 0 or more, in the graph's "
            "unit of time, or with one of the units ns, us, ms, s"
        )
    return float(number.scaleb(power))
