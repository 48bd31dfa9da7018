"""The base class of the native vector environments: validation, threads, autoreset and `info`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.threads import run_in_parts
from regal_env.core.errors import InputError, unknown_name, whole_number

Arrays = dict[str, NDArray[Any]]
Info = dict[str, Any]
"""The `info` of several environments. Each value is an array by environment, or such a dict."""
StepResult = tuple[Arrays, Floats, Bools, Bools, Info]

_NUMERIC = (int, float, np.ndarray)
_MODES = {
    "next-step": AutoresetMode.NEXT_STEP,
    "same-step": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}


class NativeVectorEnv(VectorEnv[Any, Any, Any], ABC):
    """A batch of environments that one compiled call steps together.

    The results are those of Gymnasium's `SyncVectorEnv` over single environments, for any number of
    threads. Calls from several threads run one at a time.

    Args:
        num_envs: The number of environments.
        autoreset_mode: An `AutoresetMode`, or `"next-step"`, `"same-step"` or `"disabled"`.
        threads: The number of threads that share a step. It doesn't affect the results.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        max_episode_steps: Truncate episodes after this many steps, as Gymnasium's `TimeLimit` does.
            None or -1 means no limit.
        disable_env_checker: Accepted for compatibility with `gym.make`, and ignored.
        **options: The single environment's arguments.
    """

    _make_single: ClassVar[Callable[..., Any]]
    """Creates the single environment that provides the spaces, the lock and the settings."""
    _ended: Bools
    """Whether each episode has ended. `_step_range` skips those that have, and updates it."""
    _rewards: Floats

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        copy: bool = True,
        max_episode_steps: int | None = None,
        disable_env_checker: bool | None = None,
        **options: Any,
    ) -> None:
        single = type(self)._make_single(**options)
        self.lock, self._numeric_info = single.lock, single.numeric_info
        self._max_episode_steps = None
        if max_episode_steps is not None and max_episode_steps != -1:
            self._max_episode_steps = whole_number("max_episode_steps", max_episode_steps)
        self.num_envs = whole_number("num_envs", num_envs)
        self.threads, self.copy = whole_number("threads", threads), copy
        self.autoreset_mode = _parse_mode(autoreset_mode)
        self.metadata = {**single.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = single.render_mode
        self.single_observation_space = single.observation_space
        self.single_action_space = actions = single.action_space
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self.action_space = batch_space(actions, self.num_envs)
        # Compiled code relies on these, so it doesn't use the spaces that users can edit.
        self._action_limits = np.array(getattr(actions, "nvec" if actions.shape else "n"))
        self._action_shape = (self.num_envs, *self._action_limits.shape)
        self._elapsed = np.zeros(self.num_envs, dtype=np.int64)
        self._arrays: Any = create_empty_array(single.observation_space, self.num_envs)
        self._has_been_reset = False
        self._allocate(single)

    def __copy__(self) -> Self:
        """Return a deep copy, since two batches that shared arrays would step each other."""
        return deepcopy(self)

    @abstractmethod
    def _allocate(self, single: Any) -> None:
        """Create the state of the episodes, with the settings of a single environment."""

    @abstractmethod
    def _reset_envs(self, envs: Ints, seeds: Sequence[int | None], options: Info | None) -> Info:
        """Reset the given environments, and return their `info`."""

    @abstractmethod
    def _set_actions(self, actions: Ints) -> None:
        """Store the actions of the next step, which have already been validated."""

    @abstractmethod
    def _step_range(self, first: int, end: int) -> None:
        """Step the environments from `first` up to `end`, without holding the GIL."""

    @abstractmethod
    def _step_info(self, envs: Ints) -> Info:
        """Return the `info` of the step that the given environments have just taken."""

    @abstractmethod
    def _finish_episodes(self, envs: Ints) -> Info:
        """Finalise the rewards of episodes that have just ended, and return their results."""

    def _idle(self) -> Bools | None:
        """Return which environments have ended and mustn't be reset, or None if none can be."""
        return None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Arrays, Info]:
        """Reset all of the environments, or some of them.

        Args:
            seed: A seed for each environment, or one integer, so that environment `i` gets
                `seed + i`.
            options: The single environment's reset options. A boolean array under `"reset_mask"`
                selects the environments to reset.

        Returns:
            The batched observations and `info`.
        """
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
        if not (self._has_been_reset or mask.all()):
            raise gym.error.ResetNeeded("the first reset() must reset every environment")
        envs = mask.nonzero()[0]
        info = self._merge_info(
            {}, envs, self._reset_envs(envs, [seed[env] for env in envs.tolist()], options)
        )
        self._elapsed[envs], self._has_been_reset = 0, True
        return self._observe(), info

    def step(self, actions: Any) -> tuple[Arrays, Floats, Bools, Bools, Info]:
        """Take one action in every environment.

        Args:
            actions: An integer array with an action for each environment.

        Returns:
            The batched observations, rewards, `terminated`, `truncated` and `info`.

        Raises:
            InputError: If an action isn't in the action space.
            ResetNeeded: Before the first reset, or if autoreset is disabled and an episode has
                ended.
        """
        with self.lock:
            return self._step(actions)

    def _step(self, actions: Any) -> StepResult:
        mode, needs_reset, limit = self.autoreset_mode, self._ended.copy(), self._max_episode_steps
        if limit:
            needs_reset |= self._elapsed >= limit
        inactive = needs_reset
        if (idle := self._idle()) is not None:
            needs_reset = inactive & ~idle
        if not self._has_been_reset or (mode is AutoresetMode.DISABLED and needs_reset.any()):
            raise gym.error.ResetNeeded("an environment has no running episode: call reset()")
        self._set_actions(self._check_actions(actions))
        # A truncated episode takes one more step here, which the reset below discards.
        run_in_parts(self._step_range, len(needs_reset), self.threads)
        terminated, truncated = self._ended & ~inactive, np.zeros(len(needs_reset), np.bool_)
        if limit:
            self._elapsed += 1
            truncated = (self._elapsed >= limit) & ~inactive
        ended = terminated.nonzero()[0]
        results = self._finish_episodes(ended) if len(ended) else {}
        rewards = np.where(inactive, 0.0, self._rewards)
        info: Info = {}
        if mode is AutoresetMode.SAME_STEP and (len(ended) or (limit and truncated.any())):
            done = (terminated | truncated).nonzero()[0]
            finals = [{k: array[env].copy() for k, array in self._arrays.items()} for env in done]
            final = {"final_obs": object_array(finals), "final_info": self._step_info(done)}
            self._merge_info(info, done, final)
            self._merge_info(info["final_info"], ended, results)
            needs_reset, results = needs_reset | terminated | truncated, {}
        if len(running := (~needs_reset).nonzero()[0]):
            self._merge_info(info, running, self._step_info(running))
        if results:
            self._merge_info(info, ended, results)
        if len(restarted := needs_reset.nonzero()[0]):
            self._merge_info(
                info, restarted, self._reset_envs(restarted, [None] * len(restarted), None)
            )
            self._elapsed[restarted] = 0
        return self._observe(), rewards, terminated, truncated, info

    def _check_actions(self, actions: Any) -> Ints:
        """Return a validated copy of the actions, since compiled code doesn't check indices."""
        given = np.asarray(actions)
        if given.dtype.kind not in "iu" or given.shape != self._action_shape:
            raise InputError(
                f"actions must be integers of the shape {self._action_shape}, "
                f"not {given.dtype} of the shape {given.shape}"
            )
        copied = given.astype(np.int64)  # No other thread can change a copy after the check.
        if np.count_nonzero(outside := (copied < 0) | (copied >= self._action_limits)):
            env = outside.nonzero()[0][0]
            raise InputError(
                f"environment {env}'s action {given[env]} isn't in {self.single_action_space}"
            )
        return copied

    def _observe(self) -> Arrays:
        if not self.copy:
            return dict(self._arrays)
        copies = {name: np.empty_like(array) for name, array in self._arrays.items()}

        def copy_part(first: int, end: int) -> None:
            for name, array in self._arrays.items():
                copies[name][first:end] = array[first:end]

        run_in_parts(copy_part, self.num_envs, self.threads)
        return copies

    def _merge_info(self, info: Info, envs: Ints, part: Info) -> Info:
        """Add some environments' entries to a vector `info`, with Gymnasium's `_key` masks."""
        count = self.num_envs
        # A slice indexes several times faster than an array, and one episode often ends alone.
        rows: Any = slice(env := envs.item(), env + 1) if len(envs) == 1 else envs
        mask = np.zeros(count, dtype=np.bool_)
        mask[rows] = True
        for key, values in part.items():
            if isinstance(values, dict):
                self._merge_info(info.setdefault(key, {}), envs, values)
            elif key in info:
                info[key][rows] = values
            elif len(envs) == count:
                info[key] = values
            else:
                dtype, shape = (
                    values.dtype,
                    count if values.ndim == 1 else (count, *values.shape[1:]),
                )
                info[key] = merged = (np.empty if dtype.hasobject else np.zeros)(shape, dtype)
                merged[rows] = values
            flag = f"_{key}"
            info[flag] = info[flag] | mask if flag in info else mask.copy()
        return info


def _parse_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """Return the autoreset mode for one of our names, or Gymnasium's, such as `"NextStep"`."""
    if mode in _MODES:
        return _MODES[str(mode)]
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise unknown_name("autoreset_mode", mode, _MODES) from None


def object_array(values: Sequence[Any]) -> NDArray[Any]:
    """Return the values as a one-dimensional array of Python objects."""
    return np.fromiter(values, dtype=object, count=len(values))


def stack_infos(infos: Sequence[Mapping[str, Any]]) -> Info:
    """Stack the `info` dicts of single environments, which must be flat and have the same keys."""
    stacked: Info = {}
    for key, first in infos[0].items():
        values = [info[key] for info in infos]
        stacked[key] = np.array(values) if isinstance(first, _NUMERIC) else object_array(values)
    return stacked
