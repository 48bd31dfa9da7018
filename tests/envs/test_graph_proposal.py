import pickle

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from regal_env import (
    Evaluator,
    GraphProblem,
    InputError,
    SearchOver,
    generate_graph,
    make_env,
    solve,
)
from regal_env.graph.decoding.brkga import BrkgaConfig, evolve
from regal_env.graph.decoding.proposal import KeySampler, proposal_indices
from tests import cases

ID = "regal/GraphProposal-v0"
SETTINGS = [{"memory_limit": None}, {"objective": "peak_memory", "memory_limit": None}, {}]


def uniform(env):
    return np.resize([(env.levels - 1) // 2, (env.levels - 2) // 3], env.action_space.shape)


@pytest.mark.parametrize(("m", "v", "k"), [(0, 0, 47), (30, 5, 47), (5, 3, 11), (1, 0, 2)])
def test_keys_follow_the_beta_distribution_of_their_levels(m, v, k):
    tables = GraphProblem(cases.diamond()).tables
    keys = KeySampler(tables, np.tile([m, v], 16), k)(np.random.default_rng(0), 2000).ravel()
    mean = (m + 1) / (k + 1)
    variance = mean * (1 - mean) * (v + 1) / (k + 1)
    size = mean * (1 - mean) / variance - 1
    assert (keys.mean(), keys.var()) == pytest.approx((mean, variance), rel=0.15)
    assert stats.kstest(keys, stats.beta(mean * size, (1 - mean) * size).cdf).statistic < 0.01


def test_each_key_belongs_to_its_op():
    problem = GraphProblem(generate_graph(1), devices=3)
    ops, owners = len(problem.graph.ops), proposal_indices(problem.tables)
    op, key = np.divmod(owners, 5)
    assert len(owners) == problem.num_keys
    assert key[: 3 * ops].tolist() == [0, 1, 2] * ops
    assert op[: 3 * ops : 3].tolist() == [*range(ops)]
    assert set(key[3 * ops : 4 * ops]) == {3}
    assert set(key[4 * ops :]) == {4}
    assert (op[4 * ops :: 3] == problem.tables.producer).all()


@pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
@pytest.mark.parametrize("settings", SETTINGS)
def test_the_reward_is_minus_the_score_divided_by_the_brkga_agents(settings):
    env = gym.make(ID, budget=730, **settings)
    for graph in (3, 4, 3, generate_graph(5), generate_graph(6)):
        env.reset(seed=0, options={"graph": graph})
        _, reward, terminated, _, info = env.step(uniform(env))
        baseline = solve(env.problem, "brkga", budget=730, seed=0).score
        assert terminated
        assert info["evaluations"] == 730
        assert env.problem.evaluate(info["plan"]).score == info["score"]
        assert reward == -info["score"] / baseline


def test_the_unguided_run_is_charged_and_the_rest_of_the_budget_goes_to_guided_brkga():
    problem = GraphProblem(generate_graph(2))
    evaluator = Evaluator(problem, 1000)
    env = make_env(evaluator, ID)
    env.action_space.seed(0)
    elite_features = env.reset(seed=0)[0]["op_survey"]
    assert evaluator.spent == 40
    assert elite_features[:, :2].sum(axis=1) == pytest.approx(1)
    assert (
        elite_features[problem.tables.producer[problem.tables.inputs], 2]
        < elite_features[problem.tables.readers, 2]
    ).all()
    action, rng = env.action_space.sample(), pickle.loads(pickle.dumps(env.np_random))
    env.step(action)
    control = Evaluator(problem, 960)
    evolve(control, rng, BrkgaConfig(), KeySampler(problem.tables, action, env.levels), 960)
    assert (evaluator.spent, evaluator.best.score) == (1000, control.best.score)
    env.reset()
    with pytest.raises(SearchOver):
        env.step(action)


def test_a_proposal_steers_the_search_and_its_padding_does_not():
    env = gym.make(ID, graphs=cases.chains(), memory_limit=None, budget=20)
    one_device = uniform(env).reshape(-1, 4, 2)
    one_device[:, :2] = [[46, 0], [0, 0]]
    costs = []
    for action in (uniform(env), one_device.ravel()):
        for padding in (0, 46):
            env.reset(seed=0)
            action[12 * 8 :] = padding
            costs.append(env.step(action)[4]["cost"])
    assert costs[0] == costs[1] < costs[2] == costs[3] == env.problem.tables.cost[:, 0].sum()


def test_an_episode_is_one_step_and_a_pickled_one_continues():
    env = gym.make(ID, budget=100)
    env.reset(seed=0)
    control = pickle.loads(pickle.dumps(env))
    assert control.step(uniform(env))[1] == env.step(uniform(env))[1]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(uniform(env))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"levels": 1}, "levels"), ({"budget": 0}, "budget"), ({"devcies": 2}, "'devices'")],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        gym.make(ID, **options)
