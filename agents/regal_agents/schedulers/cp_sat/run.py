"""One run of the agent: choose an initial plan, improve it, and report what was proved."""

import math
import time
from operator import attrgetter
from typing import Any, cast

import numpy as np

from regal_agents.schedulers.cp_sat.alternating_search import AlternatingSearch
from regal_agents.schedulers.cp_sat.model import count_terms
from regal_agents.schedulers.cp_sat.scaling import FLOAT_ERROR, binding_limits
from regal_env import Evaluator, GraphProblem, InputError, Outcome, Plan
from regal_env.graph.builders import bounds, max_steps

MAX_TERMS = 300_000
_SCORE = attrgetter("score")


def run(
    evaluator: Evaluator[Plan], rng: np.random.Generator, time_limit: float, workers: int
) -> None:
    """Submit each improved plan to the evaluator, reserving the last evaluation for the best."""
    problem = cast(GraphProblem, evaluator.problem)
    _check_supported(problem)
    start = evaluator.start  # The model can't hold a plan that recomputes.
    given = [start] if start and not start.solution.recomputes else []
    greedy = [problem.evaluate(problem.greedy_plan(name)) for name in ("runtime", "peak_memory")]
    best = min(given + greedy, key=_SCORE)
    _submit(evaluator, best)
    deadline = time.monotonic() + min(time_limit, evaluator.seconds_left)
    search = AlternatingSearch(problem, best, deadline)
    for steps in search.plans(rng, workers):
        best = min(best, problem.evaluate_steps(steps), key=_SCORE)
        _submit(evaluator, best)
    _submit(evaluator, best, is_final=True)
    evaluator.notes.update(_notes(problem, search, evaluator.ranked()[0]))


def _check_supported(problem: GraphProblem) -> None:
    if problem.tables.staged and problem.objective == "runtime":
        raise InputError(
            "cp-sat doesn't model the time of staged transfers, so it can't minimise runtime. Use "
            "another kind of transfers, or the agent list-search"
        )
    if problem.tables.overlapped:
        kind = problem.hardware.transfers
        refusal = f"cp-sat doesn't model memory under {kind} transfers, so it can't"
        if problem.objective == "peak_memory":
            raise InputError(
                f"{refusal} minimise it. Use blocking transfers, or the agent list-search"
            )
        if any(binding_limits(problem)):
            raise InputError(
                f"{refusal} enforce a memory limit under {bounds.worst_memory(problem.tables)} "
                "bytes, the size of all buffers together. Remove the limit, or use blocking "
                "transfers or the agent list-search"
            )
    if (terms := count_terms(problem.tables)) > MAX_TERMS:
        raise InputError(
            f"this problem is too large for cp-sat: {len(problem.graph.ops):,} ops on "
            f"{problem.hardware.devices} devices make a model of {terms:,} terms, and the limit is "
            f"{MAX_TERMS:,}. Use fewer devices, or another agent"
        )


def _submit(evaluator: Evaluator[Plan], outcome: Outcome[Plan], *, is_final: bool = False) -> None:
    improves = evaluator.best is None or outcome.score < evaluator.best.score
    if improves and evaluator.remaining > (0 if is_final else 1):
        evaluator.evaluate(outcome.solution)


def _notes(problem: GraphProblem, search: AlternatingSearch, best: Outcome[Plan]) -> dict[str, Any]:
    """Report what was proved about the problem itself. Rounding can weaken the model's proofs."""
    bound: float
    if problem.objective == "runtime":
        bound, peak_bound = float(search.bound), problem.memory_bound
        # The simulator's rounding error grows with the number of steps.
        error = FLOAT_ERROR * max_steps(problem.tables)
        meets_bound = math.isclose(best.cost, bound, rel_tol=error)
    else:
        bound = peak_bound = int(search.bound)
        meets_bound = best.cost == bound
    optimal = best.feasible and meets_bound
    infeasible = search.status == "INFEASIBLE" or all(
        limit is not None and peak_bound > limit for limit in problem.hardware.limits
    )
    if optimal or infeasible:
        status = "OPTIMAL" if optimal else "INFEASIBLE"
    else:
        status = "FEASIBLE" if best.feasible and search.status != "UNKNOWN" else "UNKNOWN"
    return {
        "status": status,
        "bound": max(best.cost, problem.lower_bound) if optimal else bound,
        "optimal": optimal,
        "infeasible": infeasible,
    }
