"""Policies that were trained with `hardware_features` run on other hardware than they saw first."""

import json

import gymnasium as gym
import pytest
from stable_baselines3 import PPO

from regal_env import GraphProblem, solve, train
from regal_env._io.policy import read_metadata
from regal_env.toolkit.files import load_policy, save_policy
from tests import cases

PLACEMENT = "regal/GraphPlacement-v0"


def sample_speeds(rng, graph):
    return {"speeds": rng.uniform(1, 2, size=2)}


def test_only_a_policy_with_a_flag_needs_version_3(tmp_path):
    flagged = read_metadata(cases.SAMPLES / "policy-v3")
    assert flagged.spaces["hardware_features"] is True
    for metadata, version in ((flagged, 3), (load_policy(cases.SAMPLES / "policy-v2")[0], 2)):
        save_policy(tmp_path, metadata, b"")
        assert json.loads((tmp_path / "policy.json").read_text())["version"] == version


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "recorded", "hardware"),
    [
        ({"hardware": sample_speeds}, True, {}),
        ({"hardware_features": True}, True, {"speeds": (1, 2)}),
        ({"hardware_features": False, "speeds": (1, 2)}, False, {"speeds": (1, 2)}),
        ({}, None, {}),
    ],
)
def test_a_trained_mlp_gets_the_observations_that_it_learned_from(
    tmp_path, options, recorded, hardware
):
    options = options | {"graphs": "synthetic-v1/train/0", "observation": "local"}
    train(PLACEMENT, tmp_path, agent="ppo", steps=8, envs=1, checkpoints=1, env_options=options)
    problem = GraphProblem(cases.diamond(), **hardware)
    assert solve(problem, "ppo", policy=tmp_path, budget=1).evaluations == 1
    assert read_metadata(tmp_path).spaces.get("hardware_features") is recorded


@pytest.mark.slow
def test_a_model_from_sampled_hardware_runs_on_identical_devices(tmp_path):
    env = gym.make(PLACEMENT, graphs=cases.diamond(), hardware=sample_speeds, observation="local")
    PPO("MultiInputPolicy", env).save(tmp_path / "model.zip")
    result = solve(
        GraphProblem(cases.diamond()), "sb3-model", model=tmp_path / "model.zip", budget=1
    )
    assert result.notes["trained_beforehand"]["env"] == PLACEMENT
