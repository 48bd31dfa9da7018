"""Simulated annealing with adaptive move selection and an adaptive penalty for memory limits."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from regal_agents.schedulers.list_search.subgraphs import new_subgraph_scratch
from regal_agents.schedulers.reduced_graph import reduce_graph
from regal_env import Evaluator, GraphProblem, Plan, SearchOver
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import RngState, inner, new_rng_state, random_uniform

P = TypeVar("P")

_BATCH = 100
# The temperature changes only between batches, so a short run uses smaller batches.
_MIN_BATCHES = 20
_MAX_BATCH_KEYS = 2**21
# Probability matching: half of a move's probability is its prior, and half follows recent gains.
_ADAPTIVE_SHARE, _DECAY = 0.5, 0.999
# The penalty rises after each batch that ends over the memory limit, and otherwise falls.
_INITIAL_PENALTY, _PENALTY_RANGE, _RISE, _FALL = 3.0, (0.3, 1e6), 2.0, 0.8
# Temperatures are given for this many ops, and are lower on larger graphs, where moves matter less.
_REFERENCE_OPS = 125
# This estimate sizes the first batch under a time limit. Later ones are sized by measurement.
_SECONDS_PER_KEY, _MIN_SECONDS_PER_PLAN = 2e-7, 1e-7


class Allowance(NamedTuple):
    """The limits of one phase of the search, which ends at whichever it reaches first."""

    evaluations: int
    seconds: float = math.inf


class SearchContext:
    """The problem, evaluator and random generator of one run, with data derived from them."""

    def __init__(self, evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
        assert isinstance(evaluator.problem, GraphProblem)
        self.evaluator, self.problem, self.rng = evaluator, evaluator.problem, rng
        self.tables, self.reduced = self.problem.tables, reduce_graph(self.problem)
        self.subgraph = new_subgraph_scratch(self.tables)
        costs = self.tables.cost[self.reduced.active]
        self.mean_op_time = float(costs.mean()) if costs.any() else 1.0
        self._seconds_per_plan = _SECONDS_PER_KEY * self.problem.num_keys

    def share(self, fraction: float) -> Allowance:
        """Return a fraction of the budget, which is at least 1, and of the time limit."""
        evaluations = max(1, round(fraction * self.evaluator.budget))
        return Allowance(evaluations, fraction * (self.evaluator.max_seconds or math.inf))

    def batches(self, allowance: Allowance, largest: int) -> Iterator[tuple[int, float]]:
        """Divide an allowance into batches of plans, of which there is at least one.

        Yields:
            The size of the next batch, and the fraction of the allowance that is already spent.
        """
        evaluator, clock = self.evaluator, self.evaluator.clock
        count = min(allowance.evaluations, evaluator.evaluations_left)
        seconds = min(allowance.seconds, evaluator.seconds_left)
        done, time_fraction, began = 0, 0.0, clock.seconds
        while done < count and time_fraction < 1:
            affordable = seconds / _MIN_BATCHES / self._seconds_per_plan
            size, before = max(1, int(min(largest, count - done, affordable))), clock.seconds
            yield size, max(done / count, time_fraction)
            done, now = done + size, clock.seconds
            self._seconds_per_plan = max((now - before) / size, _MIN_SECONDS_PER_PLAN)
            time_fraction = (now - began) / seconds if seconds else 1.0

    def evaluate(self, rows: Floats) -> None:
        """Evaluate keys. Raise `SearchOver` if the run is over or the lower bound is met."""
        self.evaluator.evaluate_keys(rows)
        self.stop_if_finished()

    def stop_if_finished(self) -> None:
        """Raise `SearchOver` if the run is over or the best plan meets the lower bound."""
        best = self.evaluator.trace[-1]
        if not self.evaluator.remaining or (best.feasible and best.score <= 1):
            raise SearchOver


class AnnealerState(NamedTuple):
    """The state of an annealer, apart from its current solution.

    Attributes:
        rng_state: The state of the random number generator.
        energy: `[2]` The current solution's energy and violation. The energy is infinite until the
            first step has evaluated that solution.
        penalty: `[1]` The weight of the violation relative to the energy.
        move_probs: `[move]` The probability of each kind of move.
        tries: `[move]` An exponentially decayed count of the attempts of each kind.
        gains: `[move]` An exponentially decayed sum of the square roots of their improvements.
    """

    rng_state: RngState
    energy: Floats
    penalty: Floats
    move_probs: Floats
    tries: Floats
    gains: Floats


RunMoves = Callable[[AnnealerState, P, P, Floats, float], None]
"""A function of the state, the current solution, working space for a candidate, rows of keys and a
temperature. It runs one annealing step per row, and writes each candidate plan's keys to its row.
While the state's energy is infinite, a step evaluates the current solution unchanged."""


