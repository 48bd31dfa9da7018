"""The best plan of a run, and the run's accounting with its evaluator."""

import math

from regal_env import Evaluator, GraphProblem, Outcome, Plan

# The share of a time limit that is left for evaluating the last plan.
_RESERVED_TIME = 0.02
# An evaluation that ends after the time limit is the last, so only the best plan may risk that.
_LAST_REPORT = 0.8


def outcome_key(outcome: Outcome[Plan]) -> tuple[float, float]:
    """Order outcomes by score, and then by runtime."""
    return outcome.score, outcome.details["runtime"]


class Incumbent:
    """The best plan so far. The last evaluation of the budget is reserved for submitting it.

    Attributes:
        evaluator: The run's evaluator.
        problem: Its problem.
        best: The best outcome that has been offered, or None.
        bound: A cost that no feasible plan can beat.
    """

    def __init__(self, evaluator: Evaluator[Plan]) -> None:
        assert isinstance(evaluator.problem, GraphProblem)
        self.evaluator, self.problem = evaluator, evaluator.problem
        self.best, self.bound = evaluator.start, self.problem.lower_bound

    @property
    def progress(self) -> float:
        """How much of the usable budget or time is spent. The search must end at 1."""
        evaluator = self.evaluator
        if evaluator.remaining <= 1:
            return 1.0
        by_time = evaluator.fraction_of_time_spent / (1 - _RESERVED_TIME)
        return min(max(evaluator.fraction_spent, by_time), 1.0)

    @property
    def is_optimal(self) -> bool:
        """Whether the best plan is feasible and meets the bound."""
        if self.best is None or not self.best.feasible:
            return False
        tolerance = 0 if self.problem.objective == "peak_memory" else 1e-9
        cost = self.best.cost
        return cost <= self.bound or math.isclose(cost, self.bound, rel_tol=tolerance)

    def charge(self, count: int = 1) -> None:
        """Charge the budget for work that evaluates plans without the evaluator."""
        for _ in range(min(count, self.evaluator.evaluations_left - 1)):
            self.evaluator.begin_episode()

    def offer(self, outcome: Outcome[Plan]) -> None:
        """Keep an outcome if it is the best, and report the improvement to the evaluator."""
        previous = self.best
        if previous and outcome_key(outcome) >= outcome_key(previous):
            return
        self.best = reported = outcome
        # The evaluator keeps the first of equal scores, so a plan whose score ignores its runtime
        # is held back for as long as a faster one with the same peak may follow.
        if outcome.solution.recomputes and self.problem.objective == "peak_memory":
            if previous is None or previous.score == outcome.score or self.progress > _LAST_REPORT:
                return
            reported = previous
        if self.progress < 1:
            self._submit(reported)

    def finish(self) -> None:
        """Submit the best plan, unless the evaluator has it."""
        if self.best and self.evaluator.remaining:
            self._submit(self.best)

    def _submit(self, outcome: Outcome[Plan]) -> None:
        if not self.evaluator.trace or outcome.score < self.evaluator.trace[-1].score:
            self.evaluator.evaluate(outcome.solution)
