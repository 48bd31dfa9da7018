"""The accounting of the local search's work against the run's budget and time limit."""

from collections.abc import Iterator

from regal_agents.schedulers.list_search.annealer import SearchContext
from regal_agents.schedulers.local_search.annealer import SimulatedPlan

_WORK_PER_OP, _WORK_PER_PLAN = 16, 1000
"""One evaluation pays for this many simulated steps for each op, and this many more."""
# This estimate plans the phases under a time limit, and sizes the first batch.
_WORK_PER_SECOND = 6e7
# Each batch ends with an exact simulation, which should take a small part of its time.
_MIN_EVALUATIONS_PER_BATCH, _MIN_WORK_PER_BATCH, _MAX_BATCHES = 8, 80_000, 150
_RESERVED_TIME = 0.01
"""The share of a time limit that is left for evaluating the last plan."""


class WorkBudget:
    """Divides what is left of a run into batches of moves, and reports their plans."""

    def __init__(self, context: SearchContext, num_ops: int) -> None:
        self._context, self._evaluator = context, context.evaluator
        self.work_per_evaluation = _WORK_PER_OP * num_ops + _WORK_PER_PLAN
        self._work_per_second = _WORK_PER_SECOND
        self._min_batch = max(
            _MIN_EVALUATIONS_PER_BATCH, _MIN_WORK_PER_BATCH // self.work_per_evaluation
        )

    @property
    def work_left(self) -> float:
        """The work that the rest of the run pays for, which is an estimate under a time limit."""
        by_budget = self._evaluator.evaluations_left * self.work_per_evaluation
        return min(by_budget, self._evaluator.seconds_left * self._work_per_second)

    def batches(self, fraction: float) -> Iterator[tuple[int, float]]:
        """Divide a fraction of what is left into batches, of which there is at least one.

        The caller must `submit` a plan after each batch, which is the batch's last evaluation.

        Yields:
            The work of the next batch, and how much of the fraction will be spent after it.
        """
        evaluator, clock = self._evaluator, self._evaluator.clock
        count = max(1, round(fraction * evaluator.evaluations_left))
        reserve = _RESERVED_TIME * (evaluator.max_seconds or 0.0)
        seconds = max(fraction * (evaluator.seconds_left - reserve), 1e-9)
        done, progress, began = 0, 0.0, clock.seconds
        while progress < 1:
            evaluator.require_budget()
            in_time = seconds * self._work_per_second / self.work_per_evaluation
            size = max(int(min(count, in_time) / _MAX_BATCHES), self._min_batch)
            size, before = min(size, count - done, evaluator.evaluations_left), clock.seconds
            for _ in range(size - 1):
                evaluator.begin_episode()
            done, work = done + size, size * self.work_per_evaluation
            progress = max(done / count, (before - began + work / self._work_per_second) / seconds)
            yield work, min(progress, 1.0)
            if evaluator.max_seconds and (elapsed := clock.seconds - before) > 0:
                self._work_per_second += 0.3 * (work / elapsed - self._work_per_second)

    def submit(self, plan: SimulatedPlan) -> None:
        """Evaluate a plan. Raise `SearchOver` if the run is over or the lower bound is met."""
        self._context.evaluate(self._context.problem.encode_steps(plan.steps)[None])
