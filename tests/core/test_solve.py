import numpy as np
import pytest

import regal_env
from regal_env import GraphProblem, InfeasibleWarning, InputError, solve
from tests import cases


def batches(evaluator, rng, *, batch: int = 100):
    evaluator.notes["batch"] = batch
    while evaluator.remaining:
        count = min(batch, evaluator.remaining)
        evaluator.evaluate_keys(rng.random((count, evaluator.problem.num_keys)))
    return "a score that nobody reads"


@pytest.fixture
def problem():
    return GraphProblem(cases.diamond())


def test_an_agent_is_a_callable_a_path_or_a_registered_name(problem):
    regal_env.register_agent("batches", batches)
    for agent in (batches, f"{__name__}:batches", "batches"):
        result = solve(problem, agent, budget=200, batch=7)
        assert (result.cost, result.evaluations, result.notes) == (45, 200, {"batch": 7})
        assert problem.evaluate(result.solution).cost == result.trace[-1].cost == 45


def test_the_decorator_registers_an_agent_for_its_families(problem):
    @regal_env.register_agent("kernels-only", families=["kernel"])
    def agent(evaluator, rng):
        raise AssertionError

    with pytest.raises(InputError, match="doesn't support graph problems"):
        solve(problem, "kernels-only", budget=1)


def test_an_agent_is_refused_for_an_objective_that_it_does_not_declare(problem):
    regal_env.register_agent("memory-only", batches, objectives="peak_memory")
    with pytest.raises(InputError, match="objective 'runtime', only peak_memory"):
        solve(problem, "memory-only", budget=1)
    memory = GraphProblem(cases.diamond(), objective="peak_memory")
    assert solve(memory, "memory-only", budget=1).evaluations == 1


def test_a_baseline_cannot_be_shadowed():
    with pytest.raises(InputError, match="already installed"):
        regal_env.register_agent("brkga", batches)


def test_an_agent_that_ignores_the_budget_is_stopped_at_it(problem):
    def greedy(evaluator, rng):
        while True:
            evaluator.evaluate_keys(rng.random((7, problem.num_keys)))

    done = []
    assert solve(problem, greedy, budget=20, progress=done.append).evaluations == 20
    assert done == [7, 14, 20]


def test_an_agent_that_spends_nothing_is_stopped(problem):
    def idle(evaluator, rng):
        evaluator.evaluate(cases.diamond_plan())
        while evaluator.remaining:
            evaluator.evaluate_keys(np.empty((0, problem.num_keys)))

    with pytest.warns(UserWarning, match="stopped after 1 of 9"):
        solve(problem, idle, budget=9)


def test_the_infeasibility_warning_gives_the_smallest_peak():
    problem = GraphProblem(cases.diamond(), memory_limit=100)
    with pytest.warns(InfeasibleWarning, match="smallest peak memory reached is 140 bytes"):
        result = solve(problem, budget=500)
    assert (result.feasible, result.details["peak_memory"]) == (False, 140)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"agent": "brgka"}, "Did you mean 'brkga'"),
        ({"agent": "no_such_module:f"}, "No module named"),
        ({"agent": "math:pi"}, "isn't callable"),
        ({"agent": "math:sqrt"}, r"\(evaluator, rng"),
        ({"agent": lambda evaluator, rng: None}, "without evaluating anything"),
        ({"agent": batches, "btach": 3}, "Did you mean 'batch'"),
        ({"agent": batches, "batch": "many"}, "batch must be a whole number"),
        ({"problem": cases.diamond()}, r"GraphProblem\(graph\), not a Graph"),
        ({"budget": 0}, "budget"),
        ({"seed": -1}, "seed"),
        ({"elite_share": 0.95}, "no room for children"),
    ],
)
def test_a_wrong_argument_gives_an_error_that_names_it(problem, arguments, cause):
    with pytest.raises(InputError, match=cause):
        solve(**{"problem": problem, "budget": 500} | arguments)


def test_ctrl_c_is_raised_with_the_best_result_so_far():
    problem = GraphProblem(cases.chains())
    with pytest.raises(KeyboardInterrupt) as stop:
        solve(problem, cases.interrupted, budget=100)
    assert stop.value.result.trace == solve(problem, "random", budget=3).trace
    with pytest.raises(KeyboardInterrupt) as stop:
        solve(problem, cases.interrupted, budget=100, after=0)
    assert stop.type is KeyboardInterrupt
