"""The arrays that hold a graph environment's episode: their allocation, sharing and copying."""

from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError
from regal_env.envs.graph.context import EnvState, Observation, ObservationBuffers
from regal_env.envs.graph.problem_cache import CachedProblem, ProblemCache
from regal_env.envs.graph.source_env import ProblemSourceEnv
from regal_env.envs.graph.state import rebuild_episode
from regal_env.envs.graph.step_batch import NativeRef, StepBatch
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.episode import Episode, copy_episode, steps_taken
from regal_env.graph.sim.steps import Steps
from regal_env.graph.sim.tables import Tables

# Compiled code holds the addresses of these attributes' arrays, so a copy allocates new ones.
_NOT_COPIED = ("_batch", "_arrays", "_allocated_for", "_state", "_static")


class BatchMember(ProblemSourceEnv[np.int64]):
    """An environment that steps in one row of a batch's arrays. A single one has its own batch."""

    _write_observation: ClassVar[Callable[[StepBatch, bool], None]]
    """The compiled function that writes a full observation, after a restart if its flag is set."""
    _cache: ProblemCache
    _current: CachedProblem | None
    _buffer_types: dict[str, tuple[tuple[int, ...], Any]]
    """The shape and type of each array of an observation."""

    @property
    def problem(self) -> GraphProblem:
        """The current episode's problem."""
        return self._cached_problem().problem

    def _cached_problem(self) -> CachedProblem:
        with self.lock:
            if self._current is None:
                raise gym.error.ResetNeeded("call reset() first")
            return self._current

    def _attach_own_batch(self, steps: Steps | None) -> None:
        types = self._buffer_types.items()
        arrays = {name: np.zeros((1, *shape), dtype) for name, (shape, dtype) in types}
        self._attach(StepBatch.new(1), arrays, 0, steps)

    def attach(
        self, batch: StepBatch, arrays: Any, index: int, elapsed: Ints | None = None
    ) -> None:
        """Move this environment into a batch, so that it steps and observes in the batch's arrays.

        This is for vector environments. Agents should use `EpisodeBatch`.

        Args:
            batch: The batch's actions, rewards and `ended` flags.
            arrays: The batch's observations, as a dict of arrays whose first axis is the
                environment.
            index: This environment's position in the batch.
            elapsed: The batch's step count for each episode, which a reset sets to zero.
        """
        for name, (shape, dtype) in self._buffer_types.items():
            if (arrays[name].shape[1:], arrays[name].dtype) != (shape, dtype):
                raise InputError(f"the batch's {name} must be {dtype} of the shape {shape} each")
        if not 0 <= index < min(map(len, (*batch, *arrays.values()))):
            raise InputError(f"the batch has no index {index}")
        with self.lock:
            self._batch.ended[0] = True  # The previous batch must not step it any more.
            self._attach(batch, arrays, index, self._steps_so_far())
            self._elapsed = None if elapsed is None else elapsed[index : index + 1]

    def _attach(self, batch: StepBatch, arrays: Any, index: int, steps: Steps | None) -> None:
        self._batch, self._elapsed = batch.view(index), None
        self._batch.ended[0] = True
        self._arrays: Observation = {name: arrays[name][index] for name in self._buffer_types}
        self._allocate_state()
        if (cached := self._current) and steps:
            self._restore(cached, steps)
        self._batch.ended[0] |= self.evaluation_finished

    def _restore(self, cached: CachedProblem, steps: Steps) -> None:
        """Start an episode of a problem, and validate and take the steps of an earlier one."""
        self._load_episode(cached, rebuild_episode(cached.static, steps, cached.order))

    def _steps_so_far(self) -> Steps | None:
        if self._current is None:
            return None
        return Steps(*(column.copy() for column in steps_taken(self._state.value.episode)))

    def _allocate_state(self) -> None:
        largest = self._cache.largest
        self._allocated_for: Tables | None = None  # An interrupted allocation must be repeated.
        self._state = NativeRef(EnvState.new(largest, ObservationBuffers.of(self._arrays)))
        self._allocated_for = largest

    def __getstate__(self) -> tuple[dict[str, Any], Steps | None]:
        with self.lock:
            attributes = {
                name: value for name, value in vars(self).items() if name not in _NOT_COPIED
            }
            attributes["evaluation_pass"] = copy(self.evaluation_pass)
            return attributes, self._steps_so_far()

    def __setstate__(self, state: tuple[dict[str, Any], Steps | None]) -> None:
        """Allocate the copy's own arrays, and replay the episode's steps in them."""
        attributes, steps = state
        vars(self).update(attributes)
        self._attach_own_batch(steps)

    def _observation_function(self) -> Callable[[StepBatch, bool], None]:
        return type(self)._write_observation

    def _load_episode(self, cached: CachedProblem, episode: Episode | None = None) -> None:
        """Start a new episode of a problem, or continue from a copy of `episode`."""
        batch = self._batch
        # If this is interrupted, no step may read freed arrays or a half-written episode.
        batch.ended[0], self._current = True, None
        if self._allocated_for is not self._cache.reserve(cached):
            self._allocate_state()
        batch.bind(cached.static, self._state)
        if episode:
            copy_episode(episode, self._state.value.episode)
        self._observation_function()(batch, not episode)
        for name, values in cached.link_constants.items():
            if name in self._arrays:
                self._arrays[name][: len(values)], self._arrays[name][len(values) :] = values, 0
        self._current = cached
        batch.ended[0] = self._state.value.episode.num_run.item() == cached.size.ops
