"""The phases of the local search, and their shares of the budget and of the time limit.

These settings were chosen on validation graphs.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.list_search import phases as list_search_phases
from regal_agents.schedulers.list_search.annealer import SearchContext
from regal_agents.schedulers.local_search.annealer import Chain, PlanAnnealer, SimulatedPlan
from regal_agents.schedulers.local_search.budget import WorkBudget
from regal_agents.schedulers.local_search.device_swaps import device_swaps
from regal_agents.schedulers.local_search.model import is_supported
from regal_agents.schedulers.local_search.starts import StartSampler
from regal_env import Evaluator, GraphProblem, Plan
from regal_env.graph.builders import Steps

# The shares of the run that sample starting plans and, for low memory, anneal the best of them.
LOW_MEMORY_ORDERS, _LIST_SCHEDULES = (0.02, 0.1), 0.1
# The list scheduler's inputs are annealed too, if the run has this many evaluations for each op.
_ANNEALED_LIST_SCHEDULES, _MIN_EVALUATIONS_PER_OP = 0.25, 15
# The number of chains is the work for each op divided by the first of these.
_WORK_PER_CHAIN, _MAX_CHAINS = 4e4, 8
# A long run can recover from more disorder, so the initial temperature grows with the work per op.
_WORK_PER_DEGREE, _INITIAL_RANGE, _FINAL = 2e4, (0.03, 3.0), 0.01
_MEMORY_WORK_PER_DEGREE, _MEMORY_INITIAL_RANGE, _MEMORY_COOLING = 4e5, (0.02, 0.4), 0.17
_MEMORY_ROUNDS = 0.03, 1 / 3, 1 / 2, 1.0
"""The fraction of what is left for each cooling. The first is short, to meet an easy limit."""
_TEMPERATURE_SCALES = 1.0, 0.1
"""Each starting plan has a chain that explores, and a colder one that stays close to it."""


class _Candidate(NamedTuple):
    plan: SimulatedPlan
    temperature_scale: float


def run(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Run the search. Whichever phase exhausts the budget or the time raises `SearchOver`."""
    assert isinstance(evaluator.problem, GraphProblem)
    if not is_supported(evaluator.problem.tables):
        list_search_phases.run(SearchContext(evaluator, rng))
        return
    sampler = StartSampler(evaluator, rng)
    starts = [sampler.one_pass()]
    if not len(sampler.reduced.active):
        return
    search = AnnealingPhases(sampler)
    if evaluator.problem.objective == "peak_memory":
        search.minimize_memory([*starts, sampler.for_memory(*LOW_MEMORY_ORDERS)])
        return
    if not evaluator.trace[-1].feasible:
        # Runtime doesn't count until a plan fits, so this may take the whole run.
        search.minimize_memory([*starts, sampler.for_memory(*LOW_MEMORY_ORDERS)])
        starts.append(sampler.best_so_far())
    is_long = search.evaluations_per_op > _MIN_EVALUATIONS_PER_OP
    starts += sampler.for_runtime(_LIST_SCHEDULES, _ANNEALED_LIST_SCHEDULES * is_long)
    search.minimize_runtime(starts)


class AnnealingPhases:
    """The annealing phases of one run."""

    def __init__(self, context: SearchContext) -> None:
        self._annealer = PlanAnnealer(
            context.problem,
            context.reduced,
            context.rng,
            lambda: context.evaluator.seconds_left > 0,
        )
        self._budget = WorkBudget(context, self._annealer.num_ops)
        self._evaluator, self._swaps = context.evaluator, device_swaps(context.problem)
        self._is_for_runtime = context.problem.objective == "runtime"

    @property
    def evaluations_per_op(self) -> float:
        return self._work_per_op(1.0) / self._budget.work_per_evaluation

    def minimize_memory(self, starts: Iterable[Steps]) -> None:
        """Minimise peak memory or, if the objective is runtime, search until a plan fits."""
        plan = min(map(self._annealer.simulate, starts), key=self._annealer.memory_rank)
        lowest, highest = _MEMORY_INITIAL_RANGE
        for fraction in _MEMORY_ROUNDS:
            if self._has_met_limit():
                return
            initial = np.clip(
                self._work_per_op(fraction) / _MEMORY_WORK_PER_DEGREE, lowest, highest
            )
            chain = Chain(plan, plan)
            for work, progress in self._budget.batches(fraction):
                self._annealer.reduce_memory(chain, initial * _MEMORY_COOLING**progress, work)
                self._budget.submit(plan := chain.best)
                if self._has_met_limit():
                    return

    def _has_met_limit(self) -> bool:
        return self._is_for_runtime and self._evaluator.trace[-1].feasible

    def minimize_runtime(self, starts: Iterable[Steps]) -> None:
        """Run successive halving over chains, each of which cools once in every round."""
        rank = self._annealer.rank
        plans = sorted(map(self._annealer.simulate, starts), key=rank)
        affordable = self._work_per_op(1.0) / _WORK_PER_CHAIN
        candidates = [
            _Candidate(plans[index // 2 % len(plans)], _TEMPERATURE_SCALES[index % 2])
            for index in range(int(np.clip(affordable, 1, _MAX_CHAINS)))
        ]
        while (count := len(candidates)) > 1:
            # The rounds get equal shares of what is left, except that the last gets half more.
            parts = (math.ceil(math.log2(count)) + 1.5) * count
            cooled = [
                self._cool(each, 1 / (parts - index)) for index, each in enumerate(candidates)
            ]
            candidates = sorted(cooled, key=lambda each: rank(each.plan))[: count // 2]
        self._cool(candidates[0], 1.0)

    def _cool(self, candidate: _Candidate, fraction: float) -> _Candidate:
        lowest, highest = _INITIAL_RANGE
        degrees = self._work_per_op(fraction) / _WORK_PER_DEGREE
        initial = max(candidate.temperature_scale * min(degrees, highest), lowest)
        chain = self._swap_devices(candidate.plan)
        for work, progress in self._budget.batches(fraction):
            self._annealer.reduce_runtime(chain, initial * (_FINAL / initial) ** progress, work)
            self._budget.submit(chain.best)
        return candidate._replace(plan=chain.best)

    def _swap_devices(self, plan: SimulatedPlan) -> Chain:
        """Start a chain after trying each exchange of devices once, and keeping those that help."""

        def penalized(plan: SimulatedPlan) -> float:
            overuse, runtime = self._annealer.rank(plan)
            return runtime * overuse**3

        chain = Chain(plan, plan)
        for swap in self._swaps:
            item, device = chain.plan.steps
            swapped = self._annealer.simulate(Steps(item, swap[device]))
            self._budget.submit(swapped)
            chain.plan = min(chain.plan, swapped, key=penalized)
            chain.best = min(chain.best, swapped, key=self._annealer.rank)
        return chain

    def _work_per_op(self, fraction: float) -> float:
        return fraction * self._budget.work_left / self._annealer.num_ops
