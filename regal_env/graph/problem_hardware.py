"""Resolving a problem's hardware settings against its graph.

An `"auto"` or percentage memory limit depends on the problem's tables, and those depend on the rest
of the hardware. So the hardware is first built without such a limit, which is resolved afterwards.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from regal_env.core.errors import InputError, pluralize
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware, Limits, list_entries
from regal_env.graph.memory_limits import baseline_peak, has_percentage, with_percentages_replaced
from regal_env.graph.sim.tables import Tables


def provisional_hardware(graph: Graph, keywords: Mapping[str, Any]) -> tuple[Hardware, Limits]:
    """Return the hardware from which to build the tables, and the memory limit as it was given."""
    settings = dict(keywords)
    if settings.get("devices") is None and (listed := max(graph.arrays.cost_counts)) > 1:
        settings["devices"] = listed
    if isinstance(limit := settings.get("memory_limit"), Iterator):  # It is read twice.
        limit = settings["memory_limit"] = list(limit)
    if _is_auto(limit):
        del settings["memory_limit"]
    elif has_percentage(limit):
        # The number of limits can decide the number of devices, which the tables depend on.
        settings["memory_limit"] = with_percentages_replaced(limit, 0, 0, 1)
    try:
        return Hardware(**settings), limit
    except InputError as error:
        if not graph.hardware:
            raise
        raise InputError(
            f"{error}. The settings that you didn't give come from the graph's own hardware, "
            f"which has {pluralize(graph.hardware.devices, 'device')}"
        ) from None


def with_resolved_limit(
    hardware: Hardware, limit: Limits, graph: Graph, tables: Tables, greedy_peak: Callable[[], int]
) -> Hardware:
    """Return provisional hardware with its memory limit in bytes.

    `greedy_peak` computes the automatic limit, and is called only if that is needed.
    """
    if _is_auto(limit):
        hardware = replace(hardware, memory_limit=max(1, greedy_peak()))
    elif has_percentage(limit):
        sizes = int(tables.persistent.sum()), baseline_peak(graph, tables), hardware.devices
        limits: Any = with_percentages_replaced(limit, *sizes)
        hardware = replace(hardware, memory_limit=limits)
    if (own := graph.hardware) and own.cpus and len(list_entries(limit)) == 1:
        # One limit for all devices is meant for the accelerators, not for the file's CPUs.
        limits = hardware.limits[: -own.cpus] + own.limits[-own.cpus :]
        hardware = replace(hardware, memory_limit=limits)
    return hardware


def _is_auto(limit: Limits) -> bool:
    return isinstance(limit, str) and limit.strip().lower() == "auto"
