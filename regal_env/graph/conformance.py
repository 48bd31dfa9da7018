"""The conformance checks for agents that solve graph problems."""

from typing import Any

from regal_env.core.family import AgentUnderTest
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.plan import Plan, Run
from regal_env.graph.problem import GraphProblem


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
        agent.solve(example_problem(objective))
    agent.solve(example_problem(first, memory_limit="auto"))
    agent.solve(example_problem(first, devices=1))
    agent.solve(example_problem(first, speeds=(1, 2, 1), transfers="overlapped", bandwidth=4))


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
    for objective in agent.objectives:
        for hardware in ({"devices": 1}, {"latency": 1}, {"transfers": "overlapped"}):
            settings: dict[str, Any] = {"objective": objective, "memory_limit": 50, **hardware}
            agent.solve(GraphProblem(graph, recompute=True, **settings))
    problem = GraphProblem(
        graph, objective=agent.objectives[0], devices=1, memory_limit=50, recompute=True
    )
    agent.solve(problem, 3, start=Plan(tuple(Run(op, 0) for op in (0, 1, 0, 2))))


FEATURE_CHECKS = {"recompute": (_handles_recomputation,)}
CHECKS = (
    _handles_each_objective_and_hardware,
    _obeys_pins_and_groups,
    _survives_a_limit_that_nothing_meets,
    _handles_a_graph_of_one_op,
)
