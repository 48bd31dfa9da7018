"""What the native vector environments share: checking, threads, autoreset and `info`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.threads import run_in_parts
from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.envs.locking import EnvLock

Arrays = dict[str, NDArray[Any]]
Info = dict[str, Any]
"""Here, of some environments: an array with an entry for each, or a dict of such."""

_MODES = {
    "next-step": AutoresetMode.NEXT_STEP,
    "same-step": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}


class NativeVectorEnv(VectorEnv[Any, Any, Any], ABC):
    """Environments that one compiled call steps together.

    It gives what `SyncVectorEnv` would over single environments, for any number of threads.

    ## Arguments
    The single environment's, and:
    - `autoreset_mode`: an `AutoresetMode`, or `"next-step"`, `"same-step"` or `"disabled"`.
    - `threads`: how many share a step.
    - `copy`: with False, every observation is the same arrays, which the next step overwrites.
    - `max_episode_steps`: truncates episodes, as Gymnasium's `TimeLimit` does. None or -1 doesn't.
    - `disable_env_checker`: accepted as by `gym.make`. The checker has nothing to report here.
    """

    _ended: Bools
    """[env] which `_advance` passes over, and sets."""
    _rewards: Floats

    def __init__(
        self,
        single: gym.Env[Any, Any],
        num_envs: int,
        autoreset_mode: AutoresetMode | str,
        threads: int,
        copy: bool,
        max_episode_steps: int | None,
        lock: EnvLock,
    ) -> None:
        self.lock = lock
        self._max_episode_steps = None
        if max_episode_steps is not None and max_episode_steps != -1:
            self._max_episode_steps = whole_number("max_episode_steps", max_episode_steps)
        self.num_envs = whole_number("num_envs", num_envs)
        self.threads, self.copy = whole_number("threads", threads), copy
        self.autoreset_mode = _find_mode(autoreset_mode)
        self.metadata = {**single.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = single.render_mode
        self.single_observation_space = single.observation_space
        self.single_action_space = actions = single.action_space
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self.action_space = batch_space(actions, self.num_envs)
        # Compiled code relies on these, so they are kept apart from the public spaces.
        self._choices = np.array(getattr(actions, "nvec" if actions.shape else "n"))
        self._action_shape = (self.num_envs, *self._choices.shape)
        self._elapsed = np.zeros(self.num_envs, dtype=np.int64)
        self._arrays: Any = create_empty_array(single.observation_space, self.num_envs)
        self._has_begun = False

    def __copy__(self) -> Self:
        """Two that shared their arrays would step each other's episodes."""
        return deepcopy(self)

    @abstractmethod
    def _begin(self, envs: Ints, seeds: Sequence[int | None], options: Info | None) -> Info:
        """Reset some environments."""

    @abstractmethod
    def _load(self, actions: Ints) -> None:
        """Hand over the next step's actions, which are all in the space."""

    @abstractmethod
    def _advance(self, first: int, end: int) -> None:
        """Step a range of the environments, without the GIL."""

    @abstractmethod
    def _step_info(self, envs: Ints) -> Info: ...

    @abstractmethod
    def _settle(self, envs: Ints) -> Info:
        """Complete the rewards of environments that have just ended, and give their last `info`."""

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Arrays, Info]:
        """Environment `i` gets `seed + i`. `options["reset_mask"]` chooses which are reset."""
        with self.lock:
            return self._reset(seed, options)

    def _reset(
        self, seed: int | Sequence[int | None] | None, options: Info | None
    ) -> tuple[Arrays, Info]:
        if seed is None or isinstance(seed, int | Integral):
            super().reset(seed=None if seed is None else int(seed))
            seed = [None if seed is None else int(seed) + env for env in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise InputError(f"there are {self.num_envs} environments, and {len(seed)} seeds")
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, dtype=np.bool_)))
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,) or not mask.any():
            raise InputError(f"reset_mask must be {self.num_envs} booleans, some true: not {mask}")
        if not (self._has_begun or mask.all()):
            raise gym.error.ResetNeeded("the first reset() is of every environment")
        envs = mask.nonzero()[0]
        info = self._spread(
            {}, envs, self._begin(envs, [seed[env] for env in envs.tolist()], options)
        )
        self._elapsed[envs], self._has_begun = 0, True
        return self._observe(), info

    def step(self, actions: Any) -> tuple[Arrays, Floats, Bools, Bools, Info]:
        with self.lock:
            return self._step(actions)

    def _step(self, actions: Any) -> tuple[Arrays, Floats, Bools, Bools, Info]:
        mode, waiting, limit = self.autoreset_mode, self._ended.copy(), self._max_episode_steps
        if limit:
            waiting |= self._elapsed >= limit
        if not self._has_begun or (mode is AutoresetMode.DISABLED and waiting.any()):
            raise gym.error.ResetNeeded("an environment has no episode under way: call reset()")
        self._load(self._checked(actions))
        # A truncated episode takes one more step here, which the reset below discards.
        run_in_parts(self._advance, len(waiting), self.threads)
        terminated, truncated = self._ended & ~waiting, np.zeros(len(waiting), np.bool_)
        if limit:
            self._elapsed += 1
            truncated = (self._elapsed >= limit) & ~waiting
        ended = terminated.nonzero()[0]
        last = self._settle(ended) if len(ended) else {}
        rewards = np.where(waiting, 0.0, self._rewards)
        info: Info = {}
        if mode is AutoresetMode.SAME_STEP and (len(ended) or (limit and truncated.any())):
            done = (terminated | truncated).nonzero()[0]
            finals = [{key: own[env].copy() for key, own in self._arrays.items()} for env in done]
            final = {"final_obs": objects(finals), "final_info": self._step_info(done)}
            self._spread(info, done, final)
            self._spread(info["final_info"], ended, last)
            waiting, last = waiting | terminated | truncated, {}
        if len(going := (~waiting).nonzero()[0]):
            self._spread(info, going, self._step_info(going))
        if last:
            self._spread(info, ended, last)
        if len(fresh := waiting.nonzero()[0]):
            self._spread(info, fresh, self._begin(fresh, [None] * len(fresh), None))
            self._elapsed[fresh] = 0
        return self._observe(), rewards, terminated, truncated, info

    def _checked(self, actions: Any) -> Ints:
        """Compiled code checks no index."""
        given = np.asarray(actions)
        if given.dtype.kind not in "iu" or given.shape != self._action_shape:
            raise InputError(
                f"actions are whole numbers of the shape {self._action_shape}, "
                f"not {given.dtype} of the shape {given.shape}"
            )
        own = given.astype(np.int64)  # A copy, which no other thread can change after the check.
        if np.count_nonzero(outside := (own < 0) | (own >= self._choices)):
            env = outside.nonzero()[0][0]
            raise InputError(
                f"environment {env}'s action {given[env]} isn't in {self.single_action_space}"
            )
        return own

    def _observe(self) -> Arrays:
        if not self.copy:
            return dict(self._arrays)
        copies = {name: np.empty_like(array) for name, array in self._arrays.items()}

        def copy_part(first: int, end: int) -> None:
            for name, array in self._arrays.items():
                copies[name][first:end] = array[first:end]

        run_in_parts(copy_part, self.num_envs, self.threads)
        return copies

    def _spread(self, info: Info, envs: Ints, part: Info) -> Info:
        """Add some environments' entries to a vector `info`, with a mask `_key` for each key."""
        mask = np.zeros(self.num_envs, dtype=np.bool_)
        mask[envs] = True
        for key, values in part.items():
            if isinstance(values, dict):
                self._spread(info.setdefault(key, {}), envs, values)
            elif key in info:
                info[key][envs] = values
            elif len(envs) == self.num_envs:
                info[key] = values
            else:
                make = np.empty if values.dtype.hasobject else np.zeros
                info[key] = make((self.num_envs, *values.shape[1:]), values.dtype)
                info[key][envs] = values
            flag = f"_{key}"
            info[flag] = info[flag] | mask if flag in info else mask.copy()
        return info


def _find_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """Gymnasium's own spellings, such as `"NextStep"`, count too."""
    if mode in _MODES:
        return _MODES[str(mode)]
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise unknown_name("autoreset_mode", mode, _MODES) from None


def objects(values: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(values, dtype=object, count=len(values))


def stacked(infos: Sequence[Mapping[str, Any]]) -> Info:
    """Single environments' `info`s, which have the same keys and hold no dicts, as arrays."""
    found: Info = {}
    for key, first in infos[0].items():
        values = [info[key] for info in infos]
        is_numeric = isinstance(first, (int, float, np.ndarray))
        found[key] = np.array(values) if is_numeric else objects(values)
    return found
