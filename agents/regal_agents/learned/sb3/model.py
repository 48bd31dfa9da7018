"""Construction of Stable-Baselines3 models, shared by search, training and inference."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from gymnasium.wrappers import FilterObservation
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from regal_agents.sb3.candidate_policy import CandidatePolicy, shows_candidates
from regal_agents.sb3.graph_policy import GraphPolicy
from regal_agents.training.learner import check_nonnegative, keyword_defaults
from regal_env import InputError
from regal_env.toolkit import check_options, unknown_name

_ALGORITHMS: dict[str, Any] = {
    name.lower(): cls
    for package in (stable_baselines3, sb3_contrib)
    for name, cls in inspect.getmembers(package, inspect.isclass)
    if issubclass(cls, BaseAlgorithm)
}
_WITH_OWN_POLICIES = ("PPO", "MaskablePPO", "A2C")
_GRAPH_ONLY_KEYS = ("edges", "edge_mask", "graph_features")
_RESERVED_OPTIONS = ("policy", "env", "seed", "device", "policy_kwargs", "tensorboard_log")
_NONNEGATIVE_OPTIONS = ("learning_rate", "ent_coef")
_HIDDEN_LAYERS = [64, 64]
_TARGET_UPDATES = 20
_MIN_ROLLOUT, _MAX_ROLLOUT = 8, 2048
_MINIBATCHES = 4
_REPLAY_BYTES, _MAX_REPLAY = 2**28, 100_000


@dataclass(frozen=True)
class RolloutSize:
    """The size of the rollout for one update: the number of environments, and the steps in each."""

    envs: int
    steps: int

    @classmethod
    def sized_for(cls, total_steps: int, envs: int) -> Self:
        """Return a size that gives about 20 updates or more within `total_steps`, if possible.

        With Stable-Baselines3's default of 2,048 steps, a tuning run would end before its first
        update.
        """
        size = min(max(total_steps // _TARGET_UPDATES, _MIN_ROLLOUT), _MAX_ROLLOUT)
        return cls(envs, _MINIBATCHES * math.ceil(size / envs / _MINIBATCHES))

    @property
    def size(self) -> int:
        return self.envs * self.steps


class ModelSpec:
    """A Stable-Baselines3 or sb3-contrib algorithm, with a `"dense"` or a `"graph"` network."""

    def __init__(self, algorithm: str, network: str = "dense") -> None:
        key = algorithm.lower().replace("-", "").replace("_", "")
        if key not in _ALGORITHMS:
            raise unknown_name("algorithm", algorithm, [c.__name__ for c in _ALGORITHMS.values()])
        if network not in ("dense", "graph"):
            raise unknown_name("network", network, ("dense", "graph"))
        self._class, self.network = _ALGORITHMS[key], network
        self.algorithm: str = self._class.__name__
        if network == "graph" and self.algorithm not in _WITH_OWN_POLICIES:
            raise InputError(f"the graph network is for {', '.join(_WITH_OWN_POLICIES)}")

    def filter_observations(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """Hide the edge lists from a dense network, to which their indices are only noise."""
        if self.network == "graph":
            return env
        assert isinstance(env.observation_space, gym.spaces.Dict)
        keys = [key for key in env.observation_space if key not in _GRAPH_ONLY_KEYS]
        return FilterObservation(env, keys)

    def build(
        self,
        envs: VecEnv,
        rollout: RolloutSize,
        rng: np.random.Generator,
        settings: Mapping[str, Any],
        device: torch.device | str = "cpu",
    ) -> Any:
        """Create the model. `settings` are hyperparameters for the algorithm's constructor."""
        for name in settings.keys() & _RESERVED_OPTIONS:
            raise InputError(f"{name} can't be given as an option of {self.algorithm}")
        check_options(self.algorithm, self._class, settings, skip=2)
        check_nonnegative(**{k: settings[k] for k in settings if k in _NONNEGATIVE_OPTIONS})
        if self.algorithm == "MaskablePPO" and not envs.has_attr("action_masks"):
            raise InputError("MaskablePPO needs action masks, which this environment lacks")
        policy, layers = self._policy(envs.observation_space)
        options = self._default_overrides(envs, rollout) | dict(settings)
        seed = int(rng.integers(2**31))
        try:
            model = self._class(
                policy, envs, policy_kwargs=layers, seed=seed, device=device, **options
            )
        except AssertionError as error:  # Stable-Baselines3 asserts that it supports the spaces.
            cause = str(error).partition(" but ")[0]
            raise InputError(f"{self.algorithm} doesn't fit this environment. {cause}") from None
        model.set_logger(Logger(None, []))
        return model

    def default_settings(self, envs: VecEnv, rollout: RolloutSize) -> dict[str, Any]:
        """Return the algorithm's default hyperparameters, with this package's overrides."""
        return keyword_defaults(self._class) | self._default_overrides(envs, rollout)

    def _policy(self, observations: gym.Space[Any]) -> tuple[Any, dict[str, Any]]:
        if self.network == "graph":
            return GraphPolicy, {}
        if shows_candidates(observations) and self.algorithm in _WITH_OWN_POLICIES:
            return CandidatePolicy, {}
        for alias in self._class.policy_aliases:
            if alias.startswith("MultiInput"):
                return alias, {"net_arch": _HIDDEN_LAYERS}
        raise InputError(f"{self.algorithm} doesn't fit: it can't read observations that are dicts")

    def _default_overrides(self, envs: VecEnv, rollout: RolloutSize) -> dict[str, Any]:
        # The objective is the undiscounted sum of an episode's rewards.
        overrides: dict[str, Any] = {"gamma": 1.0}
        if issubclass(self._class, OnPolicyAlgorithm):
            overrides |= {"n_steps": rollout.steps, "batch_size": rollout.size // _MINIBATCHES}
        else:
            # A transition holds two observations of 4-byte floats.
            step_bytes = 2 * 4 * gym.spaces.flatdim(envs.observation_space)
            overrides |= {
                "buffer_size": max(min(_REPLAY_BYTES // step_bytes, _MAX_REPLAY), rollout.envs),
                "learning_starts": rollout.size,
                "target_update_interval": rollout.size,
            }
        known = inspect.signature(self._class).parameters
        return {name: value for name, value in overrides.items() if name in known}
