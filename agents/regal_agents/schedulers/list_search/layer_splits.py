"""Random splits of a graph into consecutive layers, cut where few bytes cross the slow links."""

import numpy as np

from regal_agents.schedulers.greedy_orders import greedy_order
from regal_agents.schedulers.memory_greedy import device_capacities
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env import GraphProblem
from regal_env.toolkit import Floats, Ints


class LayerSplitter:
    """Splits an order of the forward ops. A backward op goes with the forward op that it reads.

    Args:
        problem: The problem.
        reduced: Its reduced graph.
        order: The active ops, in a topological order.
        distances: The result of `pair_distances`.
    """

    def __init__(
        self, problem: GraphProblem, reduced: ReducedGraph, order: Ints, distances: Floats
    ) -> None:
        tables, is_backward = problem.tables, problem.graph.is_backward
        self._distances, self._capacity = distances, device_capacities(problem)
        self._leader, self._depth = tables.leader, layer_depths(problem, reduced, order)
        depth, count = self._depth, int(self._depth.max()) + 1
        low, high = depth[tables.producer], depth[tables.producer]
        np.minimum.at(low, tables.inputs, depth[tables.readers])
        np.maximum.at(high, tables.inputs, depth[tables.readers])
        starts, ends = (np.bincount(at + 1, tables.sent_size, count + 1) for at in (low, high))
        self._crossing = (starts - ends).cumsum()  # The bytes that cross a cut before each depth.
        is_saved = tables.is_final[tables.producer]
        is_saved[tables.inputs[is_backward[tables.readers]]] = True
        is_saved &= ~is_backward[tables.producer] | tables.is_final[tables.producer]
        memory = np.bincount(depth, tables.persistent, count).astype(np.float64)
        memory += np.bincount(depth[tables.producer], tables.size * is_saved, count)
        time = np.bincount(depth, tables.cost.mean(axis=1), count).astype(np.float64)
        self._memory, self._time = (_cumulative_shares(each) for each in (memory, time))

    def split(self, rng: np.random.Generator, path: Ints, *, for_memory: bool) -> Ints:
        """Give each device of a path some consecutive layers, and return each op's device.

        The slowest link's cut is chosen first, so that it has the most freedom.
        """
        mix = rng.random() ** 3 if for_memory else 1.0
        load = (1 - mix) * self._memory + mix * self._time
        device_at = np.zeros(len(load) - 1, dtype=np.int64)
        pending, freedom = [(path, 0, len(device_at))], 0.3 * rng.random() ** 2
        while pending:
            devices, first, end = pending.pop()
            if len(devices) == 1:
                device_at[first:end] = devices[0]
                continue
            off_centre = abs(np.arange(1, len(devices)) - len(devices) / 2)
            left = 1 + np.lexsort((off_centre, -self._distances[devices[:-1], devices[1:]]))[0]
            shares = self._capacity[devices] if for_memory else np.ones(len(devices))
            share = shares[:left].sum() / shares.sum() + rng.normal(0, 0.05)
            window = np.clip([share - freedom, share + freedom], 0, 1)
            bounds = load.searchsorted(load[first] + window * (load[end] - load[first]))
            low, high = bounds.clip(first, end)
            crossing = self._crossing[low : high + 1]
            cut = low + int((crossing * rng.uniform(1, 1.2, len(crossing))).argmin())
            pending += [(devices[:left], first, cut), (devices[left:], cut, end)]
        placement: Ints = device_at[self._depth[self._leader]]
        return placement


def orders_to_split(problem: GraphProblem, reduced: ReducedGraph) -> tuple[Ints, Ints]:
    """Return the active ops in the graph's own order, and in a greedy order for low memory."""
    own = np.array(problem.graph.program_order, dtype=np.int64)
    greedy = greedy_order(problem.tables, reduced, np.zeros(len(own)), backwards=True)
    return own[np.isin(own, reduced.active)], greedy


def layer_depths(problem: GraphProblem, reduced: ReducedGraph, order: Ints) -> Ints:
    """Return each forward op's position, and for any other op that of a related forward op."""
    tables, is_backward = problem.tables, problem.graph.is_backward
    forward = order[~is_backward[order]]
    depth = np.zeros(len(tables.cost), dtype=np.int64)
    depth[forward] = np.arange(len(forward))
    for op in order[is_backward[order]].tolist():
        first, end = reduced.predecessor_start[op : op + 2]
        earlier = reduced.predecessors[first:end]
        if (saved := earlier[~is_backward[earlier]]).size:
            depth[op] = depth[saved].max()
        elif earlier.size:
            depth[op] = depth[earlier].min()
    is_lazy_input = reduced.is_lazy[tables.producer[tables.inputs]]
    lazy, readers = tables.producer[tables.inputs[is_lazy_input]], tables.readers[is_lazy_input]
    depth[lazy] = len(forward)
    np.minimum.at(depth, lazy, depth[readers])
    return depth


def _cumulative_shares(load: Floats) -> Floats:
    load = load + 1e-9 * max(load.sum(), 1)  # With no load, this balances the number of ops.
    return np.append(0.0, load.cumsum() / load.sum())
