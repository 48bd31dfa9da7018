"""The greedy plans of a problem, which define its automatic memory limit and its baseline."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from regal_env._jit.arrays import Floats, Ints
from regal_env.graph.builders.greedy import plan_for_memory, plan_for_runtime
from regal_env.graph.graph import Graph
from regal_env.graph.pipeline.model import Pipeline
from regal_env.graph.sim.placement import steps_of_placement
from regal_env.graph.sim.simulator import simulate
from regal_env.graph.sim.steps import Steps
from regal_env.graph.sim.tables import Tables

_LIST_SCHEDULERS: dict[str, Callable[[Tables, Floats], Steps]] = {
    "runtime": plan_for_runtime,
    "peak_memory": lambda tables, path_after: plan_for_memory(tables),
}


class GreedyPlan(NamedTuple):
    """A greedy plan, and each device's peak memory under it."""

    steps: Steps
    peaks: Ints


def limit_planners(pipeline: Pipeline | None) -> Collection[str]:
    """Return the greedy planners that define the automatic memory limit."""
    return ("throughput",) if pipeline else _LIST_SCHEDULERS


def build_greedy_plan(
    planner: str, graph: Graph, tables: Tables, path_after: Floats, pipeline: Pipeline | None
) -> GreedyPlan:
    """Run the planner for `"runtime"`, `"peak_memory"` or `"throughput"`, and simulate its plan."""
    if planner in _LIST_SCHEDULERS:
        steps = _LIST_SCHEDULERS[planner](tables, path_after)
    else:
        placement = (pipeline or Pipeline(graph, tables)).balanced_split()
        steps = steps_of_placement(graph, tables, placement)
    peaks = simulate(tables, steps)[1]
    if pipeline:
        peaks += pipeline.loads(steps).in_flight_bytes
    return GreedyPlan(steps, peaks)
