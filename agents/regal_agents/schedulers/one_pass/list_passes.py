"""Single passes of `list-search`'s list scheduler, with the fixed rules that it starts from."""

from collections.abc import Iterator
from itertools import islice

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
# On a topology, `list-search` draws these two weights at random. These are their medians.
_MEMORY_WEIGHT, _FILL = 0.18, 0.6


def clusters_by_speed(problem: GraphProblem) -> Bools:
    """Return `[cluster, device]` all devices, and then a topology's clusters, fastest first."""
    members = cluster_members(cluster_levels(pair_distances(problem)))
    speeds = 1 / (problem.tables.cost.sum(axis=0) + 1e-300)
    return members[np.argsort(-(members @ speeds), kind="stable")]


class ListPasses:
    """Evaluates the list scheduler's plan for each of a few fixed priority rules."""

    def __init__(self, context: SearchContext) -> None:
        self._context, problem = context, context.problem
        self._members = clusters_by_speed(problem) if has_topology(problem.tables) else None
        energy_fn = new_energy_function(problem, for_runtime=True)
        self._scheduler = PriorityAnnealer(context, energy_fn, self._members)

    def by_critical_path(self) -> None:
        """Give priority to the longest remaining path, on all devices and within each cluster."""
        self._evaluate(next(priority_rules(self._context, [])), _MAX_CLUSTERS)

    def following_best_plan(self) -> None:
        """Keep the best plan's devices and order, and let the list scheduler time its sends."""
        references = known_schedules(self._context)[-1:]
        _, following = islice(priority_rules(self._context, references), 2)
        self._evaluate(following, 1)

    def _evaluate(self, rule: PriorityRule, max_clusters: int) -> None:
        for variant in self._variants(rule, max_clusters):
            self._scheduler.initialize([variant], Allowance(1))

    def _variants(self, rule: PriorityRule, max_clusters: int) -> Iterator[PriorityRule]:
        if self._members is None:
            yield rule
            return
        problem = self._context.problem
        for cluster in range(min(len(self._members), max_clusters)):
            for in_order in (0.0,) if problem.tables.overlapped else (0.0, 1.0):
                more = [_MEMORY_WEIGHT * problem.runtime_bound, _FILL, in_order]
                clusters = np.full_like(rule.device, cluster)
                yield rule._replace(weights=np.append(rule.weights, more), cluster=clusters)
