"""A heuristic for peak memory: a greedy order of the ops, partitioned into contiguous segments."""

from collections.abc import Iterator

import numpy as np

from regal_agents.schedulers.greedy_orders import greedy_order
from regal_agents.schedulers.reduced_graph import ReducedGraph, reduce_graph
from regal_agents.schedulers.send_scheduler import OpSchedule, new_send_scheduler, schedule_sends
from regal_env import Agent, Evaluator, GraphProblem, Plan
from regal_env.graph.builders import Tables
from regal_env.toolkit import Floats, Ints


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Order the ops greedily to minimise live memory, and give each device segments of the order.

    It evaluates at most eight plans, and ignores runtime.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: Unused, because the algorithm is deterministic.
    """
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    reduced, capacity = reduce_graph(problem), device_capacities(problem)
    state, row = new_send_scheduler(problem.tables), np.empty(problem.num_keys)
    for schedule in greedy_schedules(problem, reduced, np.zeros(len(problem.graph.ops))):
        schedule_sends(problem.tables, reduced, schedule, capacity, state, row)
        evaluator.evaluate_keys([row])


def device_capacities(problem: GraphProblem) -> Floats:
    """Return each device's memory limit or, if no device has one, the same size for all."""
    limits = problem.limits
    if np.isinf(limits).all():
        return np.full(len(limits), float(problem.memory_bound or 1))
    return limits.clip(max=1e6 * limits.min())  # An infinite limit would make the shares NaN.


def greedy_schedules(
    problem: GraphProblem, reduced: ReducedGraph, bias: Floats
) -> Iterator[OpSchedule]:
    """Build a backward and a forward greedy order, and partition each of them in four ways.

    Args:
        problem: The problem to schedule.
        reduced: The problem's reduced graph.
        bias: `[op]` The bias of `greedy_order`.

    Yields:
        Eight schedules.
    """
    tables, capacity = problem.tables, device_capacities(problem)
    shares = capacity / capacity.sum()
    for backwards in (True, False):
        order = greedy_order(tables, reduced, bias, backwards=backwards)
        live, weights = live_bytes(tables, order)
        # A load of `rise + fall` puts the boundary near the peak, which divides the live tensors.
        rise = np.diff(np.maximum.accumulate(live), prepend=0)
        fall = -np.diff(np.maximum.accumulate(live[::-1])[::-1], append=0)
        yield OpSchedule(order, _partition(tables, order, rise + fall + 2 * weights, shares, 1))
        yield OpSchedule(order, _partition(tables, order, live**4, shares, 1))
        yield OpSchedule(order, _partition(tables, order, rise + fall + weights, shares, 2))
        yield OpSchedule(order, _partition(tables, order, weights, shares, 1))


def live_bytes(tables: Tables, order: Ints) -> tuple[Floats, Floats]:
    """Return the live bytes at each position, and the persistent bytes first needed there."""
    position = np.full(len(tables.cost), len(order))
    position[order] = np.arange(len(order))
    read_at = position[tables.readers]
    np.minimum.at(position, tables.producer[tables.inputs], read_at)
    allocated_at = position[tables.producer]
    freed_at = np.where(tables.is_final[tables.producer], len(order), allocated_at)
    np.maximum.at(freed_at, tables.inputs, read_at)

    def at(positions: Ints, sizes: Ints) -> Floats:
        return np.bincount(positions, sizes, len(order) + 2)[: len(order)].astype(np.float64)

    live = (at(allocated_at, tables.size) - at(freed_at + 1, tables.size)).cumsum()
    return live, at(position, tables.persistent)


def _partition(tables: Tables, order: Ints, load: Floats, shares: Floats, passes: int) -> Ints:
    """Split an order into contiguous segments whose loads are proportional to the devices' shares.

    With two passes, the second half of the load visits the devices in reverse, which tends to put a
    layer's forward and backward ops on the same device. The result is `OpSchedule.device`.
    """
    load = load + 1e-9 * max(load.sum(), 1)  # With no load, this balances the number of ops.
    progress = passes * (load.cumsum() - load / 2) / load.sum()
    device = np.zeros(len(tables.cost), dtype=np.int64)
    device[order] = np.searchsorted(shares.cumsum()[:-1], 1 - abs(1 - progress))
    device[tables.leader[order[::-1]]] = device[order[::-1]]
    return device


memory_greedy = Agent(search, ["graph"], reads_costs=True)
