"""The `info` of the graph environments."""

from typing import Any

from regal_env.core.problem import Outcome
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem

NO_ACTION = {"action": -1, "action_replaced": False}
"""What a numeric `info` holds at a reset, in place of a step's entries."""
NO_RESULT = {"cost": 0.0, "score": 0.0, "feasible": False, "runtime": 0.0, "peak_memory": 0}
"""What a numeric `info` holds until the last step, in place of `numeric_result`."""


def plan_info(outcome: Outcome[Plan]) -> dict[str, Any]:
    """An episode's last `info`."""
    return {
        "plan": outcome.solution,
        "cost": outcome.cost,
        "score": outcome.score,
        "feasible": outcome.feasible,
        **outcome.details,
    }


def numeric_result(outcome: Outcome[Plan]) -> dict[str, Any]:
    """The entries of a numeric `info` that describe the finished plan."""
    found = plan_info(outcome)
    return {key: type(placeholder)(found[key]) for key, placeholder in NO_RESULT.items()}


def numeric_problem(problem: GraphProblem, graph_index: int | None) -> dict[str, Any]:
    """The entries of a numeric `info` that are constant during an episode."""
    return {
        "graph_index": -1 if graph_index is None else graph_index,
        "memory_limit": problem.limits.copy(),
        "lower_bound": float(problem.lower_bound),
    }
