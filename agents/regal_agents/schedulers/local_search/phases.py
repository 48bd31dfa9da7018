"""The phases of the local search, and their shares of the budget and of the time limit.

These settings were chosen on validation graphs.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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

# The shares of the run that sample starting plans.
_GREEDY_ORDERS, _LIST_SCHEDULES = 0.03, 0.1
# The list scheduler's inputs are annealed too, if the run has this many evaluations for each op.
_ANNEALED_LIST_SCHEDULES, _MIN_EVALUATIONS_PER_OP = 0.25, 15
# The number of chains is the work for each op divided by the first of these.
_WORK_PER_CHAIN, _MAX_CHAINS = 4e4, 8
# A long run can recover from more disorder, so the initial temperature grows with the work per op.
_WORK_PER_DEGREE, _INITIAL_RANGE, _FINAL = 2e4, (0.03, 3.0), 0.01
_FOR_MEMORY = 0.03, 0.002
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
    search = _Search(sampler)
    if evaluator.problem.objective == "peak_memory":
        search.minimize_memory([*starts, sampler.for_memory(_GREEDY_ORDERS)])
        return
    is_long = search.evaluations_per_op > _MIN_EVALUATIONS_PER_OP and evaluator.trace[-1].feasible
    starts += sampler.for_runtime(_LIST_SCHEDULES, _ANNEALED_LIST_SCHEDULES * is_long)
    if not evaluator.trace[-1].feasible:
        # Runtime doesn't count until a plan fits, so this may take the whole run.
        search.minimize_memory([sampler.best_so_far(), sampler.for_memory(_GREEDY_ORDERS)])
        starts.append(sampler.best_so_far())
    search.minimize_runtime(starts)


class _Search:
    """Successive halving over annealing chains, each of which cools once in every round."""

    def __init__(self, context: SearchContext) -> None:
        self._annealer = PlanAnnealer(context.problem, context.reduced, context.rng)
        self._budget = WorkBudget(context, self._annealer.num_ops)
        self._evaluator, self._swaps = context.evaluator, device_swaps(context.problem)
        self._is_for_runtime = context.problem.objective == "runtime"

    @property
    def evaluations_per_op(self) -> float:
        return self._budget.work_left / self._budget.work_per_evaluation / self._annealer.num_ops

    def minimize_runtime(self, starts: Iterable[Steps]) -> None:
        self._halve(starts, self._annealer.rank, self._cool_for_runtime)

    def minimize_memory(self, starts: Iterable[Steps]) -> None:
        """Minimise peak memory or, if the objective is runtime, search until a plan fits."""
        self._halve(starts, self._annealer.overuse, self._cool_for_memory)

    def _halve(
        self,
        starts: Iterable[Steps],
        rank: Callable[[SimulatedPlan], Any],
        cool: Callable[[_Candidate, float], _Candidate],
    ) -> None:
        plans = sorted(map(self._annealer.simulate, starts), key=rank)
        count = self._budget.work_left / self._annealer.num_ops / _WORK_PER_CHAIN
        candidates = [
            _Candidate(plans[index // 2 % len(plans)], _TEMPERATURE_SCALES[index % 2])
            for index in range(int(np.clip(count, 1, _MAX_CHAINS)))
        ]
        while (count := len(candidates)) > 1:
            # The rounds get equal shares of what is left, except that the last gets half more.
            parts = (math.ceil(math.log2(count)) + 1.5) * count
            cooled = [cool(each, 1 / (parts - index)) for index, each in enumerate(candidates)]
            candidates = sorted(cooled, key=lambda each: rank(each.plan))[: count // 2]
        cool(candidates[0], 1.0)

    def _cool_for_runtime(self, candidate: _Candidate, fraction: float) -> _Candidate:
        lowest, highest = _INITIAL_RANGE
        degrees = fraction * self._budget.work_left / self._annealer.num_ops / _WORK_PER_DEGREE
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

    def _cool_for_memory(self, candidate: _Candidate, fraction: float) -> _Candidate:
        if self._has_met_limit():
            return candidate
        (initial, final), chain = _FOR_MEMORY, Chain(candidate.plan, candidate.plan)
        for work, progress in self._budget.batches(fraction):
            self._annealer.reduce_memory(chain, initial * (final / initial) ** progress, work)
            self._budget.submit(chain.best)
            if self._has_met_limit():
                break
        return candidate._replace(plan=chain.best)

    def _has_met_limit(self) -> bool:
        return self._is_for_runtime and self._evaluator.trace[-1].feasible
