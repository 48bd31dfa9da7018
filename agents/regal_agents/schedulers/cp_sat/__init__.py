"""Exact search with the CP-SAT solver of OR-Tools, which is imported only when the agent runs."""

import os
from numbers import Real
from typing import Any

import numpy as np

from regal_env import Agent, Evaluator, InputError
from regal_env.toolkit import require_extra, whole_number

_DEFAULT_SECONDS = 60.0


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    time_limit: float | None = None,
    workers: int | None = None,
) -> None:
    """Solve an exact model with OR-Tools' CP-SAT, giving a lower bound and, given time, a proof.

    The result's `notes` hold the `status`, the best lower `bound`, and whether the plan was proved
    `optimal` or the problem `infeasible`. Memory isn't modelled under overlapped or queued
    transfers, nor runtime under staged ones.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of the solver's seeds.
        time_limit: The seconds allowed for building and solving the model. By default it is the
            run's `max_seconds`, or 60 without that. The result of a run that reaches either limit
            depends on the machine's speed as well as on the seed.
        workers: The number of threads for large neighbourhood search, by default one per core. At
            least 2 and at most 8 are used, and the number affects only the speed.
    """
    if time_limit is None:
        time_limit = evaluator.max_seconds or _DEFAULT_SECONDS
    if isinstance(time_limit, bool) or not (isinstance(time_limit, Real) and time_limit > 0):
        raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}")
    workers = (os.cpu_count() or 1) if workers is None else whole_number("workers", workers)
    require_extra("this agent", "exact", "ortools")
    from regal_agents.schedulers.cp_sat.run import run

    run(evaluator, rng, time_limit, workers)


search.__name__ = "cp-sat"
cp_sat = Agent(search, ["graph"], reads_costs=True, objectives=("runtime", "peak_memory"))