class Annealer(Generic[P]):
    """Simulated annealing over solutions of type `P`, which a scheduler turns into plans.

    Every plan that it builds counts as an evaluation.

    Attributes:
        move_probs: The relative prior probability of each kind of move.
        current: The current solution.
        lowest: The lexicographically lowest pair of violation and energy among the initial
            solutions and the solutions at the ends of batches.
    """

    move_probs: tuple[float, ...]
    current: P

    def __init__(self, context: SearchContext, run_moves: RunMoves[P]) -> None:
        self._context, self._run_moves = context, run_moves
        self._prior = np.array(self.move_probs) / sum(self.move_probs)
        tries, gains = np.zeros((2, len(self._prior)))
        energy, penalty = np.full(2, np.inf), np.array([_INITIAL_PENALTY])
        self._state = AnnealerState(
            new_rng_state(context.rng), energy, penalty, self._prior.copy(), tries, gains
        )
        self._batch = max(1, min(_BATCH, _MAX_BATCH_KEYS // context.problem.num_keys))
        self.lowest = (math.inf, math.inf)

    def initialize(self, starts: Iterable[P], allowance: Allowance) -> None:
        """Evaluate initial solutions, and make the best one the current solution."""
        lowest = self._state.energy[0] = math.inf
        # Steps on a copy of the state evaluate the solutions, so only one entry point is compiled.
        probe = copy.deepcopy(self._state)
        remaining = iter(starts)
        for size, _ in self._context.batches(allowance, self._batch):
            if not (batch := list(islice(remaining, size))):
                break
            rows = np.empty((len(batch), self._context.problem.num_keys))
            for start, row in zip(batch, rows, strict=True):
                probe.energy[0] = math.inf
                self._run_moves(probe, start, start, row[None], 0.0)
                energy, violation = probe.energy.tolist()
                self.lowest = min(self.lowest, (violation, energy))
                if (penalized := energy + _INITIAL_PENALTY * violation) < lowest:
                    self.current, lowest = copy.deepcopy(start), penalized
            self._context.evaluate(rows)

    def anneal(
        self, allowance: Allowance, initial: float, final: float, *, until_feasible: bool = False
    ) -> None:
        """Spend an allowance on steps, cooling geometrically between the two temperatures."""
        count = min(allowance.evaluations, self._context.evaluator.evaluations_left)
        batch = max(1, min(self._batch, count // _MIN_BATCHES))
        scaled = initial * (_REFERENCE_OPS / len(self._context.reduced.active)) ** 0.5
        rows, trial = np.empty((batch, self._context.problem.num_keys)), copy.deepcopy(self.current)
        for size, progress in self._context.batches(allowance, batch):
            tried = rows[:size]
            temperature = scaled * (final / initial) ** progress
            self._run_moves(self._state, self.current, trial, tried, temperature)
            self._context.evaluate(tried)
            self._adapt(len(tried))
            if until_feasible and self._context.evaluator.trace[-1].feasible:
                return

    def _adapt(self, moves: int) -> None:
        """Update the penalty and the move probabilities after a batch of moves."""
        state = self._state
        energy, violation = state.energy
        self.lowest = min(self.lowest, (violation, energy))
        penalty = state.penalty[0] * (_RISE if violation else _FALL)
        state.penalty[0] = np.clip(penalty, *_PENALTY_RANGE)
        mean_gains = state.gains / (state.tries + 10)  # The 10 damps noisy estimates.
        if mean_gains.any():
            adapted = _ADAPTIVE_SHARE * mean_gains / mean_gains.sum()
            state.move_probs[:] = (1 - _ADAPTIVE_SHARE) * self._prior + adapted
        for record in (state.gains, state.tries):
            record *= _DECAY**moves


@inner
def choose_move(annealer: AnnealerState) -> int:
    """Sample a kind of move by roulette-wheel selection."""
    left = random_uniform(annealer.rng_state)
    for move in range(len(annealer.move_probs) - 1):
        left -= annealer.move_probs[move]
        if left < 0:
            return move
    return len(annealer.move_probs) - 1


@inner
def metropolis_accept(
    annealer: AnnealerState, move: int, energy: tuple[float, float], temperature: float
) -> bool:
    """Accept or reject a candidate by the Metropolis criterion, and record the move's gain."""
    gain = annealer.energy[0] - energy[0] + annealer.penalty[0] * (annealer.energy[1] - energy[1])
    annealer.tries[move] += 1
    if 0 < gain < math.inf:
        annealer.gains[move] += math.sqrt(gain)
    if gain < temperature * math.log(random_uniform(annealer.rng_state)):
        return False
    annealer.energy[0], annealer.energy[1] = energy
    return True
