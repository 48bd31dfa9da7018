import numpy as np

from regal_env import Graph, GraphProblem, Op, Plan, Run, Send, Tensor, load_graph
from tests import cases, oracle


def test_the_runtime_planner_follows_the_critical_path():
    expected = [Run(1, 0), Run(2, 0), Run(3, 0), Run(4, 0)]  # Sending after 2 would gain nothing.
    assert GraphProblem(cases.diamond()).greedy_plan() == Plan(expected)
    problem = GraphProblem(cases.chains())
    assert problem.evaluate(problem.greedy_plan()).cost == 60


def test_the_memory_planner_ends_one_chain_before_it_starts_the_next():
    problem = GraphProblem(cases.chains(), devices=1)
    assert problem.greedy_plan("peak_memory") == Plan(Run(op, 0) for op in range(12))


def test_the_memory_planner_sends_a_small_tensor_to_the_emptier_device():
    graph = Graph(
        [
            Op(0, output_sizes=(100, 1), is_final=True),
            Op(1, inputs=(Tensor(0, 1),), output_sizes=(50,)),
        ]
    )
    expected = Plan([Run(0, 0), Send((0, 1), 1), Run(1, 1)])
    assert GraphProblem(graph).greedy_plan("peak_memory") == expected


def test_auto_is_the_smaller_peak_of_the_two_greedy_plans():
    rng = np.random.default_rng(0)
    for _ in range(100):
        graph = cases.random_graph(rng)
        problem = GraphProblem(graph, devices=rng.integers(1, 4), memory_limit="auto")
        plans = [problem.greedy_plan(aim) for aim in ("runtime", "peak_memory")]
        assert all(map(problem.is_valid, plans))
        peaks = [oracle.cost(graph, oracle.steps_of(plan))[1] for plan in plans]
        assert problem.memory_limit == max(1, min(peaks))


def test_the_planners_are_frozen():
    """These figures pin released behaviour. A change to them needs new environment versions."""
    problem = GraphProblem(load_graph(cases.SAMPLES / "synthetic.pb.gz"))
    plans = [oracle.steps_of(problem.greedy_plan(aim)) for aim in ("runtime", "peak_memory")]
    assert [oracle.cost(problem.graph, steps) for steps in plans] == [(5454.0, 1090), (6891.0, 758)]
