"""The vector environments that `gym.make_vec` creates for GraphSchedule and GraphPlacement."""

from collections.abc import Sequence
from copy import copy as shallow_copy
from functools import partial
from typing import Any

import numpy as np

from regal_env._jit.arrays import Bools, Ints
from regal_env.core.errors import InputError
from regal_env.envs.arguments import warn_of_ignored_attribute
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.evaluation_pass import EvaluationPass
from regal_env.envs.graph.info import problem_info
from regal_env.envs.graph.placement import GraphPlacementEnv
from regal_env.envs.graph.problem_source import SOURCE_ATTRIBUTES, ProblemSource
from regal_env.envs.graph.schedule import GraphScheduleEnv
from regal_env.envs.graph.source_vector import ProblemSourceVectorEnv
from regal_env.envs.graph.step_batch import StepBatch
from regal_env.envs.vector import Info, stack_infos

_VECTOR_ARGUMENTS = ("autoreset_mode", "threads", "copy", "max_episode_steps")
SHARED_CACHE = "1GiB"


class GraphVectorEnv(ProblemSourceVectorEnv):
    """A batch of graph environments that one compiled call steps together.

    The results are those of Gymnasium's `SyncVectorEnv` over single environments.

    Args:
        num_envs: The number of environments.
        autoreset_mode: An `AutoresetMode`, or `"next-step"`, `"same-step"` or `"disabled"`.
        threads: The number of threads that share a step. It doesn't affect the results.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        max_episode_steps: Truncate episodes after this many steps. None or -1 means no limit.
        disable_env_checker: Accepted for compatibility with `gym.make`, and ignored.
        **options: The single environment's arguments, including `hardware` and its keywords. The
            whole batch shares one `cache` of problems, whose default size is `"1GiB"`.
    """

    def _allocate(self, single: GraphEnv) -> None:
        # The shallow copies share one cache and one lock.
        self._envs = tuple(shallow_copy(single) for _ in range(self.num_envs))
        self._passes = (
            single.evaluation_pass.divide(self.num_envs) if single.evaluation_pass else []
        )
        self._attach()

    @property
    def problem_source(self) -> ProblemSource:
        """The distribution of the first environment's next problem."""
        return self._envs[0].problem_source

    def _evaluation_passes(self) -> Sequence[EvaluationPass]:
        return self._passes

    @property
    def envs(self) -> tuple[GraphEnv, ...]:
        """The single environments. They own the arrays that steps use, so none can be replaced."""
        return self._envs

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Call a method, or read an attribute, of each environment.

        Args:
            name: The name of the method or attribute.
            *arguments: The method's positional arguments.
            **keywords: The method's keyword arguments.

        Returns:
            A result for each environment.
        """
        attributes = [getattr(env, name) for env in self.envs]
        return tuple(
            each(*arguments, **keywords) if callable(each) else each for each in attributes
        )

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Read an attribute of each environment.

        Args:
            name: The attribute's name.

        Returns:
            A value for each environment.
        """
        if name in SOURCE_ATTRIBUTES:  # A sampler is returned, not called.
            return tuple(getattr(env, name) for env in self.envs)
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each environment.

        New `graphs`, `hardware` or a new `task` apply from each environment's next reset.

        Args:
            name: The attribute's name.
            values: One value for all, or a list or tuple with a value for each environment.
        """
        each = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(each) != self.num_envs:
            raise InputError(f"there are {self.num_envs} environments, and {len(each)} values")
        self.set_members_attr(self.envs, name, each)

    def set_members_attr(self, envs: Sequence[GraphEnv], name: str, values: Sequence[Any]) -> None:
        """Set an attribute of some of the environments.

        Args:
            envs: Members of `self.envs`.
            name: The attribute's name.
            values: A value for each of `envs`.
        """
        if name in self.envs[0]._construction_settings().union(_VECTOR_ARGUMENTS):
            warn_of_ignored_attribute(name)
        with self.lock:
            if name in SOURCE_ATTRIBUTES:
                GraphEnv.assign_all(envs, name, values)
                return
            for env, value in zip(envs, values, strict=True):
                setattr(env, name, value)

    def _attach(self) -> None:
        self._batch = StepBatch.new(len(self.envs))
        self._ended, self._rewards = self._batch.ended, self._batch.rewards
        for index, env in enumerate(self.envs):
            env.evaluation_pass = self._passes[index] if self._passes else None
            env.attach(self._batch, self._arrays, index, self._elapsed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._arrays = {name: np.zeros_like(array) for name, array in self._arrays.items()}
        self._elapsed = self._elapsed.copy()  # Ray unpickles arrays as read-only.
        self._attach()

    def _reset_envs(self, envs: Ints, seeds: Sequence[int | None], options: Info | None) -> Info:
        pairs = zip(envs.tolist(), seeds, strict=True)
        return stack_infos([self.envs[env].start_episode(seed, options) for env, seed in pairs])

    def _set_actions(self, actions: Ints) -> None:
        self._requested = self._batch.actions[:] = actions

    def _step_range(self, first: int, end: int) -> None:
        self._envs[0]._step_function()(self._batch[:], first, end)

    def _step_info(self, envs: Ints) -> Info:
        taken = self._batch.actions[envs]
        info = {"action": taken, "action_replaced": taken != self._requested[envs]}
        if self._passes:
            members = [self.envs[env] for env in envs.tolist()]
            info |= stack_infos([env._evaluation_info(env.graph_index) for env in members])
        if not self._numeric_info:
            return info
        members = [self.envs[env] for env in envs.tolist()]
        known = stack_infos([problem_info(env.problem, env.graph_index) for env in members])
        zeros = self.envs[0]._no_result.items()
        return known | info | {key: np.full(len(envs), zero) for key, zero in zeros}

    def _finish_episodes(self, envs: Ints) -> Info:
        return stack_infos([self.envs[env].finish_episode() for env in envs.tolist()])

    def action_masks(self) -> Bools:
        """Return which actions are legal now.

        Returns:
            A boolean array of the shape `[environment, action]`.
        """
        with self.lock:
            masks: Bools = self._arrays["action_mask"].astype(np.bool_)
        return masks

    def render(self) -> Any:
        """Plot each environment's plan so far.

        Returns:
            An RGB array for each environment, or None for each if `render_mode` is None.
        """
        return tuple(env.render() for env in self.envs)


class GraphScheduleVectorEnv(GraphVectorEnv):
    """A batch of `GraphScheduleEnv` episodes, which `gym.make_vec` creates.

    Args:
        num_envs: The number of environments.
        autoreset_mode: An `AutoresetMode`, or `"next-step"`, `"same-step"` or `"disabled"`.
        threads: The number of threads that share a step. It doesn't affect the results.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        max_episode_steps: Truncate episodes after this many steps. None or -1 means no limit.
        disable_env_checker: Accepted for compatibility with `gym.make`, and ignored.
        **options: The arguments of `GraphScheduleEnv`. The whole batch shares one `cache` of
            problems, whose default size is `"1GiB"`.
    """

    _make_single = partial(GraphScheduleEnv, cache=SHARED_CACHE)


class GraphPlacementVectorEnv(GraphVectorEnv):
    """A batch of `GraphPlacementEnv` episodes, which `gym.make_vec` creates.

    Args:
        num_envs: The number of environments.
        autoreset_mode: An `AutoresetMode`, or `"next-step"`, `"same-step"` or `"disabled"`.
        threads: The number of threads that share a step. It doesn't affect the results.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        max_episode_steps: Truncate episodes after this many steps. None or -1 means no limit.
        disable_env_checker: Accepted for compatibility with `gym.make`, and ignored.
        **options: The arguments of `GraphPlacementEnv`. The whole batch shares one `cache` of
            problems, whose default size is `"1GiB"`.
    """

    _make_single = partial(GraphPlacementEnv, cache=SHARED_CACHE)
