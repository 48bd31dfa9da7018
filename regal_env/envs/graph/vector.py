"""GraphSchedule and GraphPlacement, as `gym.make_vec` makes them."""

from collections.abc import Sequence
from copy import copy as shallow_copy
from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import AutoresetMode

from regal_env._jit.arrays import Bools, Ints
from regal_env.core.errors import InputError
from regal_env.envs.arguments import warn_of_ignored_attribute
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.info import NO_RESULT, numeric_problem
from regal_env.envs.graph.placement import GraphPlacementEnv
from regal_env.envs.graph.schedule import GraphScheduleEnv
from regal_env.envs.graph.step_batch import Moves
from regal_env.envs.vector import Info, NativeVectorEnv, stack_infos

_VECTOR_ARGUMENTS = ("autoreset_mode", "threads", "copy", "max_episode_steps")


class GraphVectorEnv(NativeVectorEnv):
    """`NativeVectorEnv` lists the arguments. The one `cache`, which all share, is larger."""

    single_class: ClassVar[type[GraphEnv]]

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        copy: bool = True,
        cache: float | str = "1GiB",
        max_episode_steps: int | None = None,
        disable_env_checker: bool | None = None,
        **options: Any,
    ) -> None:
        single = self.single_class(cache=cache, **options)
        super().__init__(
            single, num_envs, autoreset_mode, threads, copy, max_episode_steps, single.lock
        )
        self._numeric_info = single.numeric_info
        # They share one cache and one lock.
        self._envs = tuple(shallow_copy(single) for _ in range(self.num_envs))
        self._attach()

    @property
    def envs(self) -> tuple[GraphEnv, ...]:
        """Each environment. They own what the steps work in, so none can be replaced."""
        return self._envs

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Each environment's attribute or, if that is a method, its result."""
        found = [getattr(env, name) for env in self.envs]
        return tuple(each(*arguments, **keywords) if callable(each) else each for each in found)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """To one value, or to a list or tuple of one for each environment."""
        each = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(each) != self.num_envs:
            raise InputError(f"there are {self.num_envs} environments, and {len(each)} values")
        self.set_members_attr(self.envs, name, each)

    def set_members_attr(self, envs: Sequence[GraphEnv], name: str, values: Sequence[Any]) -> None:
        """`set_attr`, for some of `envs`, with a value for each."""
        if self.single_class.ignores(name) or name in _VECTOR_ARGUMENTS:
            warn_of_ignored_attribute(name)
        with self.lock:
            if name == "graphs":
                GraphEnv.set_graphs(envs, values)
                return
            for env, value in zip(envs, values, strict=True):
                setattr(env, name, value)

    def _attach(self) -> None:
        self._moves = Moves.new(len(self.envs))
        self._ended, self._rewards = self._moves.ended, self._moves.rewards
        for place, env in enumerate(self.envs):
            env.attach(self._moves, self._arrays, place, self._elapsed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._arrays = {name: np.zeros_like(array) for name, array in self._arrays.items()}
        self._elapsed = self._elapsed.copy()  # Ray unpickles arrays as read-only.
        self._attach()

    def _reset_envs(self, envs: Ints, seeds: Sequence[int | None], options: Info | None) -> Info:
        pairs = zip(envs.tolist(), seeds, strict=True)
        return stack_infos([self.envs[env].begin(seed, options) for env, seed in pairs])

    def _set_actions(self, actions: Ints) -> None:
        self._requested = self._moves.actions[:] = actions

    def _step_range(self, first: int, end: int) -> None:
        self.single_class.advance(self._moves[:], first, end)

    def _step_info(self, envs: Ints) -> Info:
        taken = self._moves.actions[envs]
        info = {"action": taken, "action_replaced": taken != self._requested[envs]}
        if not self._numeric_info:
            return info
        members = [self.envs[env] for env in envs.tolist()]
        known = stack_infos([numeric_problem(env.problem, env.graph_index) for env in members])
        return known | info | {key: np.full(len(envs), zero) for key, zero in NO_RESULT.items()}

    def _finish_episodes(self, envs: Ints) -> Info:
        return stack_infos([self.envs[env].settle() for env in envs.tolist()])

    def action_masks(self) -> Bools:
        """Which actions are legal now, [env, action]."""
        with self.lock:
            masks: Bools = self._arrays["action_mask"].astype(np.bool_)
        return masks

    def render(self) -> Any:
        return tuple(env.render() for env in self.envs)


class GraphScheduleVectorEnv(GraphVectorEnv):
    single_class = GraphScheduleEnv


class GraphPlacementVectorEnv(GraphVectorEnv):
    single_class = GraphPlacementEnv
