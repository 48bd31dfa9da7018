"""Tests of `one-pass`. They are slow because it compiles the list scheduler for each hardware."""

import warnings

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, Op, Tensor, load_task, solve
from regal_env.graph.tasks import TASKS
from tests import cases

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::regal_env.InfeasibleWarning", "ignore::regal_env.WeightTransferWarning"
    ),
]


def assert_no_heuristic_is_better(problem):
    result = solve(problem, "one-pass", budget=100)
    assert result.evaluations < 100
    agents = ["one-device", "heft", "memory-greedy"]
    agents += ["greedy-eviction", "sqrt-checkpointing"] * problem.recompute
    with warnings.catch_warnings(action="ignore"):
        scores = [solve(problem, agent, budget=10).score for agent in agents]
    scores += [problem.evaluate(problem.greedy_plan(each)).score for each in (None, "peak_memory")]
    assert result.score <= min(scores)
    return result


@pytest.mark.parametrize("objective", ["runtime", "peak_memory"])
def test_it_is_as_good_as_each_heuristic_on_random_problems(objective):
    rng = np.random.default_rng(0)
    for _ in range(60):
        graph, devices = cases.random_graph(rng), int(rng.integers(1, 5))
        hardware = cases.random_topology(rng, devices, str(rng.choice(["blocking", "queued"])))
        limit = "auto" if rng.random() < 0.5 else None
        ties = cases.random_ties(rng, graph, devices)
        assert_no_heuristic_is_better(
            GraphProblem(graph, objective=objective, memory_limit=limit, **hardware, **ties)
        )


@pytest.mark.parametrize("name", TASKS)
def test_it_meets_the_limits_of_a_tasks_instances(name):
    task = load_task(name)
    for index, entry in enumerate(task.suite("validation").entries):
        if entry["ops"] < 300:
            assert assert_no_heuristic_is_better(task.problem(index, "validation")).feasible


def test_it_splits_a_chain_where_the_fewest_bytes_cross():
    # Each device holds at most 11 of the 20 weights, and only the 11th op's output is small.
    weights = [Op(100 + at, output_sizes=(0,), persistent_memory=10_000) for at in range(20)]
    layers = [
        Op(at, "", 1, (Tensor(100 + at), Tensor(at - 1))[: 1 + (at > 0)], output_sizes=(size,))
        for at, size in enumerate([100] * 10 + [1] + [100] * 9)
    ]
    problem = GraphProblem(Graph(weights + layers), bandwidth=1, memory_limit=115_000)
    result = solve(problem, "one-pass", budget=100)
    assert (result.feasible, result.cost) == (True, 20 + 1)
    assert result.notes["heuristic"] == "layer-split"


def test_its_notes_name_the_winner_even_if_the_budget_ends_first():
    problem = GraphProblem(cases.training_chain(8), devices=1, memory_limit="60%", recompute=True)
    result = solve(problem, "one-pass", budget=1)
    assert (result.feasible, result.notes["heuristic"]) == (True, "greedy-eviction")
    chains = solve(GraphProblem(cases.chains()), "one-pass", budget=1)
    assert (chains.cost, chains.notes["heuristic"]) == (60, "list-scheduling")


def test_the_seed_has_no_effect():
    problem = load_task("cluster").problem("dcn-0-train", "validation")
    first, second = (solve(problem, "one-pass", budget=100, seed=seed) for seed in (0, 1))
    assert first.trace == second.trace


def test_it_balances_a_pipeline():
    chain = Graph(
        Op(at, "", 10, (Tensor(at - 1),) * (at > 0), output_sizes=(1,)) for at in range(8)
    )
    problem = GraphProblem(chain, devices=4, objective="throughput", contiguous=True)
    assert solve(problem, "one-pass", budget=100).cost == 20
