"""What is done for speed alone changes no result."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from regal_env import (
    Graph,
    GraphProblem,
    InputError,
    Op,
    Plan,
    Tensor,
    generate_graph,
    load_suite,
    solve,
)
from regal_env.graph.sim.simulator import Steps, simulate
from regal_env.graph.suites import synthetic
from tests import cases


@pytest.mark.parametrize("threads", [2, 3, 50])
def test_any_number_of_threads_gives_the_same_search(threads):
    def search(threads):
        problem = GraphProblem(generate_graph(0), memory_limit="auto", threads=threads)
        return solve(problem, "brkga", budget=421, seed=0)

    assert search(threads) == search(1)


def test_a_generated_graphs_arrays_are_those_of_its_ops():
    for seed in range(40):
        graph = generate_graph(seed)
        ours, from_ops = graph.arrays._asdict(), Graph(graph.ops).arrays._asdict()
        assert ours.pop("cost_counts") == from_ops.pop("cost_counts")
        assert data_equivalence(ours, from_ops, exact=True)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, replace, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_an_unread_plan_or_graph_is_copied_whole(clone):
    problem = GraphProblem(cases.diamond())
    plan = clone(problem.evaluate(cases.diamond_plan()).solution)
    assert (type(plan), plan, plan.graph_digest) == (
        Plan,
        cases.diamond_plan(),
        problem.graph.digest,
    )
    graph = clone(generate_graph(1, name="one"))
    assert (graph.name, graph) == ("one", Graph(generate_graph(1).ops))


def test_an_unread_plan_keeps_its_steps_when_their_arrays_are_reused():
    problem = GraphProblem(cases.diamond())
    steps = problem.steps_of(cases.diamond_plan())
    plan = problem.evaluate_steps(steps).solution
    steps.device[:] = 0
    assert plan == cases.diamond_plan()
    with pytest.raises(AttributeError, match="stpes"):
        _ = plan.stpes


def test_a_drawn_graph_is_checked_against_its_digest_when_its_ops_are_read(monkeypatch):
    monkeypatch.setattr(
        synthetic, "generate_graph", lambda seed, name: generate_graph(0, name=name)
    )
    graph = load_suite("synthetic-v1").draw(0)
    assert np.isfinite(GraphProblem(graph).lower_bound)
    with pytest.raises(InputError, match="isn't the graph that was published"):
        _ = graph.ops


def test_a_partial_plan_holds_nothing_for_ops_that_have_not_run():
    first = Op(0, cost=1, output_sizes=(10,))
    second = Op(1, cost=1, output_sizes=(7,))
    tables = GraphProblem(Graph([first, second, Op(2, inputs=(Tensor(0), Tensor(1)))])).tables
    runtime, peaks, simulation = simulate(tables, Steps(np.array([0, 1]), np.array([1, 1])))
    assert (runtime, peaks.tolist()) == (2, [0, 10])
    assert simulation.last_use.tolist() == [[2, 0], [2, 1]]  # 2 is past the end: no such copy.
