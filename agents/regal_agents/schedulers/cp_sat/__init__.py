"""Exact search with OR-Tools' CP-SAT, which is loaded only when the agent runs."""

import os
from typing import Any

import numpy as np

from regal_env import Agent, Evaluator, InputError
from regal_env.toolkit import require_extra, whole_number


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    time_limit: float = 60.0,
    workers: int | None = None,
) -> None:
    """OR-Tools' CP-SAT on an exact model: a plan, a bound, and a proof where time allows.

    Args:
        time_limit: seconds for building the model and solving it. A run that this cuts short
            depends on the machine's speed as well as on the seed.
        workers: threads for improving a plan; by default one a core. It takes at least 2 and at
            most 8, and they change only its speed.
    """
    if isinstance(time_limit, bool) or not time_limit > 0:
        raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}")
    workers = (os.cpu_count() or 1) if workers is None else whole_number("workers", workers)
    require_extra("this agent", "exact", "ortools")
    from regal_agents.schedulers.cp_sat.run import run

    run(evaluator, rng, time_limit, workers)


search.__name__ = "cp-sat"
cp_sat = Agent(search, ["graph"], reads_costs=True)
