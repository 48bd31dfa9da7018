"""The phases of the guided search. Their shares were chosen on validation graphs."""

import numpy as np

from regal_agents.learned.dispatch_policy.inference import PolicySearch
from regal_agents.schedulers.list_search import phases as list_search_phases
from regal_agents.schedulers.local_search.model import is_supported
from regal_agents.schedulers.local_search.phases import LOW_MEMORY_ORDERS, AnnealingPhases
from regal_agents.schedulers.local_search.starts import StartSampler
from regal_env import Evaluator, Plan
from regal_env.graph.builders import Steps
from regal_env.toolkit.files import PathLike

_POLICY_SHARE = 0.25
# The list scheduler's inputs are sampled and annealed too, if the run has this many evaluations for
# each op. On small graphs without the structure of a network, that gives the best start.
_LIST_SCHEDULES, _MIN_EVALUATIONS_PER_OP = (0.05, 0.2), 30
_EVALUATIONS_PER_ROLLOUT = 16
"""A rollout takes about as long as this many evaluations, so a budget pays for fewer of them."""


class _GuidedSampler(StartSampler):
    def from_policy(self, search: PolicySearch, share: float) -> Steps:
        """Play rollouts for a share of the run, and return the best of their plans."""
        allowance = self.share(share)
        rollouts = max(allowance.evaluations // _EVALUATIONS_PER_ROLLOUT, 1)
        for _ in self.batches(allowance._replace(evaluations=rollouts), largest=1):
            search.step(lambda steps: self.best_score_of(self.problem.encode_steps(steps)[None]))
        return self._take_best()


def run(evaluator: Evaluator[Plan], rng: np.random.Generator, policy: PathLike | None) -> None:
    """Run the search. Whichever phase exhausts the budget or the time raises `SearchOver`."""
    sampler = _GuidedSampler(evaluator, rng)
    problem, search = sampler.problem, PolicySearch(evaluator, rng, policy)
    starts = [sampler.one_pass(), sampler.from_policy(search, _POLICY_SHARE)]
    if not is_supported(problem.tables):
        list_search_phases.run(sampler)
        return
    if not len(sampler.reduced.active):
        return
    phases = AnnealingPhases(sampler)
    if problem.objective == "peak_memory" or not evaluator.trace[-1].feasible:
        phases.minimize_memory([*starts, sampler.for_memory(*LOW_MEMORY_ORDERS)])
        starts.append(sampler.best_so_far())
    if problem.objective == "runtime":
        if phases.evaluations_per_op > _MIN_EVALUATIONS_PER_OP:
            starts += sampler.for_runtime(*_LIST_SCHEDULES)
        phases.minimize_runtime(starts)
