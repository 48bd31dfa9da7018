"""The evaluator, which stands between an agent and a problem and keeps the budget."""

import bisect
import contextlib
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike

from regal_env._jit.arrays import Floats
from regal_env.core.errors import whole_number
from regal_env.core.problem import Outcome, Problem, S

MAX_IDLE_PROPOSALS = 1000
"""How many proposals in a row may spend nothing before the agent is stopped."""


class SearchOver(Exception):
    """Raised to an agent that asks for more than it may have. `solve` ends the run quietly."""


@dataclass(frozen=True)
class Improvement:
    """A point of the best-so-far trace."""

    evaluation: int
    """Its place among the evaluations charged, from 1, abandoned episodes included."""
    score: float
    cost: float
    feasible: bool
    seconds: float = field(compare=False)


class Evaluator(Generic[S]):
    """Evaluates solutions for an agent, counts them, and records the best so far.

    Where a problem lists its solutions, as kernels do, a repeat is answered from memory and not
    charged. Elsewhere every evaluation is charged.

    Attributes:
        start: the outcome of a solution that the user wants the search to start from, or None.
        trace: each evaluation that was better than all before it.
        notes: what the agent wants stated beside its result, such as training done beforehand.
    """

    def __init__(
        self, problem: Problem[S], budget: int, *, progress: Callable[[int], None] | None = None
    ) -> None:
        self.problem = problem
        self.budget = whole_number("budget", budget)
        self.start: Outcome[S] | None = None
        self.trace: list[Improvement] = []
        self.notes: dict[str, Any] = {}
        self._progress = progress
        self._spent = 0
        self._finished = 0
        self._idle = 0
        self._memory: dict[Hashable, Outcome[S]] = {}
        # A batch has no solutions, so its best row is decoded only when someone asks for it.
        self._best: Outcome[S] | Floats | None = None
        self._began = time.perf_counter()
        # The episodes that ended since the last charge, in their order, and the trace before them.
        self._batch: list[tuple[int, Improvement]] = []
        self._trace_before_batch: list[Improvement] = []

    @property
    def spent(self) -> int:
        """The evaluations charged so far."""
        return self._spent

    @property
    def unfinished(self) -> int:
        """The episodes that were charged and haven't ended."""
        return self._spent - self._finished

    @property
    def stalled(self) -> bool:
        """Whether the agent was stopped for proposing without spending."""
        return self._idle >= MAX_IDLE_PROPOSALS

    @property
    def remaining(self) -> int:
        """The evaluations left: none once every solution is tried, or the agent has stalled."""
        if self.stalled:
            return 0
        return min(self.budget, self.problem.num_solutions or self.budget) - self._spent

    @property
    def best(self) -> Outcome[S] | None:
        """The outcome of lowest score so far."""
        if isinstance(self._best, np.ndarray):
            self._best = self.problem.evaluate_row(self._best)
        return self._best

    @property
    def outcomes(self) -> tuple[Outcome[S], ...]:
        """Each distinct outcome in the order of evaluation, if the problem lists its solutions."""
        return tuple(self._memory.values())

    def ranked(self) -> list[Outcome[S]]:
        """The outcomes that are kept, best first: all of a listed problem's, else the best."""
        if self._memory:
            return sorted(self._memory.values(), key=lambda outcome: outcome.score)
        return [self.best] if self.best else []

    def evaluate(self, solution: S) -> float:
        """The score of a plan or a configuration."""
        return self.outcome(solution).score

    def evaluate_parameters(self, values: Mapping[str, Any]) -> float:
        """The score of a value for each of `problem.parameters`."""
        return self.evaluate(self.problem.from_parameters(values))

    def evaluate_keys(self, keys: ArrayLike) -> Floats:
        """The score of each row of keys.

        Of a batch that would pass the budget, the rows that fit count, and then the run is over.
        """
        rows = self.problem.key_rows(keys)  # The problem checks their range as it reads them.
        if not len(rows):
            self._count_idle()
            return np.empty(0)
        if self.problem.num_solutions is not None:
            return self._evaluate_listed([self.problem.decode(row) for row in rows])
        self.require_budget()
        batch = self.problem.evaluate_keys(rows[: self.remaining])
        count = len(batch.scores)
        self._charge(count)
        before = self.trace[-1].score if self.trace else np.nan
        records = np.fmin.accumulate(np.concatenate(([before], batch.scores)))
        for row in (records[1:] != records[:-1]).nonzero()[0]:
            self._best = rows[row].copy()
            number = self._spent - count + int(row) + 1
            self._improve(number, batch.scores[row], batch.costs[row], batch.feasible[row])
        self._finish(count)
        if count < len(rows):
            self.require_budget()
        return batch.scores

    def _evaluate_listed(self, solutions: Sequence[S]) -> Floats:
        by_identity = {self.problem.identity(solution): solution for solution in solutions}
        new = [solution for key, solution in by_identity.items() if key not in self._memory]
        scores = []
        with self.problem.preparing(new[: self.remaining]), contextlib.suppress(SearchOver):
            for solution in solutions:
                scores.append(self.evaluate(solution))
        if len(scores) < len(solutions):
            self.require_budget()
        return np.array(scores)

    def outcome(self, solution: S) -> Outcome[S]:
        """Like `evaluate`, with everything that the evaluation found."""
        listed = self.problem.num_solutions is not None
        identity = self.problem.identity(solution) if listed else None
        if identity in self._memory:
            self._count_idle()
            return self._memory[identity]
        self.require_budget()
        outcome = self.problem.evaluate(solution)
        if listed:
            self._memory[identity] = outcome
        self._charge(1)
        self._record(outcome)
        return outcome

    def begin_episode(self) -> int:
        """Charge now for a solution that is built step by step, whether or not it is finished.

        Returns:
            The episode's number, for `end_episode`.
        """
        self.require_budget()
        self._charge(1)
        return self._spent

    def end_episode(self, solution: S, episode: int | None = None) -> Outcome[S]:
        """Evaluate the solution that `begin_episode` paid for.

        Episodes that end with no charge between them are a batch. In the trace, a batch of `n`
        takes the last `n` evaluations charged, so it comes after every episode that was abandoned.

        Args:
            solution: What the episode built.
            episode: What `begin_episode` returned. With it, a batch is traced in the order in which
                its episodes began, and without it, in the order in which they ended.

        Returns:
            The solution's outcome.
        """
        if not self.unfinished:
            raise RuntimeError("end_episode needs a begin_episode of its own")
        outcome = self.problem.evaluate(solution)
        if not self.trace or outcome.score < self.trace[-1].score:
            self._best = outcome
        if not self._batch:
            self._trace_before_batch = self.trace.copy()
        point = self._point(self._spent, outcome.score, outcome.cost, outcome.feasible)
        bisect.insort(self._batch, (episode or self._spent, point), key=itemgetter(0))
        self.trace[:] = self._trace_with_batch()
        self._finish(1)
        return outcome

    def _trace_with_batch(self) -> list[Improvement]:
        trace = self._trace_before_batch.copy()
        for number, (_, point) in enumerate(self._batch, self._spent - len(self._batch) + 1):
            if not trace:
                trace.append(replace(point, evaluation=number))
            elif point.score < (last := trace[-1]).score:
                # Neither axis of the trace may go backwards.
                evaluation, seconds = max(number, last.evaluation), max(point.seconds, last.seconds)
                trace.append(replace(point, evaluation=evaluation, seconds=seconds))
        return trace

    def require_budget(self) -> None:
        """Raise `SearchOver` if no evaluation is left."""
        if not self.remaining:
            raise SearchOver(f"the run is over, after {self._spent} evaluations")

    def _count_idle(self) -> None:
        self._idle += 1
        if self.stalled:
            raise SearchOver(f"{MAX_IDLE_PROPOSALS} proposals in a row held nothing new")

    def _charge(self, count: int) -> None:
        self._spent += count
        self._idle = 0
        self._batch.clear()

    def _record(self, outcome: Outcome[S]) -> None:
        if not self.trace or outcome.score < self.trace[-1].score:
            self._best = outcome
            self._improve(self._spent, outcome.score, outcome.cost, outcome.feasible)
        self._finish(1)

    def _improve(self, number: int, score: float, cost: float, feasible: bool) -> None:
        self.trace.append(self._point(number, score, cost, feasible))

    def _point(self, number: int, score: float, cost: float, feasible: bool) -> Improvement:
        seconds = time.perf_counter() - self._began
        return Improvement(number, float(score), float(cost), bool(feasible), seconds)

    def _finish(self, count: int) -> None:
        self._finished += count
        if self._progress:
            self._progress(self._spent)
