"""Inputs that could crash compiled code. `test_crashes.py` runs this script in a subprocess."""

from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from regal_agents.learned.graph_network.choice_features import ChoiceFinder
from regal_agents.sb3.graph_policy import GraphPolicy
from regal_env import InputError
from regal_env.envs.sb3 import make_vec_env
from regal_env.graph.decoding.crossover import uniform_crossover
from tests import cases

OPTIONS = {"graphs": cases.chains(), "max_ops": 15, "max_tensors": 14, "max_edges": 13}
IDS = [f"regal/Graph{name}-v0" for name in ("Schedule", "Placement", "Proposal")]


def train_behind_vec_normalize(**options):
    envs = VecNormalize(make_vec_env(IDS[0], 2, seed=0, **OPTIONS), **options)
    sizes = {"width": 4, "rounds": 1}
    PPO(GraphPolicy, envs, n_steps=16, batch_size=32, n_epochs=1, policy_kwargs=sizes).learn(32)


def check_vec_normalize():
    for keys in (None, ["op_features"], ["tensor_features"], ["device_features"], ["edges"]):
        with pytest.raises(InputError, match=r"norm_obs_keys=\[\]"):
            train_behind_vec_normalize(norm_obs_keys=keys)
    train_behind_vec_normalize(norm_obs_keys=[])
    train_behind_vec_normalize(norm_obs=False)


def check_corrupted_observations(env_id):
    env = gym.make(env_id, **OPTIONS, **{"budget": 10} if env_id == IDS[2] else {})
    policy = GraphPolicy(env.observation_space, env.action_space, lambda _: 0.0, width=4, rounds=1)
    obs = {name: array[None] for name, array in env.reset(seed=0)[0].items()}

    def forward(**changes):
        policy({name: torch.as_tensor(array) for name, array in (obs | changes).items()})

    for name, array in obs.items():
        for corrupted in (array[..., :-1], np.full(array.shape, np.nan), array - 2.0):
            with pytest.raises(InputError, match="the observation's"):
                forward(**{name: corrupted})
        # These values are within the space, so they may be accepted, but they must not crash.
        # An action mask of all ones allows illegal sends.
        for value in (0, 1):
            with suppress(InputError):
                forward(**{name: np.full_like(array, value)})
    for column, index in ((0, -1), (1, 14), (1, 2**30), (2, 14)):
        edges = obs["edges"].copy()
        edges[0, 0, column] = index
        with pytest.raises(InputError, match="doesn't exist"):
            forward(edges=edges)
    if env_id != IDS[2]:
        with pytest.raises(InputError, match="other shapes"):
            ChoiceFinder(obs)(obs | {"op_devices": obs["op_devices"][:, :1]}, np.ones(1, bool))


def check_crossover():
    keys, rng = np.zeros((4, 3)), np.random.default_rng(0)
    for parents, width in (([0, 2**40], 3), ([0], 3), ([0, 1], 10**6)):
        with pytest.raises(InputError, match="children"):
            uniform_crossover(
                keys, np.array(parents), np.array([1, 2]), 0.5, rng, np.empty((2, width))
            )


if __name__ == "__main__":
    check_vec_normalize()
    for each in IDS:
        check_corrupted_observations(each)
    check_crossover()
