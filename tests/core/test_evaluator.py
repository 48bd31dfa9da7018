import numpy as np
import pytest

from regal_env import Evaluator, GraphProblem, SearchOver
from regal_env.core.evaluator import MAX_IDLE_PROPOSALS
from tests import cases


@pytest.fixture
def problem():
    return GraphProblem(cases.chains(6, 4), latency=1.5)


def test_the_trace_has_each_new_best_with_its_evaluation(problem):
    keys = np.random.default_rng(1).random((90, problem.num_keys))
    evaluator = Evaluator(problem, 90)
    scores = [
        *evaluator.evaluate_keys(keys[:3]),
        evaluator.evaluate(problem.decode(keys[3])),
        *evaluator.evaluate_keys(keys[4:]),
    ]
    improvements = [(i + 1, s) for i, s in enumerate(scores) if s < min(scores[:i], default=np.inf)]
    assert len(improvements) > 2
    assert [(point.evaluation, point.score) for point in evaluator.trace] == improvements
    assert evaluator.best.solution == problem.decode(keys[np.argmin(scores)])


def test_the_best_survives_the_agent_reusing_its_array(problem):
    keys = np.random.default_rng(0).random((20, problem.num_keys))
    evaluator = Evaluator(problem, 20)
    best = evaluator.evaluate_keys(keys).min()
    keys[:] = 0
    assert evaluator.best.score == best


def test_a_batch_is_truncated_at_the_budget(problem):
    keys = np.random.default_rng(0).random((50, problem.num_keys))
    scores = problem.evaluate_keys(keys).scores
    keys = keys[np.argsort(-scores)]
    evaluator = Evaluator(problem, 10)
    with pytest.raises(SearchOver):
        evaluator.evaluate_keys(keys)
    assert (evaluator.spent, evaluator.remaining) == (10, 0)
    assert evaluator.best.score == np.sort(scores)[-10] > scores.min()
    with pytest.raises(SearchOver):
        evaluator.evaluate(problem.greedy_plan())


def test_a_repeated_plan_is_charged(problem):
    evaluator = Evaluator(problem, 5)
    for _ in range(3):
        evaluator.evaluate(problem.greedy_plan())
    assert evaluator.spent == 3


def test_an_episode_is_charged_at_its_start_and_only_once(problem):
    evaluator = Evaluator(problem, 1)
    evaluator.begin_episode()
    assert evaluator.remaining == 0
    assert evaluator.end_episode(problem.greedy_plan()) is evaluator.best
    with pytest.raises(RuntimeError):
        evaluator.end_episode(problem.greedy_plan())


@pytest.fixture
def plans(problem):
    """Return four plans, each better than the one before."""
    rows = np.random.default_rng(0).random((20, problem.num_keys))
    by_cost = {problem.evaluate_row(row).cost: problem.decode(row) for row in rows}
    return [by_cost[cost] for cost in sorted(by_cost, reverse=True)[:4]]


def trace_as_plan_indices(evaluator, plans):
    costs = [evaluator.problem.evaluate(plan).cost for plan in plans]
    return [(point.evaluation, costs.index(point.cost)) for point in evaluator.trace]


@pytest.mark.parametrize("abandoned", [0, 2])
def test_each_episode_of_a_batch_has_its_own_evaluation(problem, plans, abandoned):
    evaluator = Evaluator(problem, 10)
    for _ in range(abandoned):
        evaluator.begin_episode()
    for batch in ([0, 1, 0], [0, 3, 2]):
        for _ in batch:
            evaluator.begin_episode()
        for plan in batch:
            evaluator.end_episode(plans[plan])
    assert trace_as_plan_indices(evaluator, plans) == [
        (abandoned + 1, 0),
        (abandoned + 2, 1),
        (abandoned + 5, 3),
    ]
    assert (evaluator.spent, evaluator.unfinished) == (abandoned + 6, abandoned)
    assert evaluator.best.solution == plans[3]


def test_numbered_episodes_are_traced_in_the_order_in_which_they_began(problem, plans):
    evaluator = Evaluator(problem, 4)
    episodes = [evaluator.begin_episode() for _ in range(4)]
    for index, plan in ((2, 3), (3, 2), (1, 0), (0, 1)):
        evaluator.end_episode(plans[plan], episodes[index])
    assert trace_as_plan_indices(evaluator, plans) == [(1, 1), (3, 3)]
    assert evaluator.trace[0].seconds <= evaluator.trace[1].seconds
    assert evaluator.best.solution == plans[3]


def test_an_episode_is_not_traced_before_evaluations_that_it_could_learn_from(problem, plans):
    evaluator = Evaluator(problem, 4)
    episode = evaluator.begin_episode()
    for plan in (1, 0, 0):
        evaluator.evaluate(plans[plan])
    evaluator.end_episode(plans[3], episode)
    assert trace_as_plan_indices(evaluator, plans) == [(2, 1), (4, 3)]


def test_a_repeated_configuration_is_answered_from_memory(quick_kernel):
    evaluator = Evaluator(quick_kernel, 5)
    first = evaluator.evaluate(quick_kernel.reference)
    assert evaluator.evaluate_keys(np.zeros((2, 2))).tolist() == [first, first]
    assert evaluator.evaluate_parameters(quick_kernel.reference) == first
    assert evaluator.spent == 1


def test_an_agent_that_only_repeats_is_stopped(quick_kernel):
    evaluator = Evaluator(quick_kernel, 5)
    for _ in range(MAX_IDLE_PROPOSALS):
        evaluator.evaluate(quick_kernel.reference)
    with pytest.raises(SearchOver):
        evaluator.evaluate(quick_kernel.reference)
    assert evaluator.remaining == 0
