"""Simulated annealing of plans in batches of moves, with an exact simulation after each batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.local_search.edit import new_edit
from regal_agents.schedulers.local_search.metropolis import Energy, MoveStatistics, anneal
from regal_agents.schedulers.local_search.model import build_model
from regal_agents.schedulers.local_search.moves import NUM_MOVES, SHIFT_FAR
from regal_agents.schedulers.local_search.sequence import load_plan, new_sequence, plan_steps
from regal_agents.schedulers.local_search.span import new_span
from regal_agents.schedulers.memory_greedy import device_capacities
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env import GraphProblem
from regal_env.graph.builders import Steps, simulate, worst_memory
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import new_rng_state

# Each kind of move gets a share of the work. For runtime, half of it follows the kind's gains.
_RUNTIME_SHARES = (2, 1, 2, 3, 1, 1, 1.5, 1, 1, 1, 0.3)
_MEMORY_SHARES = (3, 8, 2, 0.5, 3, 0.3, 0.3, 0.2, 0.3, 0.3, 0.2)
_ADAPTIVE_SHARE, _DECAY = 0.5, 0.9
# The penalty rises after each batch that ends over a memory limit, and otherwise falls.
_INITIAL_PENALTY, _PENALTY_RANGE, _RISE, _FALL = 0.05, (0.005, 1e4), 1.5, 0.9
_MEMORY_GOAL = 0.85
"""When peak memory is minimised, all use above this fraction of the best peak is penalised."""
_WORK_PER_CALL = 500_000
"""The time is checked after this much work, which is slow where ops have thousands of edges."""


class SimulatedPlan(NamedTuple):
    """A plan whose steps are in order of time, with its runtime and each device's peak memory."""

    steps: Steps
    runtime: float
    peaks: Ints


@dataclass
class Chain:
    """The state of one Markov chain.

    Attributes:
        plan: The current plan.
        best: The best plan at the end of any batch.
        penalty: The relative increase in runtime that is worth as much as the same relative excess
            over a memory limit.
    """

    plan: SimulatedPlan
    best: SimulatedPlan
    penalty: float = _INITIAL_PENALTY


