"""Recording the episode that a list of actions produces, and the errors for when there is none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

from regal_env.core.errors import InputError

RECOMPUTE_ID = "regal/GraphRecompute-v0"
_COPIES_WHILE_WRITING = 4


class InexpressibleError(InputError):
    """An environment's actions can't build an agent's solution."""


class Reset(NamedTuple):
    """The arguments of the `reset` that starts an episode."""

    seed: int
    options: dict[str, Any] | None


@dataclass(frozen=True)
class Episode:
    """One episode. `observations` and `infos` have an entry for the reset and for each step."""

    reset: Reset
    observations: dict[str, Any]
    actions: Sequence[Any]
    rewards: list[float]
    terminated: bool
    infos: dict[str, list[Any]]


def record_episode(env: gym.Env[Any, Any], reset: Reset, actions: Sequence[Any]) -> Episode:
    """Reset an environment whose `info` is numeric, and take the actions in it.

    Raises:
        InputError: The observations wouldn't fit in memory.
    """
    observation, info = env.reset(seed=reset.seed, options=reset.options)
    _check_memory(sum(array.nbytes for array in observation.values()), len(actions))
    observations = {
        key: np.empty((len(actions) + 1, *array.shape), array.dtype)
        for key, array in observation.items()
    }
    infos: dict[str, list[Any]] = {key: [] for key in info}
    rewards, terminated = [], False
    for step in range(len(actions) + 1):
        if step:
            observation, reward, terminated, _, info = env.step(actions[step - 1])
            rewards.append(float(reward))
        for key, column in observations.items():
            column[step] = observation[key]
        for key, values in infos.items():
            values.append(info[key])
    return Episode(reset, observations, actions, rewards, terminated, infos)


def _check_memory(observation_bytes: int, steps: int) -> None:
    needed = _COPIES_WHILE_WRITING * observation_bytes * (steps + 1)
    if needed > (available := psutil.virtual_memory().available):
        raise InputError(
            f"writing an episode of {steps:,} steps, with {observation_bytes:,} bytes in each "
            f"observation, needs about {needed / 2**30:.1f} GiB of memory, and "
            f"{available / 2**30:.1f} GiB is available. Observations are smaller in GraphDispatch, "
            'and with the argument observation="compact" or, in GraphPlacement, "local"'
        )
