"""Lower and upper bounds on the runtime and peak memory of any plan."""

from collections.abc import Sequence

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.csr import sum_lists
from regal_env._jit.decorators import compiled
from regal_env.core.errors import InputError
from regal_env.graph.sim.rules import max_transfer_times
from regal_env.graph.sim.tables import Tables


def longest_paths(tables: Tables) -> tuple[Floats, Floats]:
    """Compute the longest paths into and out of each op, at the op's cheapest cost.

    Args:
        tables: The problem's arrays. Transfer times are ignored.

    Returns:
        Two `[op]` arrays: the top level (the longest path that leads to the op, without the op's
        own cost) and the bottom level (the longest path that starts with the op, including its
        cost).
    """
    cost, waiting = _cheapest_costs(tables, tables.cost), tables.num_predecessors.copy()
    before, after, order = np.zeros(len(cost)), cost.copy(), np.empty_like(waiting)
    _fill_longest_paths(
        tables.successor_start, tables.successors, cost, waiting, order, before, after
    )
    return before, after


@compiled
def _fill_longest_paths(
    start: Ints,
    successors: Ints,
    cost: Floats,
    waiting: Ints,
    order: Ints,
    before: Floats,
    after: Floats,
) -> None:
    """Sort the ops with Kahn's algorithm while filling `before`, then fill `after` in reverse."""
    count = 0
    for op in range(len(cost)):
        if waiting[op] == 0:
            order[count], count = op, count + 1
    for position in range(len(cost)):
        if position == count:
            raise InputError("the graph has a cycle")
        op = order[position]
        for edge in range(start[op], start[op + 1]):
            successor = successors[edge]
            before[successor] = max(before[successor], before[op] + cost[op])
            waiting[successor] -= 1
            if waiting[successor] == 0:
                order[count], count = successor, count + 1
    for position in range(len(cost) - 1, -1, -1):
        op = order[position]
        for edge in range(start[op], start[op + 1]):
            after[op] = max(after[op], cost[op] + after[successors[edge]])


def runtime_bound(tables: Tables, critical_path: float, speeds: Sequence[float] | None) -> float:
    """Return a lower bound on the runtime of any plan.

    Args:
        tables: The problem's arrays.
        critical_path: The length of the graph's longest path.
        speeds: Each device's speed, or None if all are 1.

    Returns:
        The larger of the critical path and the total work divided by the devices' total speed.
    """
    work = _cheapest_costs(tables, tables.cost * speeds if speeds else tables.cost).sum()
    return max(critical_path, float(work / (np.sum(speeds) if speeds else tables.cost.shape[1])))


def load_bound(tables: Tables, speeds: Sequence[float] | None) -> float:
    """Return a lower bound on the time per sample of any plan.

    Args:
        tables: The problem's arrays.
        speeds: Each device's speed, or None if all are 1.

    Returns:
        The larger of the cost of the costliest op or colocation group, and the total work divided
        by the devices' total speed.
    """
    group_costs = np.zeros_like(tables.cost)
    np.add.at(group_costs, tables.leader, tables.cost)
    return runtime_bound(tables, float(_cheapest_costs(tables, group_costs).max()), speeds)


def _cheapest_costs(tables: Tables, cost: Floats) -> Floats:
    """Return each op's cost on its cheapest device or, if it is pinned, on its pinned device."""
    least: Floats = np.minimum.reduce(cost.T.copy())  # Reducing along short rows is far slower.
    if len(pinned := (tables.pinned >= 0).nonzero()[0]):
        least[pinned] = cost[pinned, tables.pinned[pinned]]
    return least


def input_sizes(tables: Tables) -> Ints:
    """Return the total size of each op's inputs.

    Args:
        tables: The problem's arrays.

    Returns:
        Bytes, `[op]`. A weight counts in full, whether it is local or a copy that was sent.
    """
    return sum_lists(tables.input_start, tables.sent_size[tables.inputs])


def memory_bound(tables: Tables) -> int:
    """Return a lower bound on the peak memory of any plan.

    Args:
        tables: The problem's arrays.

    Returns:
        The larger of the most bytes that one op needs and an even share of the persistent memory.
    """
    needs = input_sizes(tables) + tables.output_size + tables.temporary + tables.persistent
    return max(int(needs.max()), int(-(-tables.persistent.sum() // tables.cost.shape[1])))


def worst_memory(tables: Tables) -> int:
    """Return an upper bound on the peak memory of any plan.

    Args:
        tables: The problem's arrays.

    Returns:
        The bytes in use if everything were allocated on one device at the same time.
    """
    total = tables.output_size.sum() + tables.temporary.sum() + tables.persistent.sum()
    return int(total + (tables.sent_size - tables.size).sum())


def worst_runtime(tables: Tables) -> float:
    """Return an upper bound on the runtime of any plan.

    Args:
        tables: The problem's arrays.

    Returns:
        The time to run every op on its slowest device and make every possible send, one at a time.
    """
    sends = max_transfer_times(tables).sum() * (tables.cost.shape[1] - 1)
    return float(tables.cost.max(axis=1).sum() + sends)
