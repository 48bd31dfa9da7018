"""The networks and PPO's settings, the same for searching, training and playing."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import FilterObservation
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from regal_env import InputError

Model = PPO | MaskablePPO

_ALGORITHMS: dict[str, type[Model]] = {"ppo": PPO, "maskable-ppo": MaskablePPO}
_HIDDEN_LAYERS = [64, 64]
_WANTED_UPDATES = 20
_MIN_ROLLOUT, _MAX_ROLLOUT = 8, 2048
_MINIBATCHES = 4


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


def without_edges(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Edges are lists of indices, which a dense network can only be swamped by."""
    assert isinstance(env.observation_space, gym.spaces.Dict)
    keys = [key for key in env.observation_space if key not in ("edges", "edge_mask")]
    return FilterObservation(env, keys)


def build_model(
    agent: str,
    envs: VecEnv,
    rollout: Rollout,
    rng: np.random.Generator,
    settings: Mapping[str, float],
) -> Model:
    for name, value in settings.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must be a finite number, 0 or more, not {value}")
    options: dict[str, Any] = dict(settings)
    return _ALGORITHMS[agent](
        "MultiInputPolicy",
        envs,
        n_steps=rollout.steps,
        batch_size=rollout.envs * rollout.steps // _MINIBATCHES,
        # An episode's rewards add up to what is wanted, however late they come.
        gamma=1.0,
        policy_kwargs={"net_arch": _HIDDEN_LAYERS},
        seed=int(rng.integers(2**31)),
        device="cpu",
        **options,
    )


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Sums split over threads round differently, and a seed must give one result on any count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class EachStep(BaseCallback):
    """Calls a function with the steps so far. Learning ends when it returns False."""

    def __init__(self, function: Callable[[int], bool]) -> None:
        super().__init__()
        self._function = function

    def _on_step(self) -> bool:
        return self._function(self.num_timesteps)
