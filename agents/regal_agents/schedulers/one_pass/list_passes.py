"""Single passes of `list-search`'s list scheduler, with the fixed rules that it starts from."""

from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from regal_agents.schedulers.device_clusters import (
    cluster_levels,
    cluster_members,
    has_topology,
    pair_distances,
)
from regal_agents.schedulers.list_search.annealer import Allowance, SearchContext
from regal_agents.schedulers.list_search.energy import new_energy_function
from regal_agents.schedulers.list_search.initial_solutions import known_schedules, priority_rules
from regal_agents.schedulers.list_search.priority_annealer import PriorityAnnealer
from regal_agents.schedulers.list_search.priority_rule import PriorityRule
from regal_env import GraphProblem
from regal_env.toolkit import Bools

_MAX_CLUSTERS = 5
# `list-search` draws these at random. They are the quartiles of one and the median of the other.
_MEMORY_WEIGHTS, _FILL = (0.18, 1.3, 0.024), 0.6


def clusters_by_speed(problem: GraphProblem) -> Bools:
    """Return `[cluster, device]` all devices, and then a topology's clusters, fastest first."""
    members = cluster_members(cluster_levels(pair_distances(problem)))
    speeds = 1 / (problem.tables.cost.sum(axis=0) + 1e-300)
    return members[np.argsort(-(members @ speeds), kind="stable")]


class ListPasses:
    """Evaluates the list scheduler's plan for each of a few fixed priority rules.

    The scheduler has a term for memory only in its form for topologies, so under a memory limit
    that form runs on any hardware.
    """

    def __init__(self, context: SearchContext) -> None:
        self._context, problem = context, context.problem
        energy_fn = new_energy_function(problem, for_runtime=True)
        self._memory_weights = _MEMORY_WEIGHTS[: 1 if energy_fn.capacity is None else None]
        self._members = clusters_by_speed(problem)[:_MAX_CLUSTERS]
        self._plain = self._extended = None
        if not has_topology(problem.tables):
            self._plain = PriorityAnnealer(context, energy_fn, None)
        if has_topology(problem.tables) or energy_fn.capacity is not None:
            self._extended = PriorityAnnealer(context, energy_fn, self._members)

    def by_critical_path(self) -> None:
        """Give priority to the longest remaining path, on all devices and within each cluster."""
        rule = next(priority_rules(self._context, []))
        self._evaluate(rule, len(self._members), self._memory_weights)

    def following_best_plan(self) -> None:
        """Keep the best plan's devices and order, and let the list scheduler time its sends."""
        references = known_schedules(self._context)[-1:]
        _, following = islice(priority_rules(self._context, references), 2)
        self._evaluate(following, 1, self._memory_weights[:1])

    def _evaluate(self, rule: PriorityRule, clusters: int, memory_weights: Sequence[float]) -> None:
        if self._plain:
            self._plain.initialize([rule], Allowance(1))
        if not self._extended:
            return
        problem = self._context.problem
        timings = (0.0,) if problem.tables.overlapped else (0.0, 1.0)
        for weight, cluster, in_order in product(memory_weights, range(clusters), timings):
            weights = np.append(rule.weights, [weight * problem.runtime_bound, _FILL, in_order])
            variant = rule._replace(weights=weights, cluster=np.full_like(rule.device, cluster))
            self._extended.initialize([variant], Allowance(1))
