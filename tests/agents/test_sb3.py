"""Tests of the agents that run Stable-Baselines3's algorithms."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FilterObservation, FlattenObservation
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO

from regal_env import (
    Evaluator,
    GraphProblem,
    InputError,
    KernelProblem,
    MissingExtraError,
    ReplayProblem,
    generate_graph,
    solve,
)
from regal_env.core.agent import find_agent
from tests import cases

SAMPLE = cases.SAMPLES / "policy-v1"
OBSERVED_KEYS = ["op_features", "device_features", "tensor_features"]


def mean_return(env, act, episodes):
    total = 0.0
    for _ in range(episodes):
        observation, terminated = env.reset()[0], False
        while not terminated:
            observation, reward, terminated, _, _ = env.step(act(observation))
            total += reward
    return total / episodes


@pytest.mark.slow
def test_unmodified_maskable_ppo_clearly_beats_random_actions():
    sizes = {"max_ops": 12, "max_tensors": 12, "max_edges": 8}
    env = gym.make("regal/GraphSchedule-v0", graphs=cases.chains(), memory_limit=None, **sizes)
    env.action_space.seed(0)
    random = mean_return(env, lambda obs: env.action_space.sample(obs["action_mask"]), 200)
    model = MaskablePPO("MultiInputPolicy", env, n_steps=256, gamma=1, learning_rate=1e-3, seed=0)
    model.learn(6000)
    learned = mean_return(
        env, lambda obs: model.predict(obs, action_masks=env.action_masks())[0], 50
    )
    # The best return is -1. Sampling from the policy must close over half of the gap to it.
    assert random < -1.3
    assert learned > (random - 1) / 2


@pytest.mark.slow
def test_ppo_is_updated_many_times_within_a_small_budget(monkeypatch):
    updates, train = [], PPO.train
    monkeypatch.setattr(PPO, "train", lambda model: updates.append(train(model)))
    solve(GraphProblem(cases.chains()), "ppo", budget=30)
    assert len(updates) >= 15


@pytest.mark.parametrize("agent", ["ppo", "maskable-ppo"])
@pytest.mark.slow
def test_every_episode_that_is_charged_is_finished(agent):
    evaluator = Evaluator(GraphProblem(cases.diamond()), 164)
    evaluator.begin_episode()  # An episode that another caller began and never finishes.
    find_agent(agent)(evaluator, np.random.default_rng(0), env="regal/GraphSchedule-v0")
    assert (evaluator.spent, evaluator.unfinished) == (164, 1)


@pytest.mark.slow
def test_a_trained_policy_is_saved_without_pickle_and_beats_random_search(tmp_path):
    options = {"graphs": cases.chains(), "memory_limit": None, "max_ops": 12, "max_tensors": 12}
    train = find_agent("maskable-ppo").train
    train("regal/GraphPlacement-v0", tmp_path, steps=6000, env_options=options, learning_rate=2e-3)
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "checkpoint.safetensors",
        "logs",
        "policy.json",
        "weights.safetensors",
    ]
    problem = GraphProblem(cases.chains())
    result = solve(problem, "maskable-ppo", budget=1, policy=tmp_path)
    assert (
        result.cost
        <= 70
        < np.mean([solve(problem, "random", budget=1, seed=s).cost for s in range(20)])
    )
    assert result.notes["trained_beforehand"]["steps"] >= 6000


@pytest.mark.slow
def test_a_policy_is_trained_and_run_on_a_kernel(tmp_path, quick_kernel):
    options = {"kernel": "tests.cases:twice", "size": 64, "episode_steps": 4}
    find_agent("ppo").train("regal/Sgemm-v0", tmp_path, steps=8, env_options=options)
    with pytest.raises(InputError, match="another kernel"):
        solve(quick_kernel, "ppo", budget=2, policy=tmp_path)
    with KernelProblem(cases.twice()) as problem:
        assert solve(problem, "ppo", budget=2, policy=tmp_path).evaluations == 2


def test_a_version_1_policy_loads_and_gives_the_same_result():
    evaluator = Evaluator(GraphProblem(cases.diamond()), 1)
    find_agent("maskable-ppo")(evaluator, np.random.default_rng(0), policy=SAMPLE)
    assert evaluator.best.cost == 45
    assert evaluator.notes["trained_beforehand"]["env"] == "regal/GraphSchedule-v0"


@pytest.mark.parametrize(
    ("agent", "problem", "cause"),
    [
        ("ppo", GraphProblem(cases.diamond()), "for the agent maskable-ppo"),
        ("maskable-ppo", GraphProblem(cases.diamond(), devices=3), "trained for other devices"),
        ("maskable-ppo", GraphProblem(generate_graph(0)), "max_ops is 4"),
    ],
)
def test_a_policy_refuses_what_it_was_not_trained_for(agent, problem, cause):
    with pytest.raises(InputError, match=cause):
        solve(problem, agent, budget=1, policy=SAMPLE)


def test_damaged_weights_are_refused(tmp_path):
    weights = shutil.copytree(SAMPLE, tmp_path / "policy") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"weights\.safetensors: damaged"):
        solve(GraphProblem(cases.diamond()), "maskable-ppo", budget=1, policy=weights.parent)


def test_without_the_extra_the_error_names_the_install_command(monkeypatch):
    monkeypatch.setattr("regal_env.core.errors.find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=r"pip install '\.\[rl\]'"):
        solve(GraphProblem(cases.diamond()), "ppo", budget=1)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "wrap", "policy"),
    [
        (MaskablePPO, "regal/GraphSchedule-v0", None, "MultiInputPolicy"),
        (
            DQN,
            "regal/GraphPlacement-v0",
            lambda env: FilterObservation(env, OBSERVED_KEYS),
            "MultiInputPolicy",
        ),
        (PPO, "regal/SgemmReplay-v0", FlattenObservation, "MlpPolicy"),
    ],
)
def test_a_saved_model_acts_as_it_does_in_its_environment(
    tmp_path, algorithm, env_id, wrap, policy
):
    if "Graph" in env_id:
        sizes = {"max_ops": 15, "max_tensors": 14, "max_edges": 13}
        env = gym.make(env_id, graphs=cases.chains(), memory_limit=None, **sizes)
        problem, key = GraphProblem(cases.chains()), "cost"
    else:
        env, problem, key = gym.make(env_id), ReplayProblem("sgemm-cpu-v1"), "time_ms"
    wrapped = wrap(env) if wrap else env
    model = algorithm(policy, wrapped, seed=0, **{"buffer_size": 1} if algorithm is DQN else {})
    model.save(tmp_path / "model.zip")
    observation, info = wrapped.reset(seed=0)[0], {}
    while key not in info:
        masks = {"action_masks": env.action_masks()} if algorithm is MaskablePPO else {}
        action = model.predict(observation, deterministic=True, **masks)[0]
        observation, *_, info = wrapped.step(action)
    result = solve(problem, "sb3-model", budget=1, model=tmp_path / "model.zip")
    assert (result.cost, result.notes["trained_beforehand"]["steps"]) == (info[key], 0)
    with pytest.raises(InputError, match="wasn't trained for such a problem"):
        solve(
            GraphProblem(cases.chains(), devices=3),
            "sb3-model",
            budget=1,
            model=tmp_path / "model.zip",
        )


@pytest.mark.parametrize("algorithm", ["a2c", "DQN", "qr-dqn", "TRPO", "RecurrentPPO"])
@pytest.mark.slow
def test_any_compatible_algorithm_searches_trains_and_runs(algorithm, tmp_path):
    problem = GraphProblem(cases.chains())
    assert solve(problem, "sb3", budget=6, algorithm=algorithm).evaluations == 6
    options = {"graphs": cases.chains(), "max_ops": 12, "max_tensors": 12}
    find_agent("sb3").train(
        "regal/GraphPlacement-v0", tmp_path, steps=96, env_options=options, algorithm=algorithm
    )
    result = solve(problem, "sb3", budget=2, policy=tmp_path)
    assert result.notes["trained_beforehand"]["settings"] == {"algorithm": algorithm}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": "PP0"}, "PPO"),
        ({"algorithm": "SAC"}, "SAC doesn't fit this environment"),
        ({"algorithm": "ARS"}, "ARS doesn't fit"),
        ({"algorithm": "DQN", "network": "graph"}, "the graph network is for"),
        ({"algorithm": "DQN", "ent_coef": 0.1}, "DQN option 'ent_coef'"),
        ({"algorithm": "MaskablePPO", "env": "regal/GraphProposal-v0"}, "needs action masks"),
    ],
)
def test_an_algorithm_that_does_not_fit_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        solve(GraphProblem(cases.chains()), "sb3", budget=2, **options)


@pytest.mark.parametrize("name", ["Placement", "Proposal"])
@pytest.mark.slow
def test_a_graph_network_trained_on_a_small_graph_solves_a_large_one(name, tmp_path):
    env_id, options = f"regal/Graph{name}-v0", {"graphs": cases.diamond()}
    options |= {"budget": 20, "levels": 5} if name == "Proposal" else {}
    find_agent("ppo").train(env_id, tmp_path, steps=8, envs=2, env_options=options, network="graph")
    problem = GraphProblem(generate_graph(0), devices=3)
    assert solve(problem, "ppo", budget=2, policy=tmp_path).evaluations == 2
    small = GraphProblem(cases.diamond())
    assert solve(small, "ppo", budget=9, env=env_id, network="graph").evaluations == 9
