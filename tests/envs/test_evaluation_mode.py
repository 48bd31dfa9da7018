"""`evaluate=True` runs each graph exactly once, and `evaluate_policy` tabulates the results."""

import copy
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from stable_baselines3.common import evaluation

from regal_env import InputError, evaluate_policy
from regal_env.envs.sb3 import make_vec_env
from tests import cases
from tests.envs.test_vector_envs import assert_same_results

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
RECOMPUTE, PROPOSAL = "regal/GraphRecompute-v0", "regal/GraphProposal-v0"
DISPATCH = "regal/GraphDispatch-v0"
LENGTHS = [3, 1, 6, 2, 5, 4, 2]
# Each op of a chain costs 10.
GRAPHS = [replace(cases.chains(1, ops), name=f"g{index}") for index, ops in enumerate(LENGTHS)]
OPTIONS = {"graphs": GRAPHS, "max_ops": 6, "max_tensors": 6, "max_edges": 6, "memory_limit": None}


def first_action(observations):
    return np.zeros(len(observations["action_mask"]), dtype=np.int64)


def shares(env_id, count, mode, **options):
    makers = [partial(gym.make, env_id, evaluate=(i, count), **options) for i in range(count)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


def test_a_single_environment_goes_through_the_graphs_in_order():
    env, results = gym.make(PLACEMENT, evaluate=True, **OPTIONS), []
    while not env.reset()[1]["evaluation_finished"]:
        while not (step := env.step(0))[2]:
            pass
        results.append((step[4]["graph_index"], step[4]["runtime"]))
    assert results == [(index, 10 * ops) for index, ops in enumerate(LENGTHS)]
    assert env.evaluation_finished
    with pytest.raises(gym.error.ResetNeeded, match="evaluation has finished"):
        copy.deepcopy(env).step(0)
    assert [env.reset(seed=seed)[1]["graph"] for seed in (None, None, 5)] == ["g0", "g1", "g0"]
    env.graphs = GRAPHS[4:]
    assert env.reset()[1]["graph"] == "g4"


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("env_id", "count", "info"),
    [
        (PLACEMENT, 1, "full"),
        (PLACEMENT, 3, "full"),
        (PLACEMENT, 7, "numeric"),
        (SCHEDULE, 9, "numeric"),
        (RECOMPUTE, 4, "full"),
        (DISPATCH, 3, "numeric"),
        (DISPATCH, 9, "numeric"),
    ],
)
def test_a_batch_ends_one_episode_for_each_graph(env_id, count, info, mode):
    options = ({"graphs": GRAPHS} if env_id == DISPATCH else OPTIONS) | {"info": info}
    native = gym.make_vec(env_id, count, evaluate=True, autoreset_mode=mode, **options)
    ours, theirs = DictInfoToList(native), DictInfoToList(shares(env_id, count, mode, **options))
    assert_same_results(ours.reset(seed=0), theirs.reset(seed=0))
    results, actions = [], np.zeros(count, dtype=np.int64)
    while not native.evaluation_finished:
        result = observations, rewards, ended, truncated, infos = ours.step(actions)
        assert_same_results(result, theirs.step(actions))
        assert not truncated.any()
        for env in ended.nonzero()[0]:
            last = infos[env].get("final_info", infos[env])
            results.append((last["graph_index"], last["runtime"]))
        idle = np.array([each["evaluation_finished"] for each in infos]) & ~ended
        assert observations["action_mask"][idle].any(axis=1).all()
        assert not rewards[idle].any()
        if mode is AutoresetMode.DISABLED and ended.any():
            infos = ours.reset(options={"reset_mask": ended})[1]
            theirs.reset(options={"reset_mask": ended})
        assert all(each["evaluation_finished"] for each in infos) == native.evaluation_finished
        ours = DictInfoToList(native := copy.deepcopy(native))
    assert sorted(results) == [(index, 10 * ops) for index, ops in enumerate(LENGTHS)]
    with pytest.raises(gym.error.ResetNeeded, match="evaluation has finished"):
        native.step(actions)
    started = native.reset()[1]["graph_index"]
    assert started[started >= 0].tolist() == list(range(min(count, len(GRAPHS))))


