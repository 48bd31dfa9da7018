"""Memory limits that are given as a percentage of what a graph needs without recomputation."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Limits, list_entries
from regal_env.graph.sim.simulator import simulate
from regal_env.graph.sim.steps import Steps
from regal_env.graph.sim.tables import Tables
from regal_env.graph.units import split_amount


def has_percentage(limit: Limits) -> bool:
    """Return whether a limit, or any entry of a per-device list, is a percentage."""
    return isinstance(limit, Iterable) and any(map(_is_percentage, list_entries(limit)))


def with_percentages_replaced(limit: Limits, persistent: int, peak: int, devices: int) -> list[Any]:
    """Convert each percentage among the limits to bytes.

    Args:
        limit: One limit, or one per device.
        persistent: The graph's total persistent memory, which no plan can reduce.
        peak: The graph's `baseline_peak`.
        devices: The number of devices that share the memory.

    Returns:
        The limits. A fraction `f` becomes `(persistent + f * (peak - persistent)) / devices`.
    """
    entries = list_entries(limit)
    if isinstance(limit, str) and any(
        entry.isdecimal() for entry in map(str.strip, limit.split(","))
    ):
        raise InputError(f"the memory limit {limit!r} is ambiguous: write a point for decimals")
    return [
        max(1, math.ceil((persistent + _fraction(entry) * (peak - persistent)) / devices))
        if _is_percentage(entry)
        else entry
        for entry in entries
    ]


def baseline_peak(graph: Graph, tables: Tables) -> int:
    """Return the peak memory in bytes of one device that runs the ops in `graph.program_order`."""
    order = np.array(graph.program_order, dtype=np.int64)
    _, peaks, _ = simulate(tables._replace(overlapped=False), Steps(order, np.zeros_like(order)))
    return int(peaks[0])


def _is_percentage(entry: object) -> bool:
    return isinstance(entry, str) and entry.rstrip().endswith("%")


def _fraction(entry: object) -> Fraction:
    number, unit = split_amount(str(entry).rstrip().removesuffix("%")) or (0, "")
    if unit or not number:
        raise InputError(f"can't read the memory limit {entry!r}: a percentage is a number above 0")
    return Fraction(number) / 100
