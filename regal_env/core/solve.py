"""Running one agent on one problem."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from regal_env.core.agent import Search, check_signature, find_agent
from regal_env.core.errors import InputError, whole_number
from regal_env.core.evaluator import MAX_IDLE_PROPOSALS, Evaluator, Improvement, SearchOver
from regal_env.core.problem import CannotContinue, Problem, S
from regal_env.core.registry import check_options

if TYPE_CHECKING:
    import pandas as pd


class InfeasibleWarning(UserWarning):
    """A run ended without a feasible solution."""


@dataclass(frozen=True)
class Result(Generic[S]):
    """The best solution of a run, and how it was reached."""

    cost: float
    """The objective in the problem's unit: runtime, bytes or milliseconds."""
    score: float
    feasible: bool
    solution: S = field(repr=False)
    details: Mapping[str, Any]
    """A plan's runtime, peak memory, limit and bound, or a configuration's timings."""
    evaluations: int
    seconds: float = field(compare=False)
    trace: tuple[Improvement, ...] = field(repr=False)
    agent: str
    seed: int
    notes: Mapping[str, Any]
    """What the agent stated, such as training done beforehand."""
    _history_rows: Iterable[Mapping[str, Any]] | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )

    @property
    def history(self) -> "pd.DataFrame":
        """The run's evaluations as a new table, indexed by their numbers from 1.

        A tuning run has a row for every evaluation, with a column for each parameter, `status`,
        `time_ms` (infinite for a failure) and `message`. A graph search evaluates too many plans to
        keep, so it has a row only for each improvement, with `cost`, `score` and `feasible`.
        """
        import pandas as pd

        if self._history_rows is None:
            columns = ["evaluation", "cost", "score", "feasible"]
            points = [[getattr(point, name) for name in columns] for point in self.trace]
            return pd.DataFrame(points, columns=columns).set_index("evaluation")
        rows = list(self._history_rows)
        return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="evaluation"))


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, in a run that had found something. `result` is the best so far."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"after {self.result.evaluations} evaluations, at a cost of {self.result.cost}"


def solve(
    problem: Problem[S],
    agent: str | Search = "brkga",
    *,
    budget: int,
    seed: int = 0,
    start: S | None = None,
    progress: Callable[[int], None] | None = None,
    **options: Any,
) -> Result[S]:
    """Let an agent spend `budget` evaluations on a problem.

    Args:
        agent: a name, `"module:callable"`, or a callable `(evaluator, rng, **options)`.
        start: a plan or configuration to search from. It is the first evaluation.
        progress: called with the number of evaluations done so far.
        options: the agent's own keywords.

    Raises:
        Interrupted: on Ctrl-C, with the result so far. Live tuning first holds its final.
    """
    if not isinstance(problem, Problem):
        raise InputError(
            f"solve takes a problem, such as GraphProblem(graph), not a {type(problem).__name__}"
        )
    found = find_agent(agent)
    name = agent if isinstance(agent, str) else getattr(found.search, "__name__", repr(agent))
    if not found.supports(problem.family):
        raise InputError(f"the agent {name!r} doesn't support {problem.family} problems")
    if found.objectives is not None and problem.objective not in found.objectives:
        raise InputError(
            f"the agent {name!r} doesn't support the objective {problem.objective!r}, "
            f"only {', '.join(found.objectives)}"
        )
    check_signature(name, found)
    check_options(name, found.search, options, skip=2)
    rng = np.random.default_rng(whole_number("seed", seed, minimum=0))

    began = time.perf_counter()
    evaluator = Evaluator(problem, budget, progress=progress)
    problem.begin_run(rng.spawn(1)[0])
    if start is not None:
        try:
            evaluator.start = evaluator.outcome(start)
        except InputError as error:
            raise InputError(f"can't start from this: {error}") from None
        if problem.num_solutions is not None and not problem.is_valid(start):
            warnings.warn(
                f"the start {start} isn't valid, so the search starts from the nearest valid "
                f"one, {evaluator.start.solution}",
                stacklevel=2,
            )
    interrupted = False
    try:
        with contextlib.suppress(SearchOver):
            if evaluator.remaining:
                found(evaluator, rng, **options)
    except KeyboardInterrupt:
        if not (interrupted := bool(evaluator.trace)):
            raise
    except CannotContinue as error:
        if not evaluator.trace:
            raise
        warnings.warn(
            f"the search ended after {evaluator.spent} of {budget} evaluations: {error}",
            stacklevel=2,
        )
    ranked = evaluator.ranked()
    if not ranked:
        raise InputError(f"the agent {name!r} returned without evaluating anything")
    if evaluator.stalled:
        warnings.warn(
            f"{name} was stopped after {evaluator.spent} of {budget} evaluations: "
            f"{MAX_IDLE_PROPOSALS} proposals in a row held nothing new",
            stacklevel=2,
        )
    outcomes = evaluator.outcomes
    best = problem.finish_run(problem.confirm(ranked), outcomes)
    if not best.feasible:
        warnings.warn(problem.explain_infeasible(best), InfeasibleWarning, stacklevel=2)
    result = Result(
        cost=best.cost,
        score=best.score,
        feasible=best.feasible,
        solution=best.solution,
        details=best.details,
        evaluations=evaluator.spent,
        seconds=time.perf_counter() - began,
        trace=tuple(evaluator.trace),
        agent=name,
        seed=seed,
        notes=evaluator.notes,
        _history_rows=problem.history_rows(outcomes),
    )
    if interrupted:
        raise Interrupted(result)
    return result
