"""The agent for device maps, against an exhaustive search of small problems."""

from itertools import product

import numpy as np
import pytest

from regal_agents.schedulers.placement_search import placement_search
from regal_env import Graph, GraphProblem, Op, Run, Tensor, WeightGroups, check_agent, solve

LAYERS = 6


def random_chain(rng):
    ops = [Op(0, output_sizes=(10,))]
    for _ in range(LAYERS):
        at, (weight, cost, size) = len(ops), rng.integers(10, 100, 3).tolist()
        ops.append(Op(at, output_sizes=(0,), persistent_memory=10 * weight))
        ops.append(Op(at + 1, "", cost, (Tensor(at - 1), Tensor(at)), output_sizes=(size,)))
    return Graph(ops)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_it_finds_the_best_placement_and_keeps_the_order(seed):
    graph = random_chain(np.random.default_rng(seed))
    limit = sum(op.persistent_memory for op in graph.ops) // 2 + 200
    settings = {"speeds": (1, 2, 1), "memory_limit": limit, "bandwidth": 2, "pins": {0: 0}}
    problem = GraphProblem(graph, groups=WeightGroups(), **settings)
    placements = ([0, *np.repeat(each, 2)] for each in product(range(3), repeat=LAYERS))
    best = min(problem.evaluate(problem.plan_from_placement(each)).score for each in placements)
    result = solve(problem, placement_search, budget=500)
    assert result.score == best
    order = [step.op for step in result.solution.steps if isinstance(step, Run)]
    assert order == sorted(order)


def test_it_passes_the_conformance_checks():
    check_agent(placement_search)
