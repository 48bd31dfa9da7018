"""Searching from a given plan."""

import pytest

from regal_env import GraphProblem, InputError, solve
from tests import cases


def test_brkga_breeds_from_its_start(graphs, monkeypatch):
    problem, batches = GraphProblem(graphs[0]), []
    start, evaluate = solve(problem, "heft", budget=1).solution, problem.evaluate_keys
    monkeypatch.setattr(
        problem, "evaluate_keys", lambda keys: batches.append(keys) or evaluate(keys)
    )
    solve(problem, "brkga", budget=200, start=start)
    assert start in [problem.decode(row) for row in batches[0][:3]]


@pytest.mark.parametrize("agent", ["annealing", "list-search"])
def test_a_search_improves_on_its_start(graphs, agent):
    problem = GraphProblem(graphs[1], objective="peak_memory")
    start = solve(problem, agent, budget=2000)
    result = solve(problem, agent, budget=1000, seed=1, start=start.solution)
    assert (result.trace[0].evaluation, result.trace[0].cost) == (1, start.cost)
    assert result.cost < start.cost


@pytest.mark.parametrize("agent", ["random", "heft", "optuna"])
@pytest.mark.parametrize("budget", [1, 3])
def test_no_agent_returns_worse_than_its_start(agent, budget):
    result = solve(GraphProblem(cases.diamond()), agent, budget=budget, start=cases.diamond_plan())
    assert (result.solution, result.evaluations) == (cases.diamond_plan(), budget)


def test_a_start_that_breaks_a_pin_is_refused():
    with pytest.raises(InputError, match=r"can't start.*op 3 \('right'\).*pinned to 0"):
        solve(GraphProblem(cases.diamond(), pins={3: 0}), budget=9, start=cases.diamond_plan())
