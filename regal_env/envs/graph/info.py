"""The `info` dicts of the graph environments."""

from typing import Any

from regal_env.core.problem import Outcome
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem

NO_ACTION = {"action": -1, "action_replaced": False}
"""The placeholders for a step's entries in the numeric `info` of a reset."""
NO_RESULT = {"cost": 0.0, "score": 0.0, "feasible": False, "runtime": 0.0, "peak_memory": 0}
"""The placeholders for the entries of `result_info` before the last step."""
NO_THROUGHPUT_RESULT = NO_RESULT | {"time_per_sample": 0.0}
"""The same placeholders under the throughput objective."""


def result_info(outcome: Outcome[Plan], numeric: bool) -> dict[str, Any]:
    """Return the `info` entries that describe an episode's finished plan."""
    info: dict[str, Any] = {
        "plan": outcome.solution,
        "cost": outcome.cost,
        "score": outcome.score,
        "feasible": outcome.feasible,
        **outcome.details,
    }
    if not numeric:
        return info
    zeros = NO_THROUGHPUT_RESULT if "time_per_sample" in info else NO_RESULT
    return {key: type(zero)(info[key]) for key, zero in zeros.items()}


def problem_info(problem: GraphProblem, graph_index: int | None) -> dict[str, Any]:
    """Return the entries of a numeric `info` that are constant during an episode."""
    return {
        "graph_index": -1 if graph_index is None else graph_index,
        "memory_limit": problem.limits.copy(),
        "lower_bound": float(problem.lower_bound),
    }
