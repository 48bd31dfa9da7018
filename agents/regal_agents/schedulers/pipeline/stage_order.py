"""The order of a placement's stages, and the numbering of interchangeable devices in that order."""

import heapq
from graphlib import CycleError, TopologicalSorter

import numpy as np

from regal_env import GraphProblem
from regal_env.toolkit import Ints
from regal_env.toolkit.jit import owners


def stage_order(
    sources: Ints, targets: Ints, devices: int, rng: np.random.Generator | None = None
) -> list[int] | None:
    """Sort the devices so that no forward edge leads to an earlier one.

    Args:
        sources: `[edge]` The device that each forward edge leaves.
        targets: `[edge]` The device that it enters.
        devices: The number of devices.
        rng: Decides where there is a choice, as for an idle device. By default the lowest is first.

    Returns:
        The devices, or None if they form a cycle.
    """
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(devices), ()))
    for pair in np.unique((sources * devices + targets)[sources != targets]).tolist():
        sorter.add(pair % devices, pair // devices)
    try:
        sorter.prepare()
    except CycleError:
        return None
    priority = range(devices) if rng is None else rng.permutation(devices).tolist()
    ready: list[tuple[int, int]] = []
    order = []
    while sorter.is_active():
        for device in sorter.get_ready():
            heapq.heappush(ready, (priority[device], device))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order


class StageNumbering:
    """Renumbers devices that the problem can't tell apart, so that earlier stages come first."""

    def __init__(self, problem: GraphProblem) -> None:
        tables, hardware, is_backward = problem.tables, problem.hardware, problem.graph.is_backward
        edges = np.stack((owners(tables.successor_start), tables.successors))
        self._edges = edges[:, ~is_backward[edges].any(axis=0)]
        has_matrix = isinstance(hardware.bandwidth, tuple) or isinstance(hardware.latency, tuple)
        pinned, kinds = set(tables.pinned.tolist()), dict[object, int]()
        self._kind = np.empty(hardware.devices, dtype=np.int64)
        for device, place in enumerate(zip(hardware.host_of, hardware.limits, strict=True)):
            traits = place, tables.cost[:, device].tobytes(), device < tables.num_accelerators
            is_unique = has_matrix or device in pinned
            self._kind[device] = kinds.setdefault(device if is_unique else traits, device)

    def apply(self, placement: Ints) -> Ints:
        """Return an equivalent placement, with unused devices last if it is a chain of stages."""
        count, (sources, targets) = len(self._kind), placement[self._edges]
        if (stages := stage_order(sources, targets, count)) is None:
            return placement.copy()
        is_unused = np.bincount(placement, minlength=count) == 0
        renamed = np.empty(count, dtype=np.int64)
        order = np.lexsort((np.argsort(stages), is_unused, self._kind))
        renamed[order] = self._kind.argsort(kind="stable")
        return renamed[placement]
