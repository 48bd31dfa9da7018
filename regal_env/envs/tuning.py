"""`regal/Sgemm-v0`: tuning a kernel by timing it."""

import math
from collections.abc import Mapping
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.core.evaluator import Evaluator
from regal_env.core.problem import Ints, Outcome
from regal_env.envs.frames import METADATA, check_render_mode, to_rgb_array
from regal_env.tuning.kernel import Kernel
from regal_env.tuning.problem import KernelProblem
from regal_env.tuning.space import Config

Observation = dict[str, NDArray[np.float32]]

_MAX_GAIN = 10.0


class TuningEnv(gym.Env[Any, Ints]):
    """Try configurations of a kernel, one a step, to beat its reference configuration.

    ## Actions
    `MultiDiscrete`: for each parameter, the index of a value. A configuration that breaks the
    constraints or the device's limits is replaced by the nearest that doesn't
    (`ParameterSpace.repair`). `info["action"]` and `info["config"]` are what was run, and
    `info["action_replaced"]` says whether it was a replacement.

    ## Observations
    A *row* is a configuration's indices scaled to [0, 1], then its gain, log(reference time / its
    time), then 1 if it worked, and -1 if it failed.
    - `history`, [episode_steps, parameters + 2]: a row for each step so far, then zeros.
    - `best`, [parameters + 2]: the row of the best so far, at first the reference's.
    - `progress`, [1]: the share of the episode that has passed.

    ## Rewards
    log(best time before the step / best time after it), so they sum to log(reference time / best
    time). A slower configuration, a failure or a repeat earns 0. A repeat is answered from memory.

    ## Episode end
    It terminates after `episode_steps` steps. The last `info` has the `winner`, and
    `winner_time_ms` from a fresh timing.

    ## Arguments
    - `kernel`, and any of `KernelProblem`'s keywords: `size`, `device`, `repeats`, `timeout`.
    - `episode_steps`.
    """

    metadata = METADATA
    family = KernelProblem.family
    space_arguments = ("episode_steps",)
    """The arguments that shape the spaces, besides the problem's. Each is also an attribute."""

    def __init__(
        self,
        kernel: KernelProblem | Kernel | str,
        *,
        episode_steps: int = 16,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.render_mode = check_render_mode(render_mode)
        self.episode_steps = whole_number("episode_steps", episode_steps)
        if isinstance(kernel, KernelProblem) and options:
            raise InputError(f"a KernelProblem is already made, and takes no {', '.join(options)}")
        self._owns_problem = not isinstance(kernel, KernelProblem)
        self.problem = (
            kernel if isinstance(kernel, KernelProblem) else KernelProblem(kernel, **options)
        )
        shape = self.problem.space.shape
        self.action_space = spaces.MultiDiscrete(list(shape))
        self.observation_space = spaces.Dict(
            history=spaces.Box(-_MAX_GAIN, _MAX_GAIN, (self.episode_steps, len(shape) + 2)),
            best=spaces.Box(-_MAX_GAIN, _MAX_GAIN, (len(shape) + 2,)),
            progress=spaces.Box(0.0, 1.0, (1,)),
        )
        self._run: Evaluator[Config] | None = None
        # The reference first, then an outcome for each step.
        self._outcomes: list[Outcome[Config]] = []
        self._evaluator: Evaluator[Config]

    @classmethod
    def over(cls, evaluator: Evaluator[Config], **options: Any) -> Self:
        """An environment that spends an evaluator's budget, and shares its memory of repeats."""
        assert isinstance(evaluator.problem, KernelProblem)
        env = cls(evaluator.problem, **options)
        env._run = evaluator
        return env

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        for name in options or {}:
            raise unknown_name("reset option", name, [])
        # Timings drift, so an episode on its own starts afresh. A run keeps one reference, as it
        # keeps its other timings.
        if self._run and self._outcomes:
            del self._outcomes[1:]
        else:
            self._outcomes = [self.problem.evaluate_reference()]
        self._evaluator = self._run or Evaluator(self.problem, self.episode_steps)
        reference = self._outcomes[0]
        info = {"reference": dict(reference.solution), "reference_time_ms": reference.cost}
        return self._observe(), info

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 < len(self._outcomes) <= self.episode_steps:
            raise gym.error.ResetNeeded("no episode is under way: call reset()")
        position, space = np.asarray(action), self.problem.space
        if position.dtype.kind not in "iu" or position.astype(np.int64) not in self.action_space:
            raise InputError(f"the action {action!r} isn't in {self.action_space}")
        before = self._best
        outcome = self._evaluator.outcome(space.config_at(position))
        if outcome.solution == self._outcomes[0].solution:
            outcome = self._outcomes[0]  # A luckier timing of the reference is no gain over it.
        self._outcomes.append(outcome)
        taken, best = space.position_of(outcome.solution), self._best
        info = {
            "action": taken,
            "action_replaced": bool((taken != position).any()),
            "config": dict(outcome.solution),
            "status": outcome.details["status"],
            "message": outcome.details["message"],
            "time_ms": outcome.cost,
            "best_time_ms": best.cost,
            "reference_time_ms": self._outcomes[0].cost,
        }
        terminated = len(self._outcomes) > self.episode_steps
        if terminated and not self._run:  # A run's winner is timed again by `solve`.
            winner = self.problem.confirm(sorted(self._outcomes, key=lambda each: each.cost))
            info |= {"winner": dict(winner.solution), "winner_time_ms": winner.cost}
        return self._observe(), math.log(before.cost / best.cost), terminated, False, info

    def config_to_action(self, config: Mapping[str, Any]) -> Ints:
        """The action that asks for a configuration."""
        return self.problem.space.position_of(config)

    @property
    def _best(self) -> Outcome[Config]:
        return min(self._outcomes, key=lambda outcome: outcome.cost)

    def _row(self, outcome: Outcome[Config]) -> NDArray[np.float32]:
        space = self.problem.space
        scaled = space.position_of(outcome.solution) / np.maximum(np.array(space.shape) - 1, 1)
        gain = math.log(self._outcomes[0].cost / outcome.cost) if outcome.feasible else 0.0
        row = np.array([*scaled, gain, 1 if outcome.feasible else -1], dtype=np.float32)
        return row.clip(-_MAX_GAIN, _MAX_GAIN)

    def _observe(self) -> Observation:
        best, steps = self._row(self._best), self._outcomes[1:]
        history = np.zeros((self.episode_steps, len(best)), dtype=np.float32)
        for step, outcome in enumerate(steps):
            history[step] = self._row(outcome)
        progress = np.array([len(steps) / self.episode_steps], dtype=np.float32)
        return {"history": history, "best": best, "progress": progress}

    def render(self) -> Any:
        """The episode's timings and the best so far, as an RGB array."""
        if self.render_mode is None:
            return None
        from regal_env.tuning.plot import plot_timings

        times = [outcome.cost for outcome in self._outcomes]
        return to_rgb_array(plot_timings(times, self.episode_steps))

    def close(self) -> None:
        if self._owns_problem:
            self.problem.close()
