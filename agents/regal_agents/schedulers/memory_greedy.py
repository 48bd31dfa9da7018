"""A heuristic for memory: a greedy order of ops, cut into one stretch for each device."""

from collections.abc import Iterator

import numpy as np

from regal_agents.schedulers.arrangement import Arrangement, arrange, new_arranger
from regal_agents.schedulers.greedy_orders import greedy_order
from regal_agents.schedulers.reduced_graph import Outline, outline_of
from regal_env import Agent, Evaluator, GraphProblem, Plan
from regal_env.graph.builders import Tables
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import owners


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Order the ops to keep few bytes alive, and cut the order into stretches for the devices.

    It tries eight plans at most, and ignores time.
    """
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    outline, room = outline_of(problem), room_of(problem)
    work, row = new_arranger(problem.tables), np.empty(problem.num_keys)
    for plan in greedy_arrangements(problem, outline, np.zeros(len(problem.graph.ops))):
        arrange(problem.tables, outline, plan, room, work, row)
        evaluator.evaluate_keys([row])


def room_of(problem: GraphProblem) -> Floats:
    """What each device's memory is measured against: its limit, or one size if there are none."""
    limits = problem.limits
    if np.isinf(limits).all():
        return np.full(len(limits), float(problem.memory_bound or 1))
    return limits.clip(max=1e6 * limits.min())  # Shares of an infinite total would be NaN.


def greedy_arrangements(
    problem: GraphProblem, outline: Outline, bias: Floats
) -> Iterator[Arrangement]:
    """An order from each end, each cut in four ways."""
    tables, shares = problem.tables, room_of(problem) / room_of(problem).sum()
    for backwards in (True, False):
        order = greedy_order(tables, outline, bias, backwards=backwards)
        live, weights = _live_bytes(tables, order)
        # The tensors of the fullest moment split best between the ops before it and those after.
        rise = np.diff(np.maximum.accumulate(live), prepend=0)
        fall = -np.diff(np.maximum.accumulate(live[::-1])[::-1], append=0)
        yield Arrangement(order, _cut(tables, order, rise + fall + 2 * weights, shares, 1))
        yield Arrangement(order, _cut(tables, order, live**4, shares, 1))
        yield Arrangement(order, _cut(tables, order, rise + fall + weights, shares, 2))
        yield Arrangement(order, _cut(tables, order, weights, shares, 1))


def _live_bytes(tables: Tables, order: Ints) -> tuple[Floats, Floats]:
    """At each place in the order: the bytes alive on one device, and the weights first needed."""
    position = np.full(len(tables.cost), len(order))
    position[order] = np.arange(len(order))
    read_at = position[owners(tables.input_start)]
    np.minimum.at(position, tables.producer[tables.inputs], read_at)
    born = position[tables.producer]
    dies = np.where(tables.is_final[tables.producer], len(order), born)
    np.maximum.at(dies, tables.inputs, read_at)

    def at(places: Ints, sizes: Ints) -> Floats:
        return np.bincount(places, sizes, len(order) + 2)[: len(order)].astype(np.float64)

    live = (at(born, tables.size) - at(dies + 1, tables.size)).cumsum()
    return live, at(position, tables.persistent)


def _cut(tables: Tables, order: Ints, load: Floats, shares: Floats, passes: int) -> Ints:
    """Each device in turn takes its share of the load. A second pass goes back through them."""
    load = load + 1e-9 * max(load.sum(), 1)  # Where there is none, ops are shared out by number.
    progress = passes * (load.cumsum() - load / 2) / load.sum()
    device = np.zeros(len(tables.cost), dtype=np.int64)
    device[order] = np.searchsorted(shares.cumsum()[:-1], 1 - abs(1 - progress))
    device[tables.leader[order[::-1]]] = device[order[::-1]]
    return device


memory_greedy = Agent(search, ["graph"], reads_costs=True)
