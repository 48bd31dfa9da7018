import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO

import regal_env
from regal_agents.sb3.graph_policy import GraphPolicy
from regal_env import GraphProblem, InputError, UnusedFeatureWarning, solve
from regal_env.envs.sb3 import make_vec_env
from regal_env.toolkit.envs import greedy_eviction_action
from tests import cases

RECOMPUTE = "regal/GraphRecompute-v0"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::regal_env.UnusedFeatureWarning")]


def chain_problem(**options):
    settings = {"devices": 1, "memory_limit": 700, "recompute": True} | options
    return GraphProblem(cases.training_chain(10), **settings)


def assert_recomputes(result):
    assert result.feasible
    assert result.solution.recomputes
    assert "unused_features" not in result.notes


def test_maskable_ppo_beats_random_eviction_on_held_out_graphs():
    envs = make_vec_env(RECOMPUTE, 16, 0, observation="compact")
    settings = {"n_steps": 32, "batch_size": 128, "n_epochs": 4, "gamma": 1, "gae_lambda": 0.8}
    model = MaskablePPO(GraphPolicy, envs, learning_rate=3e-3, seed=0, **settings)
    env, rng = gym.make(RECOMPUTE, split="test", observation="compact"), np.random.default_rng(0)

    def extra_times(policy):
        scores = []
        for graph in range(25):
            observation, terminated = env.reset(options={"graph": graph})[0], False
            while not terminated:
                observation, _, terminated, _, info = env.step(policy(observation))
            scores.append(info["score"])
        return np.array(scores) - 1

    random = extra_times(lambda obs: rng.choice(np.flatnonzero(obs["action_mask"])))
    greedy = extra_times(greedy_eviction_action)
    # Both policies sample their actions, so the untrained one is as good as random eviction.
    untrained = extra_times(lambda obs: model.predict(obs)[0])
    model.learn(4096)
    trained = extra_times(lambda obs: model.predict(obs)[0])
    # Medians keep a plan that exceeds the limit, which scores over 20, from deciding the test.
    assert np.median(trained) < 0.7 * min(np.median(random), np.median(untrained))
    assert (trained < random).sum() >= 23
    assert np.median(greedy) < 0.7 * np.median(random)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("maskable-ppo", {}),
        ("ppo", {"network": "graph"}),
        ("sb3", {"algorithm": "DQN", "env": RECOMPUTE}),
    ],
)
def test_an_agent_recomputes_without_a_warning(agent, options):
    result = solve(chain_problem(), agent, budget=12, **options)
    assert_recomputes(result)
    assert result.evaluations == 12


@pytest.mark.parametrize(("devices", "env"), [(1, "regal/GraphPlacement-v0"), (2, None)])
def test_an_agent_in_another_environment_is_reported_as_unable_to_recompute(devices, env):
    with pytest.warns(UnusedFeatureWarning, match="'ppo' can't recompute"):
        solve(chain_problem(devices=devices, memory_limit=None), "ppo", budget=2, env=env)


@pytest.mark.parametrize("network", ["dense", "graph"])
def test_a_trained_policy_solves_only_problems_with_recomputation(network, tmp_path):
    options = {"agent": "maskable-ppo", "network": network, "validation_episodes": 2}
    record = regal_env.train(RECOMPUTE, tmp_path, steps=32, checkpoints=1, **options)
    assert record["validation_return"] < -1
    defaults = {"devices": 1, "memory_limit": "50%"}
    regal_env.train(RECOMPUTE, tmp_path, steps=64, resume=True, env_options=defaults, **options)
    assert_recomputes(solve(chain_problem(), "maskable-ppo", budget=5, policy=tmp_path))
    with pytest.raises(InputError, match="recompute=True"):
        solve(chain_problem(recompute=False), "maskable-ppo", budget=1, policy=tmp_path)


@pytest.mark.parametrize("policy", [GraphPolicy, "MultiInputPolicy", "MlpPolicy"])
def test_a_saved_model_finds_the_environment(policy, tmp_path):
    env = gym.make(RECOMPUTE)
    if policy == "MlpPolicy":
        env = gym.wrappers.FlattenObservation(env)
    MaskablePPO(policy, env, n_steps=8, batch_size=8, seed=0).save(path := tmp_path / "model.zip")
    result = solve(chain_problem(), "sb3-model", budget=5, model=path)
    assert_recomputes(result)
    assert result.notes["trained_beforehand"]["env"] == RECOMPUTE


def test_the_graph_policy_refuses_normalised_observations():
    env = gym.make(RECOMPUTE)
    observation, _ = env.reset(seed=0)
    observation["tensor_features"] -= 0.5
    with pytest.raises(InputError, match="tensor_features holds a negative"):
        GraphPolicy(env.observation_space, env.action_space, lambda _: 0.0).predict(observation)
