"""The initial plans of the local search: the best plan from each of several heuristics."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from regal_agents.schedulers.list_search import initial_solutions
from regal_agents.schedulers.list_search.annealer import SearchContext
from regal_agents.schedulers.list_search.energy import new_energy_function
from regal_agents.schedulers.list_search.order_annealer import OrderAnnealer
from regal_agents.schedulers.list_search.phases import runtime_starts
from regal_agents.schedulers.list_search.priority_annealer import PriorityAnnealer
from regal_agents.schedulers.one_pass.heuristics import applicable_heuristics
from regal_env import Evaluator, Plan
from regal_env.graph.builders import Steps
from regal_env.toolkit import Floats

_ONE_PASS_TIME = 0.4
"""The share of a time limit after which no further one-pass heuristic is started."""
# The initial and final temperatures, in units of relative change in cost.
_FOR_MEMORY, _FOR_RUNTIME = (3e-3, 3e-4), (2e-3, 1e-4)


class StartSampler(SearchContext):
    """Samples the plans of `list-search`'s builders, and keeps the best of each sample."""

    def __init__(self, evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
        super().__init__(evaluator, rng)
        self._best: tuple[float, Floats] | None = None

    def evaluate(self, rows: Floats) -> None:
        self.best_score_of(rows)

    def best_score_of(self, rows: Floats) -> float:
        """Evaluate keys, and remember the best row since the last call of `_take_best`."""
        scores = self.evaluator.evaluate_keys(rows)
        if self._best is None or scores.min() < self._best[0]:
            self._best = scores.min(), rows[scores.argmin()].copy()
        self.stop_if_finished()
        return float(scores.min())

    def _take_best(self) -> Steps:
        assert self._best
        row, self._best = self._best[1], None
        return self.problem.steps_of_keys(row)

    def one_pass(self) -> Steps:
        """Run the one-pass heuristics, and return the best plan so far, without needless sends."""
        for _, run in applicable_heuristics(self.evaluator, self.rng, with_repeats=False):
            run()
            self.stop_if_finished()
            if self.evaluator.fraction_of_time_spent > _ONE_PASS_TIME:
                break
        return self.best_so_far()

    def best_so_far(self) -> Steps:
        """Return the best plan of the run, without any send that no op needs."""
        assert self.evaluator.best
        return self.problem.steps_of_keys(self.problem.encode(self.evaluator.best.solution))

    def for_memory(self, share: float, annealing_share: float) -> Steps:
        """Anneal the best of many greedy orders for low memory. For runtime, stop once one fits."""
        annealer = OrderAnnealer(self, new_energy_function(self.problem, for_runtime=False))
        known = initial_solutions.known_schedules(self)
        annealer.initialize(
            chain(known, initial_solutions.randomized_schedules(self)), self.share(share)
        )
        is_for_runtime = self.problem.objective == "runtime"
        annealer.anneal(self.share(annealing_share), *_FOR_MEMORY, until_feasible=is_for_runtime)
        return self._take_best()

    def for_runtime(self, share: float, annealing_share: float) -> Iterator[Steps]:
        """Yield the best split under any memory limit, and the best list schedule."""
        energy_fn = new_energy_function(self.problem, for_runtime=True)
        source = runtime_starts(self, has_limit=energy_fn.capacity is not None)
        references = initial_solutions.known_schedules(self)
        if energy_fn.capacity is not None:
            by_order = OrderAnnealer(self, energy_fn)
            by_order.initialize(source.schedules(), self.share(share / 3))
            references.append(by_order.current)
            yield self._take_best()
        by_priority = PriorityAnnealer(self, energy_fn, source.members)
        by_priority.initialize(source.priority_rules(references), self.share(share))
        if annealing_share:
            by_priority.anneal(self.share(annealing_share), *_FOR_RUNTIME)
        yield self._take_best()
