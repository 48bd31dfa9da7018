"""The part of GraphDispatch that owns an episode, in a batch of its own or in a shared one."""

import math
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError
from regal_env.envs.graph.dispatch.arrays import Capacity, EpisodeState
from regal_env.envs.graph.dispatch.batch import (
    NO_DECISIONS,
    DispatchBatch,
    ObservationArrays,
    Reference,
)
from regal_env.envs.graph.dispatch.cache import InstanceCache
from regal_env.envs.graph.dispatch.instances import Instance, PlanResult, step_log
from regal_env.envs.graph.dispatch.layout import NEXT_PAGE, OTHER_DEVICES
from regal_env.envs.graph.dispatch.state import DispatchState
from regal_env.envs.graph.source_env import ProblemSourceEnv
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.plan_steps import to_plan

_NO_RESULT = PlanResult(0.0, 0.0, False, 0.0, 0)
# Compiled code holds the addresses of these attributes' arrays, so a copy allocates new ones.
_NOT_COPIED = ("_batch", "_position", "_state", "_capacity", "_instance", "_make_problem")


class DispatchMember(ProblemSourceEnv[np.int64]):
    """An environment that loads, saves and finishes the episodes at one position of a batch."""

    _cache: InstanceCache
    _graph_index: int | None = None
    _problem: GraphProblem | None = None
    _result = _NO_RESULT
    _last_plan: Plan | Callable[[], Plan] | None = None

    def _join(self, batch: DispatchBatch, position: int, snapshot: DispatchState | None) -> None:
        """Take a position in a batch, and continue any earlier episode there."""
        self._batch, self._position = batch, position
        self._instance: Instance | None = None
        self._state: Reference[EpisodeState] | None = None
        self._capacity = Capacity(0, 0, 0, 0, 0)
        if snapshot:
            result = self._result
            self._restore(Instance.of(snapshot.problem, self._cache.log_rewards), snapshot)
            self._problem = snapshot.problem
            self._batch.ended[position] |= self.evaluation_finished
            self._set_result(result)

    def _snapshot(self) -> DispatchState | None:
        return self.get_state() if self._instance else None

    def __getstate__(self) -> tuple[dict[str, Any], DispatchState | None]:
        with self.lock:
            snapshot = self._snapshot()
            attributes = {k: v for k, v in vars(self).items() if k not in _NOT_COPIED}
            return attributes | {"evaluation_pass": copy(self.evaluation_pass)}, snapshot

    def __setstate__(self, state: tuple[dict[str, Any], DispatchState | None]) -> None:
        """Allocate the copy's own arrays, and replay the episode's steps in them."""
        attributes, snapshot = state
        vars(self).update(attributes)
        self._join(DispatchBatch(1), 0, snapshot)

    def _current(self) -> tuple[Instance, EpisodeState]:
        if self._instance is None or self._state is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self._instance, self._state.value

    @property
    def problem(self) -> GraphProblem:
        """The current episode's problem. It is created when it is first read."""
        with self.lock:
            self._current()
            if self._problem is None:
                self._problem = self._make_problem()
            return self._problem

    @property
    def last_plan(self) -> Plan | None:
        """The plan of the episode that ended most recently. It is created when it is first read."""
        with self.lock:
            if callable(self._last_plan):
                self._last_plan = self._last_plan()
            return self._last_plan

    @property
    def graph_index(self) -> int | None:
        """The position of the current graph in `graphs`, or None if it came from elsewhere."""
        return self._graph_index

    def _load(
        self,
        instance: Instance,
        make_problem: Callable[[], GraphProblem],
        decisions: Ints = NO_DECISIONS,
    ) -> bool:
        """Start an episode, take decisions, and return whether they were all legal."""
        batch, position = self._batch, self._position
        self._instance = self._problem = None
        previous = self._capacity, self._state
        self._capacity, self._state = self._cache.take_state(instance.capacity)
        references = instance.packed.data, instance.data, self._state
        is_legal = batch.start(position, *references, decisions)
        if previous[1]:  # Until now, the batch had a handle to it.
            self._cache.return_state(previous[0], previous[1])
        self._instance, self._make_problem = instance, make_problem
        self._set_graph_index(self._graph_index)
        batch.info["memory_limit"][position] = instance.memory_limit
        batch.info["lower_bound"][position] = instance.scorer.bound
        self._set_result(_NO_RESULT)
        return is_legal

    def _set_graph_index(self, index: int | None) -> None:
        self._graph_index = index
        self._batch.info["graph_index"][self._position] = -1 if index is None else index

    def _set_result(self, result: PlanResult) -> None:
        self._result, info, position = result, self._batch.info, self._position
        for key, value in zip(PlanResult._fields, result, strict=True):
            info[key][position] = value

    def _restore(self, instance: Instance, state: DispatchState) -> None:
        """Rebuild a snapshot. If it is illegal, the episode is left at its last legal step."""
        is_legal = self._load(instance, lambda: state.problem, state.decisions(instance))
        batch, position, out = self._batch, self._position, ObservationArrays.new(1)
        for action, count in ((NEXT_PAGE, state.page), (OTHER_DEVICES, state.device_page)):
            for _ in range(count):
                if not (is_legal := is_legal and batch.masks(position, position + 1)[0, action]):
                    break
                batch.actions[position] = action
                batch.step(position, position + 1, out, 0)
        if not is_legal:
            raise InputError("this state's steps aren't legal for its problem")

    def get_state(self) -> DispatchState:
        """Take a snapshot of the current episode, for tree search.

        Returns:
            A snapshot for `set_state`. It doesn't include the generator that samples graphs.
        """
        with self.lock:
            instance, state = self._current()
            is_chosen, progress = step_log(state)["is_chosen"].copy(), state.progress[0]
            pages = int(progress.page), int(progress.device_page)
            return DispatchState(self.problem, instance.steps_of(state), is_chosen, *pages)

    def _finish_episode(self) -> None:
        """Evaluate the finished plan, and correct the last reward with its exact score."""
        instance, state = self._current()
        result, steps, starts = self._cache.evaluate(instance, state)
        exact = math.log(result.score) if self._cache.log_rewards else result.score
        self._batch.rewards[self._position] += state.progress["potential"].item() - exact
        self._last_plan = partial(to_plan, instance.packed.graph, instance.hardware, steps, starts)
        self._set_result(result)

    def _plot(self) -> Any:
        from regal_env.graph.viz.plot import plot_steps

        instance, state = self._current()
        return plot_steps(self.problem, instance.steps_of(state))
