"""A search over placements only, for tools that run the ops in the model's own order."""

from collections.abc import Iterator

import numpy as np

from regal_agents.schedulers.memory_greedy import device_capacities
from regal_env import Agent, Evaluator, GraphProblem, Plan
from regal_env.graph.builders import placement_of_steps, steps_of_placement
from regal_env.toolkit import Floats, Ints

_MAX_REPEATS = 2000
"""The search ends after this many consecutive proposals that it has already evaluated."""
_ROUNDS = 3
"""Each round continues from the better half of the previous round's placements."""


class _Placements:
    """Evaluates a device for each unpinned group. The groups are in the order of execution."""

    def __init__(self, evaluator: Evaluator[Plan], problem: GraphProblem) -> None:
        self._evaluator, self._problem = evaluator, problem
        tables, order = problem.tables, np.array(problem.graph.program_order)
        # Graphs list their weights first, so a group's place is that of its first op with a cost.
        order = order[np.argsort(~tables.cost[order].any(axis=1), kind="stable")]
        leaders = tables.leader[order[tables.pinned[order] < 0]]
        self.leaders = leaders[np.sort(np.unique(leaders, return_index=True)[1])]
        self.repeats = 0
        self._scores: dict[int, float] = {}

    def totals(self, by_op: Ints) -> Floats:
        """Add up a value over each group."""
        sums = np.bincount(self._problem.tables.leader, by_op)[self.leaders]
        return np.asarray(sums, dtype=np.float64)

    def score(self, devices: Ints) -> float:
        key = hash(devices.tobytes())
        self.repeats = self.repeats + 1 if key in self._scores else 0
        if key not in self._scores:
            problem, placement = self._problem, self._problem.tables.pinned.copy()
            placement[self.leaders] = devices
            placement = placement[problem.tables.leader]
            row = problem.encode_steps(steps_of_placement(problem.graph, problem.tables, placement))
            self._scores[key] = float(self._evaluator.evaluate_keys(row[None])[0])
        return self._scores[key]


def _splits(problem: GraphProblem, placements: _Placements) -> Iterator[Ints]:
    """Yield splits into consecutive parts on the first 1, 2, ... devices of a few device orders."""
    tables, capacity = problem.tables, device_capacities(problem)
    weights, time = placements.totals(tables.persistent), tables.cost.sum(axis=0)
    load = weights if weights.any() else np.ones(len(weights))
    midpoints = (load.cumsum() - load / 2) / max(load.sum(), 1)
    orders = np.arange(len(time)), time.argsort(kind="stable"), (-capacity).argsort(kind="stable")
    for count in range(1, len(time) + 1):
        for order in orders:
            ends = capacity[order[:count]].cumsum()
            yield order[(ends[:-1] / ends[-1]).searchsorted(midpoints)]


def _neighbour(devices: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Shift a boundary between parts, exchange two devices, or move a part or a few groups."""
    changed, kind = devices.copy(), rng.random()
    bounds = np.flatnonzero(np.diff(devices, prepend=-1, append=-1))
    length = int(rng.geometric(0.5) if rng.random() < 0.7 else rng.integers(len(devices)) + 1)
    if kind < 0.5 and len(bounds) > 2:
        at = rng.choice(bounds[1:-1])
        if rng.random() < 0.5:
            changed[at : at + length] = devices[at - 1]
        else:
            changed[max(at - length, 0) : at] = devices[at]
    elif kind < 0.6:
        one, other = rng.integers(count, size=2)
        changed[devices == one], changed[devices == other] = other, one
    elif kind < 0.7:
        part = rng.integers(len(bounds) - 1)
        changed[bounds[part] : bounds[part + 1]] = rng.integers(count)
    else:
        start = rng.integers(len(devices))
        changed[start : start + length] = rng.integers(count)
    return changed


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Choose each group's device by local search, and leave the ops in the graph's own order.

    That is the order in which eager PyTorch runs them, so this is the agent for a device map. It
    starts from a split into consecutive parts for each number of devices, and suits problems with
    tens or hundreds of groups, such as those of `ModuleGroups`.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of all random choices.
    """
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    placements = _Placements(evaluator, problem)
    starts = {each.tobytes(): each for each in _splits(problem, placements)}
    current = list(starts.values())
    for outcome in filter(None, [evaluator.start]):
        given = placement_of_steps(problem.tables, problem.steps_of(outcome.solution))
        current.insert(0, given[placements.leaders])
    scores = [placements.score(each) for each in current]
    for number in range(1, _ROUNDS + 1) if len(placements.leaders) else ():
        while evaluator.fraction_spent < number / _ROUNDS and placements.repeats < _MAX_REPEATS:
            index = int(rng.integers(len(current)))
            proposal = _neighbour(current[index], problem.hardware.devices, rng)
            if rng.random() < 0.3:  # Under a tight limit, one change may need another.
                proposal = _neighbour(proposal, problem.hardware.devices, rng)
            if (score := placements.score(proposal)) <= scores[index]:
                current[index], scores[index] = proposal, score
        better = np.argsort(scores, kind="stable")[: (len(scores) + 1) // 2].tolist()
        current, scores = [current[at] for at in better], [scores[at] for at in better]


placement_search = Agent(search, ["graph"], reads_costs=True, objectives=("runtime", "peak_memory"))
