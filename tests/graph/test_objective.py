"""A third objective, defined outside the library, works without any change to it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, InputError, Op, solve
from regal_env.graph.builders import RUNTIME, Objective, bounds
from tests import cases, oracle

TOTAL_MEMORY = Objective(
    "total_memory",
    cost=lambda metrics: np.sum(metrics.device_peaks, axis=-1),
    lower_bound=lambda context: context.memory_bound,
    ceiling=lambda context: context.hardware.devices * bounds.worst_memory(context.tables),
    needs_time=False,
    greedy_planner="peak_memory",
)


def test_brkga_optimises_a_custom_objective():
    """The total is lowest with all ops on one device, whereas both built-ins split them."""
    graph = Graph(Op(op, cost=1, temporary_memory=10, persistent_memory=1) for op in range(6))
    problem = GraphProblem(graph, objective=TOTAL_MEMORY)
    result = solve(problem, "brkga", budget=500)
    assert (problem.objective, result.cost) == ("total_memory", 10 + 6)
    assert result.score == (10 + 6) / (10 + 1)
    assert len(set(result.solution.device_map().values())) == 1


@pytest.mark.parametrize("transfers", ["blocking", "overlapped"])
def test_a_custom_objective_ranks_feasible_plans_first_in_batches_and_singly(transfers):
    graph, links = cases.chains(), {"latency": 3, "transfers": transfers}
    problem = GraphProblem(graph, objective=TOTAL_MEMORY, memory_limit=40, **links)
    keys = np.random.default_rng(0).random((100, problem.num_keys))
    batch = problem.evaluate_keys(keys)
    for row, score, cost in zip(keys, batch.scores, batch.costs, strict=True):
        outcome = problem.evaluate_row(row)
        peaks = oracle.cost_by_device(graph, oracle.steps_of(outcome.solution), **links)[1]
        assert (outcome.score, outcome.cost) == (score, cost) == (score, sum(peaks.values()))
        assert type(outcome.cost) is int
    assert batch.scores[batch.feasible].max() < batch.scores[~batch.feasible].min()


@pytest.mark.parametrize("agent", ["cp-sat", "list-search"])
def test_an_agent_that_reads_costs_refuses_a_custom_objective(agent):
    with pytest.raises(InputError, match="doesn't support the objective 'total_memory'"):
        solve(GraphProblem(cases.diamond(), objective=TOTAL_MEMORY), agent, budget=1)


def test_a_custom_objective_may_not_take_a_built_in_name():
    with pytest.raises(InputError, match="built-in objective"):
        GraphProblem(cases.diamond(), objective=replace(TOTAL_MEMORY, name="runtime"))
    unpickled = pickle.loads(pickle.dumps(RUNTIME))
    assert GraphProblem(cases.diamond(), objective=unpickled).lower_bound == 10 + 30 + 5
