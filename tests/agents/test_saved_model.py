"""Tests that `sb3-model` gives a model the same kind of observations that it was trained on."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from regal_env import GraphProblem, InputError, solve
from tests import cases

SIZES = {"max_ops": 15, "max_tensors": 14, "max_edges": 13}
SETTINGS = {PPO: {"n_steps": 8, "batch_size": 8, "n_epochs": 1}, DQN: {"buffer_size": 16}}


def make_envs(flat=False, **options):
    env = gym.make("regal/GraphPlacement-v0", graphs=cases.chains(), memory_limit=None, **options)
    return DummyVecEnv([lambda: FlattenObservation(env) if flat else env])


def make_model(envs, algorithm=PPO):
    policy = (
        "MultiInputPolicy" if isinstance(envs.observation_space, gym.spaces.Dict) else "MlpPolicy"
    )
    return algorithm(policy, envs, seed=0, policy_kwargs={"net_arch": [4]}, **SETTINGS[algorithm])


def run(model, **options):
    return solve(GraphProblem(cases.chains()), "sb3-model", budget=1, model=model, **options)


@pytest.fixture
def check_same_observations(monkeypatch):
    """Check that the agent gives the policy the same observations as SB3's own wrappers do."""
    observed, predict = [], BasePolicy.predict

    def spy(policy, observation, *arguments, **keywords):
        is_dict = isinstance(observation, dict)
        parts = [observation[key] for key in sorted(observation)] if is_dict else [observation]
        observed.append(np.concatenate([part.ravel() for part in parts]))
        return predict(policy, observation, *arguments, **keywords)

    def check(model, envs, path, **options):
        monkeypatch.setattr(BasePolicy, "predict", spy)
        observation, ended = envs.reset(), [False]
        while not ended[0]:
            action = model.predict(observation, deterministic=True)[0]
            observation, _, ended, infos = envs.step(action)
        steps = len(observed)
        assert run(path, **options).cost == infos[0]["cost"]
        np.testing.assert_array_equal(observed[steps:], observed[:steps])

    return check


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("observation", ["local", "compact"])
def test_the_kind_of_observation_is_inferred(observation, flat, tmp_path, check_same_observations):
    envs = make_envs(flat, observation=observation)
    model = make_model(envs)
    model.save(tmp_path / "model.zip")
    check_same_observations(model, envs, tmp_path / "model.zip")


def test_sizes_that_flattening_hides_can_be_given(tmp_path, check_same_observations):
    envs = make_envs(flat=True, **SIZES)
    model = make_model(envs)
    model.save(tmp_path / "model.zip")
    check_same_observations(model, envs, tmp_path / "model.zip", env_options=SIZES)


@pytest.mark.parametrize(("algorithm", "flat"), [(PPO, False), (PPO, True), (DQN, False)])
def test_saved_statistics_are_required_and_applied(
    algorithm, flat, tmp_path, monkeypatch, check_same_observations
):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    envs = VecNormalize(make_envs(flat, observation="local"))
    model = make_model(envs, algorithm).learn(8)
    model.save(tmp_path / "model.zip")
    envs.save(tmp_path / "statistics.pkl")
    with pytest.raises(InputError, match=r"behind VecNormalize.*vec_normalize"):
        run("~/model.zip")
    envs.training = False
    check_same_observations(model, envs, "~/model.zip", vec_normalize="~/statistics.pkl")


@pytest.mark.filterwarnings("error::UserWarning:regal_agents")
@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_model_trained_on_raw_observations_needs_no_statistics(algorithm, tmp_path):
    make_model(make_envs(observation="local"), algorithm).learn(8).save(tmp_path / "model.zip")
    assert run(tmp_path / "model.zip").evaluations == 1


def test_a_model_that_may_have_normalised_only_rewards_warns(tmp_path):
    envs = VecNormalize(make_envs(observation="local"), norm_obs=False)
    make_model(envs).learn(8).save(tmp_path / "model.zip")
    envs.save(tmp_path / "statistics.pkl")
    with pytest.warns(UserWarning, match="behind VecNormalize"):
        raw = run(tmp_path / "model.zip")
    assert run(tmp_path / "model.zip", vec_normalize=tmp_path / "statistics.pkl") == raw


@pytest.mark.parametrize(
    ("name", "cause"),
    [("other.pkl", "other observations"), ("model.zip", "isn't a file that"), ("none", "no such")],
)
def test_the_wrong_statistics_are_refused(name, cause, tmp_path):
    make_model(make_envs(observation="local")).save(tmp_path / "model.zip")
    VecNormalize(make_envs(**SIZES)).save(tmp_path / "other.pkl")
    with pytest.raises(InputError, match=cause):
        run(tmp_path / "model.zip", vec_normalize=tmp_path / name)
