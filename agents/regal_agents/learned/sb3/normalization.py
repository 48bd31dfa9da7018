"""Reproducing the `VecNormalize` observation scaling that a saved model was trained with."""

import pickle
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.vec_env import VecNormalize

from regal_agents.learned.graph_network.validation import UNCHANGED_OBSERVATIONS
from regal_agents.sb3.graph_policy import GraphPolicy
from regal_env import InputError
from regal_env.toolkit.files import PathLike, read_file, user_path

_ADVICE = "Give the file that VecNormalize.save wrote as the option vec_normalize"


def normalize_as_trained(
    env: gym.Env[Any, Any], data: Mapping[str, Any], model: PathLike, statistics: PathLike | None
) -> gym.Env[Any, Any]:
    """Apply `VecNormalize`'s saved statistics, or check that the model needs none.

    Args:
        env: An environment with the model's spaces.
        data: The model's attributes, from its zip.
        model: The zip's path, for messages.
        statistics: The file that `VecNormalize.save` wrote, if the user gave one.

    Returns:
        The environment to run the model in. The statistics aren't updated as it runs.
    """
    if statistics is None:
        _check_trained_on_raw_observations(data, model)
        return env
    wrapper = _load(statistics)
    if wrapper.observation_space != data["observation_space"]:
        raise InputError(
            f"{statistics}: these statistics are for other observations than {model}'s"
        )
    if not wrapper.norm_obs or wrapper.norm_obs_keys == []:
        return env
    if issubclass(data["policy_class"], GraphPolicy):
        raise InputError(f"{statistics}: this normalises observations. {UNCHANGED_OBSERVATIONS}")
    if data["num_timesteps"] and data.get("_last_original_obs") is None:
        warnings.warn(
            f"{model} shows no sign of training behind VecNormalize, but {statistics} is applied",
            stacklevel=2,
        )
    # Gymnasium deep-copies the function, and a bound method would fail for lack of a `venv`.
    return TransformObservation(env, lambda raw: wrapper.normalize_obs(raw), env.observation_space)


def _load(path: PathLike) -> VecNormalize:
    if not user_path(path).is_file():
        raise InputError(f"{path}: there is no such file")
    content, message = read_file(path), f"{path}: this isn't a file that VecNormalize.save wrote"
    try:
        wrapper = pickle.loads(content)
    except Exception as error:  # A damaged pickle can raise any exception.
        raise InputError(f"{message}: {error}") from None
    if not isinstance(wrapper, VecNormalize):
        raise InputError(message)
    return wrapper


def _check_trained_on_raw_observations(data: Mapping[str, Any], model: PathLike) -> None:
    """Check a model's zip for signs that it was trained with `VecNormalize`.

    Raise `InputError` if its last observation is outside the observation space, and so was
    normalised. Otherwise, warn only for an on-policy model that used the wrapper, unless its policy
    is a `GraphPolicy`.

    The zip holds no statistics, but it does hold the last observation of training. On-policy
    algorithms save `_last_original_obs` only with `VecNormalize`, even one that normalises only
    rewards. Off-policy algorithms, which have a `buffer_size`, always save it.
    """
    if data.get("_last_original_obs") is None:
        return
    last = data.get("_last_obs")
    if last is not None and not _is_within_bounds(last, data["observation_space"]):
        raise InputError(
            f"{model}: this model was trained behind VecNormalize, on normalised observations. "
            f"{_ADVICE}"
        )
    if "buffer_size" not in data and not issubclass(data["policy_class"], GraphPolicy):
        warnings.warn(
            f"{model} was trained behind VecNormalize, and runs on raw observations, which is "
            f"right only if just its rewards were normalised. {_ADVICE}",
            stacklevel=2,
        )


def _is_within_bounds(batch: Any, space: gym.Space[Any]) -> bool:
    if isinstance(space, gym.spaces.Dict):
        return all(_is_within_bounds(batch[key], each) for key, each in space.items())
    if isinstance(space, gym.spaces.Box):
        return bool(np.all((space.low <= batch) & (batch <= space.high)))
    return True
