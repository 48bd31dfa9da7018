"""Computing an instance's tight bound, and the result of its family's baseline agent."""

import warnings
from typing import Any

from regal_env.benchmark.config.problems import Instance
from regal_env.benchmark.store.runs import Baseline
from regal_env.core.clock import RunClock
from regal_env.core.family import Family
from regal_env.core.solve import solve

_BUDGET = 10_000
"""More evaluations than a heuristic needs. It only ends an agent that would never stop."""

_warmed_up: set[str] = set()


def compute_baseline(family: Family, instance: Instance) -> Baseline:
    """Compute what every run on an instance is compared with.

    An error is returned as the `message`, because it must fail neither a run nor a report.
    """
    found: dict[str, Any] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            found["tight_bound"] = family.tight_bound(instance.problem)
            assert family.baseline_agent
            if family.name not in _warmed_up:  # The first run's time would include imports.
                _warmed_up.add(family.name)
                solve(instance.problem, family.baseline_agent, budget=_BUDGET)
            clock = RunClock()
            with clock.excluding_compilation():
                result = solve(instance.problem, family.baseline_agent, budget=_BUDGET)
    except Exception as error:
        return Baseline(instance.digest, **found, message=str(error) or type(error).__name__)
    return Baseline(
        instance.digest,
        **found,
        cost=float(result.cost),
        feasible=bool(result.feasible),
        evaluations=result.evaluations,
        seconds=clock.seconds,
    )
