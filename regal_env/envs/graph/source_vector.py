"""The evaluation mode of the native vector graph environments."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from regal_env._jit.arrays import Bools
from regal_env.envs.graph.evaluation_pass import FINISHED, FINISHED_MESSAGE, EvaluationPass
from regal_env.envs.graph.problem_source import ProblemSource
from regal_env.envs.graph.samplers import SpecWithSamplers
from regal_env.envs.vector import Arrays, Info, NativeVectorEnv, StepResult


class ProblemSourceVectorEnv(NativeVectorEnv):
    """A batch of environments whose problems come from a `ProblemSource`.

    In an evaluation, an environment that has no graph left is idle: `_reset_envs` must give it a
    valid observation and set its `_ended` flag, and it then ignores its actions.
    """

    spec: Any = SpecWithSamplers()

    @property
    @abstractmethod
    def problem_source(self) -> ProblemSource:
        """The distribution of the first environment's next problem."""

    @abstractmethod
    def _evaluation_passes(self) -> Sequence[EvaluationPass]:
        """Return each environment's progress through the split, or nothing without `evaluate`."""

    @property
    def evaluation_finished(self) -> bool:
        """Whether `evaluate` is set, and no environment has an episode running or a graph left."""
        idle = self._idle()
        return idle is not None and bool(idle.all())

    def _idle(self) -> Bools | None:
        passes = self._evaluation_passes()
        return np.array([each.finished for each in passes]) if passes else None

    def _reset(
        self, seed: int | Sequence[int | None] | None, options: Info | None
    ) -> tuple[Arrays, Info]:
        """Reset as usual. Unless it stands in for an autoreset, this restarts an evaluation."""
        if passes := self._evaluation_passes():
            mask = (options or {}).get("reset_mask")
            is_automatic = self.autoreset_mode is not AutoresetMode.DISABLED
            if mask is None or (is_automatic and np.all(mask)):
                for each in passes:
                    each.restart()
        observations, info = super()._reset(seed, options)
        return observations, self._with_finished(info) if passes else info

    def _step(self, actions: object) -> StepResult:
        if not self._evaluation_passes():
            return super()._step(actions)
        if self.evaluation_finished:
            raise gym.error.ResetNeeded(FINISHED_MESSAGE)
        result = super()._step(actions)
        self._with_finished(result[-1])
        return result

    def _with_finished(self, info: Info) -> Info:
        """Report every environment's flag, even after a reset of only some of them."""
        info[FINISHED], info[f"_{FINISHED}"] = self._idle(), np.ones(self.num_envs, dtype=np.bool_)
        return info
