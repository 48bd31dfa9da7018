"""Tests of the audit that counts an agent's evaluations outside its budget."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from regal_env import Agent, GraphProblem, ReplayProblem, load_results, make_env, run_study, solve
from regal_env.benchmark.execution.audit import audited
from regal_env.benchmark.report import Report
from regal_env.core.evaluator import Evaluator
from tests import cases
from tests.benchmark.conftest import TIMES

AGENTS = "tests.benchmark.agents"


def uncharged(problem, extra, **settings):
    """Return the count for an agent that calls `extra(problem, keys)` between evaluations."""

    def search(evaluator, rng):
        keys = problem.sample_keys(rng, 3)
        evaluator.evaluate_keys(keys[:1])
        extra(problem, keys)
        evaluator.evaluate(evaluator.best.solution)
        evaluator.evaluate_keys(problem.sample_keys(rng, 1 + evaluator.budget))

    result = solve(problem, audited(Agent(search)), **{"budget": 6} | settings)
    return result.notes["uncharged_evaluations"]


def in_threads(problem, keys):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(problem.evaluate_row, keys))


ON_ANY_PROBLEM = [
    (lambda p, keys: p.is_valid(p.decode(keys[0])), 0),
    (lambda p, keys: p.evaluate(solution=p.decode(keys[0])), 1),
    (lambda p, keys: p.evaluate_row(keys[0]), 1),
    (lambda p, keys: p.evaluate_keys(keys), 3),
    (lambda p, keys: copy.copy(p).evaluate_keys(keys), 3),
    (in_threads, 3),
]
ON_A_GRAPH = [
    (lambda p, keys: p.evaluate_steps(p.steps_of_keys(keys[0])), 1),
    (lambda p, keys: p.peak(p.decode(keys[0])), 1),
    (lambda p, keys: pickle.loads(pickle.dumps(GraphProblem(p.graph))).evaluate_keys(keys), 3),
    (lambda p, keys: solve(GraphProblem(cases.chains()), "random", budget=4), 0),
    (lambda p, keys: p.greedy_plan(), 0),
]
ON_A_REPLAY = [
    (lambda p, keys: (p.look_up(0), p.evaluate_number(1)), 2),
    (lambda p, keys: ReplayProblem(TIMES).evaluate_keys(keys), 3),
    (lambda p, keys: p.evaluate_reference(), 0),
]


@pytest.mark.parametrize(("extra", "count"), ON_ANY_PROBLEM + ON_A_GRAPH)
def test_each_way_to_evaluate_a_plan_is_counted_once(extra, count):
    problem = GraphProblem(cases.diamond())
    assert uncharged(problem, extra, start=problem.greedy_plan()) == count


@pytest.mark.parametrize(("extra", "count"), ON_ANY_PROBLEM + ON_A_REPLAY)
def test_each_way_to_look_up_a_time_is_counted_once(extra, count):
    assert uncharged(ReplayProblem(TIMES), extra) == count


def test_computing_a_pipelines_loads_is_counted_once():
    problem, other = (
        GraphProblem(g, objective="throughput") for g in (cases.diamond(), cases.chains())
    )
    assert uncharged(problem, lambda p, keys: p.pipeline.loads(p.steps_of_keys(keys[0]))) == 1
    assert uncharged(problem, lambda p, keys: p.evaluate_row(keys[0])) == 1
    assert uncharged(problem, lambda *_: solve(other, "random", budget=2)) == 0
    assert uncharged(problem, lambda p, keys: p.greedy_order) == 0


@pytest.mark.slow
def test_live_measurements_are_counted_and_the_reference_is_free(quick_kernel):
    def extra(problem, keys):
        problem.evaluate_reference()
        problem.measure(problem.reference)
        problem.check(problem.reference)

    assert uncharged(quick_kernel, extra, budget=2) == 2


def test_a_second_evaluator_is_counted_and_an_abandoned_episode_pays_for_nothing():
    def search(evaluator, rng):
        env = make_env(evaluator)
        env.reset(seed=0)
        env.step(0)
        plan = evaluator.problem.greedy_plan()
        evaluator.evaluate(Evaluator(evaluator.problem, 1).outcome(plan).solution)

    result = solve(GraphProblem(cases.diamond()), audited(Agent(search)), budget=5)
    assert (result.evaluations, result.notes["uncharged_evaluations"]) == (2, 1)


def test_the_problems_class_is_restored_even_if_the_agent_raises():
    before = dict(vars(ReplayProblem))
    with pytest.raises(ZeroDivisionError):
        uncharged(ReplayProblem(TIMES), lambda *_: 1 / 0)
    assert dict(vars(ReplayProblem)) == before


def test_a_study_stores_the_count_and_marks_the_agent(write_study):
    agents = ["random", {"name": f"{AGENTS}:bypasses_evaluator", "label": "Ours"}]
    run_study(write_study(agent=agents, seed=[0, 1]), "runs.db", workers=1)
    results = load_results("runs.db")
    assert results["uncharged_evaluations"].tolist() == [0, 0, 7, 7]
    assert results["notes"].tolist() == [{}] * 4
    text = Report("runs.db").markdown()
    assert ("| Ours § |" in text, "| random |" in text) == (True, True)
    assert "§ Ours made 14 evaluations outside its budget, in 2 of 2 runs" in text


def test_runs_stored_by_an_earlier_release_have_no_count():
    assert load_results(cases.SAMPLES / "runs-v1.db")["uncharged_evaluations"].isna().all()
