"""Plans that give each device a consecutive part of the graph."""

from collections.abc import Iterator

import numpy as np

from regal_agents.schedulers.device_clusters import pair_distances
from regal_agents.schedulers.list_search.layer_splits import LayerSplitter, orders_to_split
from regal_agents.schedulers.memory_greedy import device_capacities
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_agents.schedulers.send_scheduler import OpSchedule, new_send_scheduler, schedule_sends
from regal_env import GraphProblem
from regal_env.toolkit import Floats, Ints

# How far a cut may move to a place where fewer bytes cross, as a fraction of a device's share.
_STRICT, _LOOSE = 0.02, 0.2


class _ProportionalSplitter(LayerSplitter):
    """A splitter without random choices, which divides the memory that layers need."""

    def split_in_proportion(self, path: Ints, shares: Floats, tolerance: float) -> Ints:
        """Give the devices of a path consecutive layers, and return each op's device."""
        cuts, margin = [], tolerance / len(path)
        for target in shares.cumsum()[:-1] / shares.sum():
            low, high = self._memory.searchsorted([target - margin, target + margin])
            high = min(high, len(self._memory) - 1)
            low = min(low, high)
            distance = abs(self._memory[low : high + 1] - target)
            cuts.append(low + np.lexsort((distance, self._crossing[low : high + 1]))[0])
        placement: Ints = path[np.searchsorted(np.sort(cuts), self._depth[self._leader], "right")]
        return placement


def even_split_keys(problem: GraphProblem, reduced: ReducedGraph) -> Iterator[Floats]:
    """Yield splits by layer that divide memory evenly among all devices, in their own order."""
    devices, equal = np.arange(problem.hardware.devices), np.ones(problem.hardware.devices)
    for order, splitter in _splitters(problem, reduced):
        for tolerance in (_STRICT, _LOOSE):
            schedule = OpSchedule(order, splitter.split_in_proportion(devices, equal, tolerance))
            yield keys_of_schedule(problem, reduced, schedule, equal)


def fastest_devices_split_keys(problem: GraphProblem, reduced: ReducedGraph) -> Iterator[Floats]:
    """Yield splits by layer over the first few devices, by their hosts' and their own speeds.

    Each device's share is proportional to its memory limit.
    """
    speeds, host = (
        1 / (problem.tables.cost.sum(axis=0) + 1e-300),
        np.array(problem.hardware.host_of),
    )
    by_speed = np.lexsort((-speeds, host, -np.bincount(host, speeds)[host]))
    capacity, splitters = device_capacities(problem), _splitters(problem, reduced)
    for count in np.unique(np.geomspace(2, len(host), 12).round().astype(np.int64)):
        path = by_speed[:count]
        for order, splitter in splitters:
            schedule = OpSchedule(order, splitter.split_in_proportion(path, capacity[path], _LOOSE))
            yield keys_of_schedule(problem, reduced, schedule, capacity)


def _splitters(
    problem: GraphProblem, reduced: ReducedGraph
) -> list[tuple[Ints, _ProportionalSplitter]]:
    distances = pair_distances(problem)
    return [
        (order, _ProportionalSplitter(problem, reduced, order, distances))
        for order in orders_to_split(problem, reduced)
    ]


def keys_of_schedule(
    problem: GraphProblem, reduced: ReducedGraph, schedule: OpSchedule, capacity: Floats
) -> Floats:
    """Complete a schedule with the sends that keep memory low, and encode it as random keys."""
    row, state = np.empty(problem.num_keys), new_send_scheduler(problem.tables)
    schedule_sends(problem.tables, reduced, schedule, capacity, state, row)
    return row
