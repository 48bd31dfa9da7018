"""Stable-Baselines3's `VecEnv`, over the native vector environments. It needs the extra `rl`."""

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
    """Native environments for Stable-Baselines3, with a monitor of their episodes.

    Args:
        options: the single environment's keywords, `threads` and `max_episode_steps`.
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
    """It gives what `DummyVecEnv` would over single environments."""

    def __init__(self, envs: NativeVectorEnv) -> None:
        if envs.autoreset_mode is not AutoresetMode.SAME_STEP or not envs.copy:
            raise InputError(
                "Stable-Baselines3 needs autoreset_mode='same-step', and copy=True, as it reads "
                "an observation after the next step"
            )
        self.vector_env = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        """Environments that `set_options` gave equal options are reset together."""
        pending = np.ones(self.num_envs, dtype=np.bool_)
        group = pending.copy()  # The first reset is of them all, with the first one's options.
        while pending.any():
            options = self._options[pending.argmax()]
            observations, info = self.vector_env.reset(
                seed=self._seeds, options=options | {"reset_mask": group}
            )
            self._note_resets(group, _by_environment(info, self.num_envs))
            pending &= [own != options for own in self._options]
            group = pending & [own == self._options[pending.argmax()] for own in self._options]
        self._reset_seeds()
        self._reset_options()
        return observations

    def _note_resets(self, reset: NDArray[np.bool_], infos: list[Info]) -> None:
        for env in reset.nonzero()[0]:
            self.reset_infos[env] = infos[env]

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.vector_env.step(self._actions)
        ended = terminated | truncated
        infos = _by_environment(info, self.num_envs)
        self._note_resets(ended, infos)
        for env in ended.nonzero()[0]:
            own = infos[env]
            infos[env] = own.pop("final_info") | {"terminal_observation": own.pop("final_obs")}
        for own in infos:
            own["TimeLimit.truncated"] = False
        for env in truncated.nonzero()[0]:
            infos[env]["TimeLimit.truncated"] = not terminated[env]
        return observations, rewards.astype(np.float32), ended, infos

    def _members(self, indices: VecEnvIndices) -> list[Any]:
        if not hasattr(self.vector_env, "envs"):
            raise InputError("a native replay has no object for each environment, to call or set")
        return [self.vector_env.envs[index] for index in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """For a replay, the whole vector environment's."""
        if not hasattr(self.vector_env, "envs"):
            return [getattr(self.vector_env, attr_name) for _ in self._get_indices(indices)]
        return [getattr(member, attr_name) for member in self._members(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        members = self._members(indices)
        assert isinstance(self.vector_env, GraphVectorEnv)
        self.vector_env.set_members_attr(members, attr_name, [value] * len(members))

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        return [getattr(own, method_name)(*arguments, **keywords) for own in self._members(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def get_images(self) -> Sequence[NDArray[Any] | None]:
        frames: Any = self.vector_env.render()
        return list(frames)

    def close(self) -> None:
        self.vector_env.close()


def _by_environment(info: Info, count: int) -> list[Info]:
    """What Gymnasium's `DictInfoToList` gives, in a fraction of its time."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, values in info.items():
        if key.startswith("_") and key[1:] in info:
            continue
        if isinstance(values, dict):
            values = _by_environment(values, count)
        elif values.ndim == 1:
            values = values.tolist()
        for env in info[f"_{key}"].nonzero()[0].tolist():
            infos[env][key] = values[env]
    return infos
