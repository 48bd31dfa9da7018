"""What the two annealers share: acceptance, the choice of moves, and paying for every plan."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import islice
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from regal_agents.schedulers.list_search.energy import Judge, energy_of
from regal_agents.schedulers.list_search.regions import new_region
from regal_agents.schedulers.reduced_graph import outline_of
from regal_agents.schedulers.rng import Dice, new_dice, uniform
from regal_env import Evaluator, GraphProblem, Plan, SearchOver
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import inner

P = TypeVar("P")

_BATCH = 100
# The temperature changes only between batches, so a short walk takes smaller ones.
_LEAST_BATCHES = 20
_MAX_BATCH_KEYS = 2**21
# Half of a move's chance is fixed, and half follows what it has gained of late.
_ADAPTIVE_SHARE, _FADING = 0.5, 0.999
# The price of overshoot rises after each batch that ends over the limit, and otherwise falls.
_FIRST_PRICE, _PRICE_RANGE, _RISE, _FALL = 3.0, (0.3, 1e6), 2.0, 0.8
# Temperatures are given for a graph of this many ops. In a larger one, each matters less.
_USUAL_OPS = 125


class Search:
    """One run's problem and budget."""

    def __init__(self, evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
        assert isinstance(evaluator.problem, GraphProblem)
        self.evaluator, self.problem, self.rng = evaluator, evaluator.problem, rng
        self.tables, self.outline = self.problem.tables, outline_of(self.problem)
        self.region = new_region(self.tables)
        costs = self.tables.cost[self.outline.active]
        self.op_time = float(costs.mean()) if costs.any() else 1.0

    def share(self, of_budget: float) -> int:
        """A number of evaluations, 1 at least."""
        return max(1, round(of_budget * self.evaluator.budget))

    def charge(self, rows: Floats) -> None:
        """Evaluate plans. The search ends with the budget, or once a plan meets the lower bound."""
        self.evaluator.evaluate_keys(rows)
        best = self.evaluator.trace[-1]
        if not self.evaluator.remaining or (best.feasible and best.score <= 1):
            raise SearchOver


class Walk(NamedTuple):
    """An annealer's state, apart from its plan."""

    dice: Dice
    energy: Floats  # [2] the current plan's, as `energy_of` gives it; infinite until it is built
    price: Floats  # [1] of overshoot
    chances: Floats  # [move]
    tries: Floats  # [move] fading, like the next
    gains: Floats  # [move]


class Annealer(ABC, Generic[P]):
    """Anneals what a schedule builder takes, of type `P`. Every plan that it builds is charged.

    Attributes:
        least: the lowest overshoot and then energy seen at a start, or at the end of a batch.
    """

    chances: ClassVar[tuple[float, ...]]
    current: P

    def __init__(self, search: Search, judge: Judge) -> None:
        self._search, self._judge = search, judge
        self._prior = np.array(self.chances) / sum(self.chances)
        tries, gains = np.zeros((2, len(self._prior)))
        energy, price = np.full(2, np.inf), np.array([_FIRST_PRICE])
        self._walk = Walk(new_dice(search.rng), energy, price, self._prior.copy(), tries, gains)
        self._batch = max(1, min(_BATCH, _MAX_BATCH_KEYS // search.problem.num_keys))
        self.least = (math.inf, math.inf)

    @abstractmethod
    def _build(self, plan: P, row: Floats) -> None: ...

    @abstractmethod
    def _try(self, trial: P, rows: Floats, temperature: float) -> None:
        """Make a move for each row, and leave its keys there. `trial` is working space."""

    def consider(self, starts: Iterable[P], count: int) -> None:
        """Evaluate up to `count` starts, and take the best of them as the current plan."""
        least = self._walk.energy[0] = math.inf
        chosen = islice(starts, min(count, self._search.evaluator.remaining))
        while batch := list(islice(chosen, self._batch)):
            rows = np.empty((len(batch), self._search.problem.num_keys))
            for start, row in zip(batch, rows, strict=True):
                self._build(start, row)
                energy, overshoot = energy_of(self._search.tables, self._judge, row)
                self.least = min(self.least, (overshoot, energy))
                if energy + _FIRST_PRICE * overshoot < least:
                    self.current, least = copy.deepcopy(start), energy + _FIRST_PRICE * overshoot
            self._search.charge(rows)

    def anneal(self, count: int, hot: float, cold: float) -> None:
        """Spend up to `count` evaluations, as the temperature falls geometrically."""
        count = min(count, self._search.evaluator.remaining)
        batch = max(1, min(self._batch, count // _LEAST_BATCHES))
        hot_here = hot * (_USUAL_OPS / len(self._search.outline.active)) ** 0.5
        rows, trial = np.empty((batch, self._search.problem.num_keys)), copy.deepcopy(self.current)
        for done in range(0, count, batch):
            tried = rows[: count - done]
            self._try(trial, tried, hot_here * (cold / hot) ** (done / count))
            self._search.charge(tried)
            self._adapt(len(tried))

    def _adapt(self, moves: int) -> None:
        walk = self._walk
        energy, overshoot = walk.energy
        self.least = min(self.least, (overshoot, energy))
        walk.price[0] = np.clip(walk.price[0] * (_RISE if overshoot else _FALL), *_PRICE_RANGE)
        yields = walk.gains / (walk.tries + 10)  # So that one lucky try can't take over.
        if yields.any():
            adapted = _ADAPTIVE_SHARE * yields / yields.sum()
            walk.chances[:] = (1 - _ADAPTIVE_SHARE) * self._prior + adapted
        for record in (walk.gains, walk.tries):
            record *= _FADING**moves


@inner
def choose_move(walk: Walk) -> int:
    left = uniform(walk.dice)
    for move in range(len(walk.chances) - 1):
        left -= walk.chances[move]
        if left < 0:
            return move
    return len(walk.chances) - 1


@inner
def accepts(walk: Walk, move: int, energy: tuple[float, float], temperature: float) -> bool:
    """Metropolis's rule. It also notes what the move gained."""
    gain = walk.energy[0] - energy[0] + walk.price[0] * (walk.energy[1] - energy[1])
    walk.tries[move] += 1
    if 0 < gain < math.inf:
        walk.gains[move] += math.sqrt(gain)
    if gain < temperature * math.log(uniform(walk.dice)):
        return False
    walk.energy[0], walk.energy[1] = energy
    return True