@pytest.mark.parametrize("count", [1, 3, 10])
def test_sb3s_evaluation_gets_each_graph_once_every_time(count):
    class Model:
        def predict(self, observations, **_):
            return first_action(observations), None

    envs = make_vec_env(PLACEMENT, count, evaluate=True, **OPTIONS)
    evaluation.evaluate_policy(Model(), envs, 1)  # An unfinished evaluation leaves no trace.
    for _ in range(2):
        _, lengths = evaluation.evaluate_policy(Model(), envs, 7, return_episode_rewards=True)
        assert sorted(lengths) == sorted(LENGTHS)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("is_native", [True, False])
def test_the_table_has_a_row_for_each_graph(is_native, mode):
    options = OPTIONS | {"max_episode_steps": 5}
    if is_native:
        envs = gym.make_vec(PLACEMENT, 4, evaluate=True, autoreset_mode=mode, **options)
    else:
        envs = shares(PLACEMENT, 4, mode, **options)
    table = evaluate_policy(first_action, RecordEpisodeStatistics(envs))
    assert table["graph"].tolist() == [graph.name for graph in GRAPHS]
    assert table["steps"].tolist() == [3, 1, 5, 2, 5, 4, 2]
    assert table["feasible"].tolist() == [ops <= 5 for ops in LENGTHS]
    np.testing.assert_array_equal(table["cost"], [30, 10, np.nan, 20, 50, 40, 20])
    assert table["episode_return"][table["feasible"]].tolist() == pytest.approx([-1] * 6)
    assert table[["best_known", "ratio_to_best_known"]].isna().all(axis=None)


def test_the_default_environment_is_graph_dispatch():
    def hardware(rng, graph):  # No other environment allows the number of devices to vary.
        return {"devices": len(graph.ops)}

    table = evaluate_policy(first_action, graphs=GRAPHS, hardware=hardware, num_envs=3)
    assert table["cost"].tolist() == [10 * ops for ops in LENGTHS]


def test_sampled_hardware_depends_on_the_graph_alone():
    def alternate(observations):
        return observations["op_devices"].sum(axis=(1, 2)) % 2

    options = OPTIONS | {"hardware": lambda rng, graph: {"latency": rng.random()}}
    one = evaluate_policy(alternate, PLACEMENT, num_envs=1, seed=1, **options)
    assert one.equals(evaluate_policy(alternate, PLACEMENT, num_envs=5, seed=2, **options))
    latencies = [
        (one["cost"][i] - 10 * ops) / (ops - 1) for i, ops in enumerate(LENGTHS) if ops > 1
    ]
    assert len(np.unique(np.round(latencies, 6))) == 6


def test_proposals_are_evaluated_without_a_native_batch():
    def uniform(observations):
        return np.resize([23, 15], (len(observations["op_survey"]), 6 * 4 * 2))

    table = evaluate_policy(uniform, PROPOSAL, num_envs=3, budget=30, **OPTIONS)
    assert table["cost"].tolist() == [10 * ops for ops in LENGTHS]
    unshared = gym.make_vec(PROPOSAL, 2, evaluate=True, budget=30, **OPTIONS)
    with pytest.raises(InputError, match=r"must have evaluate=\(i, n\)"):
        evaluate_policy(uniform, unshared)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gym.make(PLACEMENT, evaluate="yes"), "evaluate is True, False, or"),
        (lambda: gym.make(PLACEMENT, evaluate=(2, 2)), "i in evaluate"),
        (lambda: gym.make_vec(PLACEMENT, 2, evaluate=(0, 2)), "divides the split itself"),
        (lambda: gym.make(PLACEMENT, evaluate=True, graphs=cases.random_graph), "not a sampler"),
        (lambda: gym.make(PLACEMENT, evaluate=True).reset(options={"graph": 1}), "in order"),
        (lambda: evaluate_policy(first_action, gym.make_vec(PLACEMENT)), "with evaluate=True"),
        (lambda: evaluate_policy(len, gym.make_vec("CartPole-v1", 1, "sync")), "graph environment"),
        (lambda: evaluate_policy(first_action, gym.make(PLACEMENT)), "vector environment"),
        (lambda: evaluate_policy(len, gym.make_vec(PLACEMENT), split="test"), "split can't be"),
        (lambda: evaluate_policy(first_action, "regal/SgemmReplay-v0"), "has no graphs"),
        (lambda: evaluate_policy("policy.zip", PLACEMENT), "a policy is a function"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
