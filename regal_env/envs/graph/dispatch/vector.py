"""The vector environment that `gym.make_vec` creates for GraphDispatch."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from regal_env._jit.arrays import Bools, Ints
from regal_env._jit.threads import run_in_parts
from regal_env.envs.graph.dispatch.arrays import Indices
from regal_env.envs.graph.dispatch.batch import (
    DispatchBatch,
    ObservationArrays,
    accept_actions,
    compare_with_last_step,
)
from regal_env.envs.graph.dispatch.env import GraphDispatchEnv
from regal_env.envs.graph.dispatch.layout import NUM_CANDIDATES
from regal_env.envs.graph.evaluation_pass import FINISHED
from regal_env.envs.graph.problem_source import SOURCE_ATTRIBUTES
from regal_env.envs.graph.vector import GraphVectorEnv
from regal_env.envs.vector import Arrays, Info, StepResult

_INT64 = np.dtype(np.int64)


class GraphDispatchVectorEnv(GraphVectorEnv):
    """A batch of `GraphDispatchEnv` episodes, which `gym.make_vec` creates.

    Its episodes may have different graphs, hardware and numbers of devices.

    Args:
        num_envs: The number of environments.
        autoreset_mode: An `AutoresetMode`, or `"next-step"`, `"same-step"` or `"disabled"`.
        threads: The number of threads that share a step. It doesn't affect the results.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        max_episode_steps: Truncate episodes after this many steps. None or -1 means no limit.
        disable_env_checker: Accepted for compatibility with `gym.make`, and ignored.
        **options: The arguments of `GraphDispatchEnv`. The whole batch shares one `cache`.
    """

    _make_single = GraphDispatchEnv
    _envs: tuple[Any, ...]

    def _attach(self) -> None:
        # Users can assign `num_envs`, so no size that compiled code relies on comes from it.
        self._episodes = episodes = DispatchBatch(len(self._envs))
        self._ended, self._rewards = episodes.ended, episodes.rewards
        episodes.elapsed = self._elapsed
        self._requested = np.zeros(len(self._envs), np.int64)
        for position, env in enumerate(self._envs):
            env.evaluation_pass = self._passes[position] if self._passes else None
            env._join(episodes, position, env._snapshot())
        self._allocate_observations()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the handles, which hold addresses."""
        return vars(self) | {"_episodes": None, "_out": None, "_arrays": {}}

    def _allocate_observations(self) -> None:
        """Give the next observations arrays of their own, which spares copying them."""
        self._out = ObservationArrays.new(len(self._envs))
        self._arrays = self._out.by_key()
        if self._envs[0]._has_indices:
            self._arrays["indices"] = np.empty((len(self._envs), NUM_CANDIDATES, 3), np.int32)

    def _write_indices(self, first: int, end: int) -> None:
        if "indices" in self._arrays:
            self._arrays["indices"][first:end] = self._episodes.indices(first, end)

    def _require_episodes(self) -> None:
        if not self._episodes.is_started():
            raise gym.error.ResetNeeded("an environment has no episode: call reset()")

    def set_members_attr(self, envs: Sequence[Any], name: str, values: Sequence[Any]) -> None:
        """Set an attribute of some of the environments.

        Args:
            envs: Members of `self.envs`.
            name: The attribute's name.
            values: A value for each of `envs`.
        """
        if name not in SOURCE_ATTRIBUTES:
            super().set_members_attr(envs, name, values)
            return
        with self.lock:
            GraphDispatchEnv.assign_all(envs, name, values)

    def _reset(
        self, seed: int | Sequence[int | None] | None, options: Info | None
    ) -> tuple[Arrays, Info]:
        if self.copy:
            self._allocate_observations()
        observations, info = super()._reset(seed, options)
        self._require_episodes()
        self._episodes.observe(0, len(self._envs), self._out, 0)
        self._write_indices(0, len(self._envs))
        return observations, info

    def _restart(self, env: int, seed: int | None, options: Info | None) -> None:
        self._envs[env]._start_episode(seed, options)
        self._episodes.observe(env, env + 1, self._out, env)
        self._write_indices(env, env + 1)

    def _reset_envs(self, envs: Ints, seeds: Sequence[int | None], options: Info | None) -> Info:
        for env, seed in zip(envs.tolist(), seeds, strict=True):
            self._restart(env, seed, options)
        return self._info(envs, np.full(len(envs), -1), np.zeros(len(envs), np.bool_))

    def _set_actions(self, actions: Ints) -> None:
        self._requested[:] = self._episodes.actions[:] = actions
        self._begin_step()

    def _begin_step(self) -> None:
        self._require_episodes()
        if self.copy:
            self._allocate_observations()

    def _step_range(self, first: int, end: int) -> None:
        self._episodes.step(first, end, self._out, first)
        self._write_indices(first, end)

    def _info(self, envs: Ints, taken: Ints, is_replaced: Bools) -> Info:
        info = {key: column[envs] for key, column in self._episodes.info.items()}
        info["action"], info["action_replaced"] = taken, is_replaced
        if self._passes:
            info[FINISHED] = np.array([self._passes[env].finished for env in envs.tolist()])
        return info

    def _step_info(self, envs: Ints) -> Info:
        taken = self._episodes.actions[envs]
        return self._info(envs, taken, taken != self._requested[envs])

    def _finish_episodes(self, envs: Ints) -> Info:
        for env in envs.tolist():
            self._envs[env]._finish_episode()
        return {}  # `_step_info` has the results.

    def _observe(self) -> Arrays:
        return dict(self._arrays)

    def _step(self, actions: Any) -> StepResult:
        """Step as the base class does, with less Python under the default settings."""
        is_default = self.autoreset_mode is AutoresetMode.NEXT_STEP and not self._max_episode_steps
        if self._passes or not (is_default and self._has_been_reset):
            return super()._step(actions)
        episodes, count = self._episodes, len(self._envs)
        is_plain = type(actions) is np.ndarray and actions.dtype is _INT64
        if not (is_plain and actions.shape == (count,)):
            actions = self._check_actions(actions)
        while not accept_actions(actions, self._requested, episodes.actions):
            self._check_actions(actions)  # This raises the error.
        self._begin_step()
        had_ended, is_replaced = self._ended.copy(), episodes.info["action_replaced"]
        run_in_parts(self._step_range, count, self.threads)
        flags = is_replaced, had_ended, self._ended, episodes.terminated
        if compare_with_last_step(self._requested, episodes.actions, *flags):
            for env in episodes.terminated.nonzero()[0].tolist():
                self._envs[env]._finish_episode()
            for env in had_ended.nonzero()[0].tolist():
                self._restart(env, None, None)
                episodes.actions[env] = -1
        return (dict(self._arrays), *episodes.step_results())

    def action_masks(self) -> Bools:
        """Return which actions are legal now.

        Returns:
            A boolean array of the shape `[environment, action]`.
        """
        with self.lock:
            self._require_episodes()
            return self._episodes.masks(0, len(self._envs))

    def candidate_indices(self) -> Indices:
        """Return what each action's candidate is about, as `GraphDispatchEnv` does.

        Returns:
            `[environment, action, 3]` The op, the tensor and the device, or -1 where there is none.
        """
        with self.lock:
            self._require_episodes()
            return self._episodes.indices(0, len(self._envs))
