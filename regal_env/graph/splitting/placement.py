"""The checks that a plan must pass before it is exported to any other tool."""

import warnings
from collections import defaultdict

from regal_env.core.errors import InputError
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.placement import placement_of_steps
from regal_env.graph.splitting.modules import ModuleTree


def placement_to_export(problem: GraphProblem, plan: Plan) -> list[int]:
    """Validate a plan, and return the device of each op."""
    if not isinstance(problem, GraphProblem) or not isinstance(plan, Plan):
        raise InputError(
            "an export takes a GraphProblem and a Plan, such as a result's solution, not "
            f"{type(problem).__name__} and {type(plan).__name__}"
        )
    if plan.recomputes:
        raise InputError(
            "the plan recomputes ops, which neither split points nor a device map can express. "
            "Solve the problem without recompute"
        )
    placement: list[int] = placement_of_steps(problem.tables, problem.steps_of(plan)).tolist()
    return placement


def warn_if_reordered(problem: GraphProblem, plan: Plan, placement: list[int]) -> None:
    """Warn if a plan fits in memory, but its placement doesn't in the model's own order."""
    if not problem.evaluate(plan).feasible:
        return
    if not problem.evaluate(problem.plan_from_placement(placement)).feasible:
        warnings.warn(
            "the plan meets its memory limit only by reordering ops or transfers. The export has "
            "only the devices, and in the model's own order it exceeds the limit. Solve with the "
            "agent 'placement-search', which keeps that order",
            stacklevel=3,
        )


def check_backward(tree: ModuleTree, placement: list[int], advice: str) -> None:
    """Refuse a plan that differentiates a module on a device that doesn't run it."""
    devices = defaultdict(set)
    for op in tree.forward:
        devices[tree.indivisible(tree.scope[op])].add(placement[op])
    for op in tree.backward:
        path = tree.indivisible(tree.scope[op])
        if path is not None and path in devices and placement[op] not in devices[path]:
            raise InputError(
                f"the plan runs {tree.graph.ops[op].name!r} on device {placement[op]} and the "
                f"forward pass of {path!r} on device {min(devices[path])}, but autograd runs each "
                f"backward op where its forward op ran. {advice}"
            )
