"""An adapter from the native vector environments to Stable-Baselines3. It needs the `rl` extra."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from regal_env.core.errors import InputError, require_extra
from regal_env.envs.graph.vector import GraphVectorEnv
from regal_env.envs.vector import Info, NativeVectorEnv

require_extra("this module", "rl", "stable_baselines3")

from stable_baselines3.common.vec_env import VecEnv, VecMonitor  # noqa: E402
from stable_baselines3.common.vec_env.base_vec_env import (  # noqa: E402
    VecEnvIndices,
    VecEnvStepReturn,
)


def make_vec_env(env_id: str, n_envs: int = 1, seed: int | None = None, **options: Any) -> VecEnv:
    """Create a native vector environment for Stable-Baselines3, wrapped in a `VecMonitor`.

    Args:
        env_id: The id of a graph environment other than GraphProposal, or of a replay.
        n_envs: The number of environments.
        seed: The seed of the first reset. Environment `i` gets `seed + i`.
        **options: The single environment's arguments, `threads` and `max_episode_steps`.

    Returns:
        A `VecEnv` that any Stable-Baselines3 algorithm accepts.

    Raises:
        InputError: If the id has no native vector environment.

    Examples:
        >>> envs = make_vec_env("regal/SgemmReplay-v0", n_envs=4, seed=0)
        >>> envs.reset()["progress"].shape
        (4, 1)
    """
    if not gym.spec(env_id.rpartition(":")[2]).vector_entry_point:
        raise InputError(
            f"{env_id} has no native vector environment: use Stable-Baselines3's own make_vec_env"
        )
    envs = gym.make_vec(env_id, n_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options)
    assert isinstance(envs, NativeVectorEnv)
    monitored = VecMonitor(NativeVecEnv(envs))
    monitored.seed(seed)
    return monitored


class NativeVecEnv(VecEnv):
    """A Stable-Baselines3 `VecEnv` that wraps a native vector environment.

    Its results are those of a `DummyVecEnv` over single environments.

    Args:
        envs: The result of `gym.make_vec` with `autoreset_mode="same-step"` and `copy=True`.
    """

    def __init__(self, envs: NativeVectorEnv) -> None:
        if envs.autoreset_mode is not AutoresetMode.SAME_STEP or not envs.copy:
            raise InputError(
                "Stable-Baselines3 needs autoreset_mode='same-step', and copy=True, as it reads "
                "an observation after the next step"
            )
        self.vector_env = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        """Reset every environment, with the seeds and options that were set since the last reset.

        Environments that have equal options are reset in one call.

        Returns:
            The batched observations.
        """
        pending = np.ones(self.num_envs, dtype=np.bool_)
        group = pending.copy()  # The first reset must cover every environment.
        while pending.any():
            options = self._options[pending.argmax()]
            observations, info = self.vector_env.reset(
                seed=self._seeds, options=options | {"reset_mask": group}
            )
            self._store_reset_infos(group, _split_info(info, self.num_envs))
            pending &= [each != options for each in self._options]
            group = pending & [each == self._options[pending.argmax()] for each in self._options]
        self._reset_seeds()
        self._reset_options()
        return observations

    def _store_reset_infos(self, reset: NDArray[np.bool_], infos: list[Info]) -> None:
        for env in reset.nonzero()[0]:
            self.reset_infos[env] = infos[env]

    def step_async(self, actions: NDArray[Any]) -> None:
        """Store the actions that `step_wait` will take.

        Args:
            actions: An action for each environment.
        """
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Take the stored actions, and reset the environments whose episodes end.

        Returns:
            The batched observations, rewards and done flags, and an `info` for each environment.
        """
        observations, rewards, terminated, truncated, info = self.vector_env.step(self._actions)
        ended = terminated | truncated
        infos = _split_info(info, self.num_envs)
        self._store_reset_infos(ended, infos)
        for env in ended.nonzero()[0]:
            entry = infos[env]
            infos[env] = entry.pop("final_info") | {"terminal_observation": entry.pop("final_obs")}
        for entry in infos:
            entry["TimeLimit.truncated"] = False
        for env in truncated.nonzero()[0]:
            infos[env]["TimeLimit.truncated"] = not terminated[env]
        return observations, rewards.astype(np.float32), ended, infos

    def _members(self, indices: VecEnvIndices) -> list[Any]:
        if not hasattr(self.vector_env, "envs"):
            raise InputError("a native replay has no object for each environment, to call or set")
        return [self.vector_env.envs[index] for index in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Read an attribute of each environment.

        Args:
            attr_name: The attribute's name.
            indices: The environments to use. The default is all of them.

        Returns:
            A value for each environment. A replay has no object for each environment, so every
            value is then the vector environment's attribute.
        """
        if not hasattr(self.vector_env, "envs"):
            return [getattr(self.vector_env, attr_name) for _ in self._get_indices(indices)]
        return [getattr(member, attr_name) for member in self._members(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of each graph environment. Replays don't support this.

        Args:
            attr_name: The attribute's name.
            value: Its new value.
            indices: The environments to use. The default is all of them.
        """
        members = self._members(indices)
        assert isinstance(self.vector_env, GraphVectorEnv)
        self.vector_env.set_members_attr(members, attr_name, [value] * len(members))

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        """Call a method of each graph environment. Replays don't support this.

        Args:
            method_name: The method's name.
            *arguments: Its positional arguments.
            indices: The environments to use. The default is all of them.
            **keywords: Its keyword arguments.

        Returns:
            The result of each call.
        """
        return [getattr(env, method_name)(*arguments, **keywords) for env in self._members(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Report that no environment is wrapped, as native environments can't be.

        Args:
            wrapper_class: The wrapper to look for.
            indices: The environments to use. The default is all of them.

        Returns:
            False for each environment.
        """
        return [False for _ in self._get_indices(indices)]

    def get_images(self) -> Sequence[NDArray[Any] | None]:
        """Render every environment.

        Returns:
            An RGB array for each environment, or None for each if there is no render mode.
        """
        frames: Any = self.vector_env.render()
        return list(frames)

    def close(self) -> None:
        """Close the wrapped vector environment."""
        self.vector_env.close()


def _split_info(info: Info, count: int) -> list[Info]:
    """Split a vector `info` into one dict per environment, as `DictInfoToList` does, but faster."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, values in info.items():
        if key.startswith("_") and key[1:] in info:
            continue
        if isinstance(values, dict):
            values = _split_info(values, count)
        elif values.ndim == 1:
            values = values.tolist()
        for env in info[f"_{key}"].nonzero()[0].tolist():
            infos[env][key] = values[env]
    return infos
