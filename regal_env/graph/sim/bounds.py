"""What no plan can beat, and what none can exceed."""

from collections.abc import Sequence

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.csr import sum_lists
from regal_env._jit.decorators import compiled
from regal_env.core.errors import InputError
from regal_env.graph.sim.tables import Tables


def longest_paths(tables: Tables) -> tuple[Floats, Floats]:
    """For each op, the costliest path that leads to it and the costliest that starts with it.

    The first leaves the op's own cost out, and the second counts it. Sends count nothing.
    """
    cost, waiting = _least_costs(tables, tables.cost), tables.num_predecessors.copy()
    before, after, order = np.zeros(len(cost)), cost.copy(), np.empty_like(waiting)
    _walk(tables.successor_start, tables.successors, cost, waiting, order, before, after)
    return before, after


@compiled
def _walk(
    start: Ints,
    successors: Ints,
    cost: Floats,
    waiting: Ints,
    order: Ints,
    before: Floats,
    after: Floats,
) -> None:
    count = 0
    for op in range(len(cost)):
        if waiting[op] == 0:
            order[count], count = op, count + 1
    for place in range(len(cost)):
        if place == count:
            raise InputError("the graph has a cycle")
        op = order[place]
        for edge in range(start[op], start[op + 1]):
            successor = successors[edge]
            before[successor] = max(before[successor], before[op] + cost[op])
            waiting[successor] -= 1
            if waiting[successor] == 0:
                order[count], count = successor, count + 1
    for place in range(len(cost) - 1, -1, -1):
        op = order[place]
        for edge in range(start[op], start[op + 1]):
            after[op] = max(after[op], cost[op] + after[successors[edge]])


def runtime_bound(tables: Tables, critical_path: float, speeds: Sequence[float] | None) -> float:
    """The larger of the critical path and the work shared among the devices by their speeds."""
    work = _least_costs(tables, tables.cost * speeds if speeds else tables.cost).sum()
    return max(critical_path, float(work / (np.sum(speeds) if speeds else tables.cost.shape[1])))


def _least_costs(tables: Tables, cost: Floats) -> Floats:
    """Each op's least of [op, device], or that on the device that it is pinned to."""
    least: Floats = np.minimum.reduce(cost.T.copy())  # Along short rows it takes far longer.
    if len(pinned := (tables.pinned >= 0).nonzero()[0]):
        least[pinned] = cost[pinned, tables.pinned[pinned]]
    return least


def input_sizes(tables: Tables) -> Ints:
    """The bytes that each op reads. A weight counts in full, on its own device or as a copy."""
    return sum_lists(tables.input_start, tables.sent_size[tables.inputs])


def memory_bound(tables: Tables) -> int:
    """The larger of the biggest op's needs and the persistent memory shared evenly."""
    needs = input_sizes(tables) + tables.output_size + tables.temporary + tables.persistent
    return max(int(needs.max()), int(-(-tables.persistent.sum() // tables.cost.shape[1])))


def worst_memory(tables: Tables) -> int:
    """Everything on one device at once."""
    own = tables.output_size.sum() + tables.temporary.sum() + tables.persistent.sum()
    return int(own + (tables.sent_size - tables.size).sum())


def worst_runtime(tables: Tables) -> float:
    """Every op and every possible send, in series."""
    sends = tables.send_time.sum() * (tables.cost.shape[1] - 1)
    return float(tables.cost.max(axis=1).sum() + sends)
