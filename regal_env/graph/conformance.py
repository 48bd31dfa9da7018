"""The conformance checks for agents that solve graph problems."""

import warnings
from typing import Any

from regal_env.core.errors import InputError, MissingExtraError
from regal_env.core.family import AgentUnderTest
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.objective import OBJECTIVES
from regal_env.graph.plan import Plan, Run
from regal_env.graph.problem import GraphProblem

_RING = [[0, 4, 0, 1], [4, 0, 8, 0], [0, 8, 0, 4], [1, 0, 4, 0]]
_TOPOLOGIES: dict[str, dict[str, Any]] = {
    "a matrix of links": {"bandwidth": _RING, "latency": 1},
    "queued transfers between hosts": {
        "hosts": "2x2",
        "bandwidth": 8,
        "network_bandwidth": 1,
        "transfers": "queued",
    },
    "staged transfers": {"devices": 3, "cpus": 1, "bandwidth": 4, "transfers": "staged"},
}


def example_problem(objective: str, **settings: Any) -> GraphProblem:
    """Create a problem with branches that join, a weight, a control edge and a zero-cost op."""
    ops = (
        Op(7, "weight", 0, output_sizes=(0,), persistent_memory=30),
        Op(1, "split", 10, output_sizes=(40, 15)),
        Op(2, "left", 31, (Tensor(1), Tensor(7)), output_sizes=(20,), temporary_memory=9),
        Op(3, "right", 24, (Tensor(1, 1),), output_sizes=(35,)),
        Op(4, "aside", 17, control_inputs=(1,), output_sizes=(25,)),
        Op(5, "join", 5, (Tensor(2), Tensor(3), Tensor(4)), output_sizes=(8,), is_final=True),
    )
    return GraphProblem(Graph(ops), objective=objective, **settings)


def _handles_each_objective_and_hardware(agent: AgentUnderTest) -> None:
    first, *others = agent.objectives
    for objective in others:
        if objective != "throughput":
            agent.solve(example_problem(objective))
    agent.solve(example_problem(first, memory_limit="auto"))
    agent.solve(example_problem(first, devices=1))
    agent.solve(example_problem(first, speeds=(1, 2, 1), transfers="overlapped", bandwidth=4))


def _handles_or_refuses_topologies(agent: AgentUnderTest) -> None:
    for subject, hardware in _TOPOLOGIES.items():
        _solve_or_refuse(agent, example_problem(agent.objectives[0], **hardware), subject)


def _handles_or_refuses_pipelines(agent: AgentUnderTest) -> None:
    if "throughput" not in agent.objectives:
        return
    stages: dict[str, Any] = {"contiguous": True, "devices": 3, "pins": {"left": 1}, "bandwidth": 4}
    for subject, settings in (("throughput", {}), ("contiguous splits", stages)):
        _solve_or_refuse(agent, example_problem("throughput", **settings), subject)


def _solve_or_refuse(agent: AgentUnderTest, problem: GraphProblem, subject: str) -> None:
    """Run the agent on a problem that it may refuse, with an `InputError` that has a message.

    Any other error fails an agent that opted into throughput. Otherwise it gives only a warning,
    because the agent may be older than this kind of problem, and remains fit for the others.
    """
    try:
        agent.solve(problem)
    except MissingExtraError:
        raise
    except Exception as error:
        if isinstance(error, InputError) and str(error):
            return
        if "throughput" in agent.objectives and set(agent.objectives) != set(OBJECTIVES):
            raise
        warnings.warn(
            f"the agent can't be used with {subject}: it raised {type(error).__name__}: {error}. "
            "It should solve such a problem, or refuse it with an InputError",
            stacklevel=2,
        )


def _obeys_pins_and_groups(agent: AgentUnderTest) -> None:
    problem = example_problem(agent.objectives[0], pins={"left": 1}, groups=[["split", "right"]])
    problem.steps_of(agent.solve(problem).solution)


def _survives_a_limit_that_nothing_meets(agent: AgentUnderTest) -> None:
    agent.solve(example_problem(agent.objectives[0], memory_limit=1))


def _handles_a_graph_of_one_op(agent: AgentUnderTest) -> None:
    agent.solve(GraphProblem(Graph((Op(0, "alone", 3),)), objective=agent.objectives[0]))


def _handles_recomputation(agent: AgentUnderTest) -> None:
    # The outputs of the first op don't fit beside the second's scratch memory, and are read later.
    graph = Graph(
        (
            Op(0, "early", 2, output_sizes=(40, 5)),
            Op(1, "middle", 9, (Tensor(0, 1),), output_sizes=(5,), temporary_memory=40),
            Op(2, "late", 3, (Tensor(0), Tensor(1)), output_sizes=(5,), is_final=True),
        )
    )
    objectives = [each for each in agent.objectives if each != "throughput"]  # It has no repeats.
    if not objectives:
        return
    for objective in objectives:
        for hardware in ({"devices": 1}, {"latency": 1}, {"transfers": "overlapped"}):
            settings: dict[str, Any] = {"objective": objective, "memory_limit": 50, **hardware}
            agent.solve(GraphProblem(graph, recompute=True, **settings))
    for subject, hardware in _TOPOLOGIES.items():
        settings = {"objective": objectives[0], "memory_limit": 50, **hardware}
        _solve_or_refuse(agent, GraphProblem(graph, recompute=True, **settings), subject)
    problem = GraphProblem(
        graph, objective=objectives[0], devices=1, memory_limit=50, recompute=True
    )
    agent.solve(problem, 3, start=Plan(tuple(Run(op, 0) for op in (0, 1, 0, 2))))


FEATURE_CHECKS = {"recompute": (_handles_recomputation,)}
CHECKS = (
    _handles_each_objective_and_hardware,
    _handles_or_refuses_topologies,
    _handles_or_refuses_pipelines,
    _obeys_pins_and_groups,
    _survives_a_limit_that_nothing_meets,
    _handles_a_graph_of_one_op,
)
