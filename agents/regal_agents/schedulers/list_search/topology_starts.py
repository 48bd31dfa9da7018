"""Initial solutions on a topology: a single cluster of devices, or layers split among clusters."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from regal_agents.schedulers.device_clusters import (
    cluster_levels,
    cluster_members,
    device_path,
    pair_distances,
)
from regal_agents.schedulers.heft import heft_keys
from regal_agents.schedulers.list_search import initial_solutions
from regal_agents.schedulers.list_search.annealer import SearchContext
from regal_agents.schedulers.list_search.layer_splits import LayerSplitter, orders_to_split
from regal_agents.schedulers.list_search.priority_rule import PriorityRule
from regal_agents.schedulers.send_scheduler import OpSchedule
from regal_env.toolkit import Floats, Ints

_MAX_HEFT_CLUSTERS, _MAX_FIXED_RULES = 2, 5


class TopologyStarts:
    """The initial solutions of both annealers, for hardware with a topology.

    Args:
        context: The run.
        has_limit: Whether a plan can exceed a memory limit.

    Attributes:
        members: `[cluster, device]` The clusters. The first has every device.
    """

    def __init__(self, context: SearchContext, *, has_limit: bool) -> None:
        self._context, self._has_limit = context, has_limit
        problem, reduced = context.problem, context.reduced
        self._distances = pair_distances(problem)
        levels = cluster_levels(self._distances)
        self.members = cluster_members(levels)
        # For each level, the row of `members` that is each device's cluster.
        row_of = {row.tobytes(): index for index, row in enumerate(self.members)}
        self._cluster_of = np.array(
            [[row_of[(label == own).tobytes()] for own in label] for label in levels]
        )
        self._orders = orders_to_split(problem, reduced)
        self._splitters = [
            LayerSplitter(problem, reduced, order, self._distances) for order in self._orders
        ]

    def baseline_keys(self) -> Iterator[Floats]:
        """Yield the usual baseline plans, and then HEFT's within the fastest clusters."""
        yield from initial_solutions.baseline_keys(self._context)
        speeds = 1 / (self._context.tables.cost.sum(axis=0) + 1e-300)
        parts = self.members[1:]
        for members in parts[np.argsort(-(parts @ speeds), kind="stable")[:_MAX_HEFT_CLUSTERS]]:
            yield from heft_keys(self._context.problem, np.flatnonzero(members).tolist())

    def schedules(self) -> Iterator[OpSchedule]:
        """Yield splits by layer, alternating with the schedules for any hardware, without end."""
        for schedule in initial_solutions.randomized_schedules(self._context):
            yield self._split()
            yield schedule

    def priority_rules(self, references: Sequence[OpSchedule]) -> Iterator[PriorityRule]:
        """Yield the rules for any hardware, restricted to clusters in various ways, without end."""
        rng, rules = self._context.rng, initial_solutions.priority_rules(self._context, references)
        default = next(rules)
        for cluster in range(min(len(self.members), _MAX_FIXED_RULES)):
            yield self._extend(default, cluster)
        for rule in islice(rules, len(references)):
            yield self._extend(rule, self._cluster_around(rule.device))
        for rule in rules:
            kind, no_preference = rng.random(), default.device
            if kind < (0.6 if self._has_limit else 0.2):
                order, device = self._split()
                cluster = self._cluster_of[rng.integers(len(self._cluster_of))][device]
                preferred = device if rng.random() < 0.7 else no_preference
                if self._has_limit and rng.random() < 0.5:
                    rule = rule._replace(due=initial_solutions.due_dates_of(self._context, order))
                yield self._extend(rule._replace(device=preferred), cluster)
            elif rule.device is not no_preference:
                yield self._extend(rule, self._cluster_around(rule.device))
            elif kind < 0.75 and (chosen := self._part()):
                yield self._extend(rule, chosen)
            else:
                yield self._extend(rule, 0)

    def _cluster_around(self, device: Ints) -> int:
        """Return the smallest cluster that has the devices of all active ops."""
        has_all = self.members[:, np.unique(device[self._context.reduced.active])].all(axis=1)
        return int(np.where(has_all, self.members.sum(axis=1), np.inf).argmin())

    def _part(self) -> int:
        """Return a random cluster other than that of all devices, or 0 if there is none."""
        return int(self._context.rng.integers(min(1, len(self.members) - 1), len(self.members)))

    def _split(self) -> OpSchedule:
        rng = self._context.rng
        members = self.members[self._part() if rng.random() < 0.3 else 0]
        first = rng.choice(np.flatnonzero(members)) if rng.random() < 0.3 else members.argmax()
        path = device_path(self._distances, members, int(first))
        if rng.random() < 0.3:
            path = path[: 1 + rng.integers(len(path) // 2, len(path))]
        index = int(rng.integers(len(self._orders)))
        device = self._splitters[index].split(rng, path, for_memory=self._has_limit)
        return OpSchedule(self._orders[index], device)

    def _extend(self, rule: PriorityRule, cluster: int | Ints) -> PriorityRule:
        """Add the ops' clusters, and random values for the weights that only a topology has."""
        context, rng = self._context, self._context.rng
        memory = context.problem.runtime_bound * 10 ** rng.uniform(-2.5, 1)
        weights = np.append(rule.weights, [memory, rng.uniform(0.2, 1), float(rng.integers(2))])
        return PriorityRule(rule.due, rule.device, weights, np.zeros_like(rule.device) + cluster)
