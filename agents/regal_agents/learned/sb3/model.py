"""Algorithms, networks and their settings, the same for searching, training and playing."""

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

from regal_agents.training.learner import check_rates, keyword_defaults
from regal_env import InputError
from regal_env.toolkit import check_options, unknown_name

_ALGORITHMS: dict[str, Any] = {
    name.lower(): found
    for package in (stable_baselines3, sb3_contrib)
    for name, found in inspect.getmembers(package, inspect.isclass)
    if issubclass(found, BaseAlgorithm)
}
_WITH_GRAPH_POLICY = ("PPO", "MaskablePPO", "A2C")
_FOR_GRAPH_NETWORKS = ("edges", "edge_mask", "graph_features")
_OURS_TO_SET = ("policy", "env", "seed", "device", "policy_kwargs", "tensorboard_log")
_HIDDEN_LAYERS = [64, 64]
_WANTED_UPDATES = 20
_MIN_ROLLOUT, _MAX_ROLLOUT = 8, 2048
_MINIBATCHES = 4
_REPLAY_BYTES, _MAX_REPLAY = 2**28, 100_000


@dataclass(frozen=True)
class Rollout:
    """How much experience goes into an update."""

    envs: int
    steps: int
    """In each environment."""

    @classmethod
    def sized_for(cls, total_steps: int, envs: int) -> Self:
        """Short enough that the policy is updated many times before the steps run out.

        At Stable-Baselines3's 2,048 steps, a tuning run would end before its first update.
        """
        size = min(max(total_steps // _WANTED_UPDATES, _MIN_ROLLOUT), _MAX_ROLLOUT)
        return cls(envs, _MINIBATCHES * math.ceil(size / envs / _MINIBATCHES))

    @property
    def size(self) -> int:
        return self.envs * self.steps


class Design:
    """An algorithm of Stable-Baselines3 or sb3-contrib, with a `"dense"` or a `"graph"` network."""

    def __init__(self, algorithm: str, network: str = "dense") -> None:
        key = algorithm.lower().replace("-", "").replace("_", "")
        if key not in _ALGORITHMS:
            raise unknown_name("algorithm", algorithm, [c.__name__ for c in _ALGORITHMS.values()])
        if network not in ("dense", "graph"):
            raise unknown_name("network", network, ("dense", "graph"))
        self._class, self.network = _ALGORITHMS[key], network
        self.algorithm: str = self._class.__name__
        if network == "graph" and self.algorithm not in _WITH_GRAPH_POLICY:
            raise InputError(f"the graph network is for {', '.join(_WITH_GRAPH_POLICY)}")

    def view(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """Edges are lists of indices, which a dense network can only be swamped by."""
        if self.network == "graph":
            return env
        assert isinstance(env.observation_space, gym.spaces.Dict)
        keys = [key for key in env.observation_space if key not in _FOR_GRAPH_NETWORKS]
        return FilterObservation(env, keys)

    def build(
        self,
        envs: VecEnv,
        rollout: Rollout,
        rng: np.random.Generator,
        settings: Mapping[str, Any],
        device: torch.device | str = "cpu",
    ) -> Any:
        """A model. `settings` are keywords of the algorithm's."""
        for name in settings.keys() & _OURS_TO_SET:
            raise InputError(f"{name} can't be given as an option of {self.algorithm}")
        check_options(self.algorithm, self._class, settings, skip=2)
        check_rates(**{k: v for k, v in settings.items() if k in ("learning_rate", "ent_coef")})
        if self.algorithm == "MaskablePPO" and not envs.has_attr("action_masks"):
            raise InputError("MaskablePPO needs action masks, which this environment lacks")
        policy, layers = self._policy()
        options = self._our_defaults(envs, rollout) | dict(settings)
        seed = int(rng.integers(2**31))
        try:
            model = self._class(
                policy, envs, policy_kwargs=layers, seed=seed, device=device, **options
            )
        except AssertionError as error:  # That is how Stable-Baselines3 refuses a space.
            cause = str(error).partition(" but ")[0]
            raise InputError(f"{self.algorithm} doesn't fit this environment. {cause}") from None
        model.set_logger(Logger(None, []))
        return model

    def default_settings(self, envs: VecEnv, rollout: Rollout) -> dict[str, Any]:
        return keyword_defaults(self._class) | self._our_defaults(envs, rollout)

    def _policy(self) -> tuple[Any, dict[str, Any]]:
        if self.network == "graph":
            from regal_agents.learned.sb3.graph_policy import GraphPolicy

            return GraphPolicy, {}
        for alias in self._class.policy_aliases:
            if alias.startswith("MultiInput"):
                return alias, {"net_arch": _HIDDEN_LAYERS}
        raise InputError(f"{self.algorithm} doesn't fit: it can't read observations that are dicts")

    def _our_defaults(self, envs: VecEnv, rollout: Rollout) -> dict[str, Any]:
        # An episode's rewards add up to what is wanted, however late they come.
        wanted: dict[str, Any] = {"gamma": 1.0}
        if issubclass(self._class, OnPolicyAlgorithm):
            wanted |= {"n_steps": rollout.steps, "batch_size": rollout.size // _MINIBATCHES}
        else:
            step_bytes = 2 * 4 * gym.spaces.flatdim(envs.observation_space)  # Two, in float32.
            wanted |= {
                "buffer_size": max(min(_REPLAY_BYTES // step_bytes, _MAX_REPLAY), rollout.envs),
                "learning_starts": rollout.size,
                "target_update_interval": rollout.size,
            }
        known = inspect.signature(self._class).parameters
        return {name: value for name, value in wanted.items() if name in known}