class PlanAnnealer:
    """Advances chains of plans, to minimise either runtime under the limits or peak memory.

    Attributes:
        num_ops: The number of ops that moves can reorder.
    """

    def __init__(
        self,
        problem: GraphProblem,
        reduced: ReducedGraph,
        rng: np.random.Generator,
        has_time: Callable[[], bool],
    ) -> None:
        self._tables, self._rng, self._has_time = problem.tables, rng, has_time
        self._model = model = build_model(problem, reduced)
        self._sequence = sequence = new_sequence(problem.tables, model)
        self._scratch = new_edit(sequence), new_span(sequence)
        order = np.array(problem.graph.topological_order, dtype=np.int64)
        self._static_ops = order[model.is_static[order]]
        self.num_ops = len(model.by_layer)
        self._capacity = device_capacities(problem)
        self._has_limit = bool(problem.limits.min() < worst_memory(problem.tables))
        # Under unequal limits, the lowest peak isn't the lowest fraction of a device's capacity.
        self._limits, is_unequal = problem.limits, problem.limits.min() < problem.limits.max()
        self._levels_peaks = problem.objective == "peak_memory" and bool(is_unequal)
        self._rng_state, self._focus = new_rng_state(rng), 0.0
        self._statistics = MoveStatistics(*np.zeros((4, NUM_MOVES)))

    def simulate(self, steps: Steps) -> SimulatedPlan:
        """Simulate a plan exactly, and sort its steps by time, which keeps the plan's costs."""
        runtime, peaks, simulation = simulate(self._tables, steps)
        starts, ends = simulation.times[: 2 * len(steps.item)].reshape(-1, 2).T
        if not self._tables.overlapped:
            # Where a new send lands on the other device depends on the order, so it is varied.
            starts = np.minimum(starts + self._rng.random() * (ends - starts), ends)
        order = starts.argsort(kind="stable")
        return SimulatedPlan(Steps(steps.item[order], steps.device[order]), runtime, peaks)

    def overuse(self, plan: SimulatedPlan) -> float:
        """Return the highest ratio of a device's peak memory to its capacity."""
        return float((plan.peaks / self._capacity).max())

    def rank(self, plan: SimulatedPlan) -> tuple[float, float]:
        """Order plans by their excess over the limits, and then by runtime."""
        return max(self.overuse(plan), 1.0) if self._has_limit else 1.0, plan.runtime

    def memory_rank(self, plan: SimulatedPlan) -> tuple[float, int]:
        """Order plans by `overuse`, but those that fit by their peak if that is the cost."""
        if self._levels_peaks and (plan.peaks <= self._limits).all():
            return 0.0, int(plan.peaks.max())
        return self.overuse(plan), 0

    def reduce_runtime(self, chain: Chain, temperature: float, work: int) -> None:
        """Run a batch of moves, at a temperature that is relative to the runtime per op."""
        runtime = chain.plan.runtime or 1.0
        penalty = chain.penalty * runtime
        energy = Energy(
            path=1.0,
            peak_excess=penalty,
            step_excess=penalty / self.num_ops**0.5,
            sends_early=self._tables.overlapped and self._has_limit,
        )
        capacity = self._capacity if self._has_limit else None
        self._update_move_probs(_RUNTIME_SHARES, _ADAPTIVE_SHARE)
        self._run(chain, energy, capacity, temperature * runtime / self.num_ops, work)
        chain.best = min(chain.best, chain.plan, key=self.rank)
        factor = _RISE if self.rank(chain.plan)[0] > 1 else _FALL
        chain.penalty = float(np.clip(chain.penalty * factor, *_PENALTY_RANGE))

    def reduce_memory(self, chain: Chain, temperature: float, work: int) -> None:
        """Run a batch of moves that ignore time, at a temperature that is relative to the peak."""
        per_step = self.num_ops**-0.5
        energy = Energy(0.0, 1.0, per_step, self._tables.overlapped)
        goal = self._capacity * self.overuse(chain.best) * _MEMORY_GOAL
        if peak := self.memory_rank(chain.best)[1]:
            goal = np.minimum(self._limits, peak * _MEMORY_GOAL)
        self._update_move_probs(_MEMORY_SHARES, 0.0)
        self._run(chain, energy, goal, temperature * per_step, work)
        chain.best = min(chain.best, chain.plan, key=self.memory_rank)

    def _run(
        self, chain: Chain, energy: Energy, capacity: Floats | None, temperature: float, work: int
    ) -> None:
        tables, sequence, available = self._tables, self._sequence, np.empty(0)
        load_plan(tables, self._model, chain.plan.steps, sequence)
        if capacity is not None:
            # The sequence only estimates memory under overlapped transfers, so its error is offset.
            error = chain.plan.peaks - sequence.persistent - sequence.rise
            available = np.maximum(capacity - error, 1.0)
        state = sequence, *self._scratch, self._statistics, self._rng_state
        ops_per_time = self.num_ops / (chain.plan.runtime or 1.0) * energy.path
        while work > 0 and self._has_time():
            settings = energy, available, temperature, self._focus, ops_per_time
            before = self._statistics.work.sum()
            self._focus = anneal(tables, self._model, *state, *settings, min(work, _WORK_PER_CALL))
            work -= round(self._statistics.work.sum() - before)
        chain.plan = self.simulate(plan_steps(tables, sequence, self._static_ops))

    def _update_move_probs(self, prior: tuple[float, ...], adaptive_share: float) -> None:
        """Divide the work among the kinds of moves, partly by their recent gains per work."""
        cumulative, tries, work, gains = self._statistics
        for total in (tries, work, gains):
            total *= _DECAY
        tries += 1  # This is the prior for a kind of move that hasn't been tried lately.
        work += 100
        shares, rates = np.array(prior) / sum(prior), gains / work
        if len(self._capacity) == 1:
            shares[SHIFT_FAR + 1 :] = 0
        if rates.any():
            shares = (1 - adaptive_share) * shares + adaptive_share * rates / rates.sum()
        probs = (shares * tries / work).cumsum()
        cumulative[:] = probs / probs[-1]
