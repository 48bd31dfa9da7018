"""`regal/Sgemm-v0`, `regal/BlockSparse-v0` and `regal/Kernel-v0`: tuning a kernel by timing it."""

import math
import os
from collections.abc import Mapping, Sequence
from operator import lt, mul
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from regal_env._jit.arrays import Floats, Ints
from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.core.evaluator import Evaluator
from regal_env.core.problem import Outcome
from regal_env.core.registry import keyword_options, unknown_options
from regal_env.envs.arguments import is_numeric, unexpected_keywords, warn_of_ignored_attribute
from regal_env.envs.locking import EnvLock
from regal_env.envs.rendering import METADATA, check_render_mode, to_rgb_array
from regal_env.tuning.base_problem import TuningProblem
from regal_env.tuning.cases import Cases
from regal_env.tuning.kernel_registry import KernelLike, find_kernel
from regal_env.tuning.measure.measurement import Status
from regal_env.tuning.space.config_functions import Config

if TYPE_CHECKING:
    from regal_env.tuning.problem import KernelProblem

Observation = dict[str, NDArray[np.float32]]

MAX_GAIN = 10.0
_MAX_LOG = 64.0
_STATUS_NUMBERS = {status.value: number for number, status in enumerate(Status)}


class TuningEnv(gym.Env[Any, Ints]):
    """Time configurations of a kernel, one a step, to beat its reference configuration.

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
    - `case`, only if the kernel describes its case: log2(1 + |x|) of each number, with x's sign.

    ## Rewards
    log(best time before the step / best time after it), so they sum to log(reference time / best
    time). A slower configuration, a failure or a repeat earns 0. A repeat is answered from memory.

    ## Episode end
    It terminates after `episode_steps` steps. The last `info` has the `winner` of a final among the
    episode's best, and `winner_time_ms` from that final.

    ## Reset
    If there are `cases`, each reset draws one. `options={"case": ...}` chooses, by an index or by
    any of the kernel's keywords. `info["case"]` has the numbers that describe the case, if any.

    ## Arguments
    - `kernel`, and any of `KernelProblem`'s keywords: `size`, `device`, `repeats`, `store`...
    - `cases`: a list of dicts of the kernel's keywords. By default the kernel's own list, unless a
      keyword that it sets is given here.
    - `episode_steps`.
    - `info`: with `"numeric"`, every `info` has the same keys, and only numbers.
    """

    metadata = METADATA
    family = TuningProblem.family
    space_arguments = ("episode_steps",)
    """The arguments that shape the spaces, besides the problem's. Each is also an attribute."""

    def __init__(
        self,
        kernel: TuningProblem | KernelLike,
        *,
        cases: Sequence[Mapping[str, Any]] | None = None,
        episode_steps: int = 16,
        info: str = "full",
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.render_mode = check_render_mode(render_mode)
        self.episode_steps = whole_number("episode_steps", episode_steps)
        self.numeric_info, self.lock = is_numeric(info), EnvLock()
        self._owns_problem = not isinstance(kernel, TuningProblem)
        self._cases: Cases | None = None
        if not isinstance(kernel, TuningProblem):
            kernel = _make_problem(kernel, options)
            self._cases = Cases(kernel, cases)
        elif given := [*options, *(() if cases is None else ["cases"])]:
            error = InputError(f"this problem is already made, and takes no {', '.join(given)}")
            raise unexpected_keywords(error, given)
        self.problem = kernel
        shape = self.problem.space.shape
        self.action_space = spaces.MultiDiscrete(list(shape))
        self.observation_space = observed = spaces.Dict(
            history=spaces.Box(-MAX_GAIN, MAX_GAIN, (self.episode_steps, len(shape) + 2)),
            best=spaces.Box(-MAX_GAIN, MAX_GAIN, (len(shape) + 2,)),
            progress=spaces.Box(0.0, 1.0, (1,)),
        )
        if self.problem.case:
            observed["case"] = spaces.Box(-_MAX_LOG, _MAX_LOG, (len(self.problem.case),))
        self._scales = [1 / max(size - 1, 1) for size in shape]
        lists = self.problem.space.values.items()
        self._reals = [name for name, values in lists if {*map(type, values)} == {int, float}]
        self._run: Evaluator[Config] | None = None
        # The reference first, then an outcome for each step.
        self._outcomes: list[Outcome[Config]] = []

    @staticmethod
    def over(evaluator: Evaluator[Config], **options: Any) -> "TuningEnv":
        """An environment that spends an evaluator's budget, and shares its memory of repeats."""
        assert isinstance(evaluator.problem, TuningProblem)
        env = TuningEnv(evaluator.problem, **options)
        env._run = evaluator
        return env

    def _fixed_settings(self) -> set[str]:
        """The settings that are read only when the environment is made."""
        from regal_env.tuning.problem import KernelProblem

        names = {*keyword_options(KernelProblem), "cases", "episode_steps", "info", "size"}
        return names.union(getattr(self.problem, "options", ()))

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute, as `set_attr` does, with a warning if that has no effect."""
        if name in self._fixed_settings():
            warn_of_ignored_attribute(name)
        return super().set_wrapper_attr(name, value, force=force)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        with self.lock:
            return self._reset(seed, options)

    def _reset(
        self, seed: int | None, options: dict[str, Any] | None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        info = self._choose_problem(seed is not None, options or {})
        if self.problem.case:
            info["case"] = {name: float(value) for name, value in self.problem.case.items()}
        # Timings drift, so an episode on its own starts afresh. A run keeps one reference, as it
        # keeps its other timings.
        if not self._run:
            self.problem.begin_run(self.np_random)
            self._outcomes = []
        self._outcomes = self._outcomes[:1] or [self.problem.evaluate_reference()]
        reference = self._best = self._outcomes[0]
        self._reference = self.problem.space.nearest(reference.solution)
        self._memory = {self._reference: reference}
        self._best_row = np.array(
            self._row(self.problem.space.position(self._reference), reference), dtype=np.float32
        )
        self._history = np.zeros((self.episode_steps, len(self._best_row)), dtype=np.float32)
        if self.numeric_info:
            position = self.problem.space.position(self._reference)
            return self._observe(), self._numeric_info(position, False, reference, None)
        info |= {"reference": self._shown(reference), "reference_time_ms": reference.cost}
        return self._observe(), info

    def _choose_problem(self, seeded: bool, options: Mapping[str, Any]) -> dict[str, Any]:
        """Set `problem` for the next episode, and return what `info` says of it."""
        known = ["case"] if self._cases else []
        for name in options.keys() - known:
            raise unknown_name("reset option", name, known)
        if self._cases:
            self._cases.choose(self.np_random, options.get("case"))
        return {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        with self.lock:
            step, space = len(self._outcomes) - 1, self.problem.space
            if not 0 <= step < self.episode_steps:
                raise gym.error.ResetNeeded("no episode is under way: call reset()")
            wanted = self._position(action)
            number = space.nearest_to(wanted)
            outcome, taken, before = self._outcome(number), space.position(number), self._best
            self._outcomes.append(outcome)
            self._history[step] = self._row(taken, outcome)
            if outcome.cost < before.cost:
                self._best, self._best_row = outcome, self._history[step]
            terminated, winner = step + 1 == self.episode_steps, None
            if terminated and not self._run:  # A run's winner is settled by `solve`.
                winner = self.problem.winner(sorted(self._outcomes, key=lambda each: each.cost))
            if self.numeric_info:
                info = self._numeric_info(taken, taken != wanted, outcome, winner)
            else:
                info = {
                    "action": np.array(taken),
                    "action_replaced": taken != wanted,
                    "config": self._shown(outcome),
                    "status": outcome.details["status"],
                    "message": outcome.details["message"],
                    "time_ms": outcome.cost,
                    "best_time_ms": self._best.cost,
                    "reference_time_ms": self._outcomes[0].cost,
                }
                if winner:
                    info |= {"winner": self._shown(winner), "winner_time_ms": winner.cost}
            return self._observe(), math.log(before.cost / self._best.cost), terminated, False, info

    def _numeric_info(
        self,
        taken: list[int],
        replaced: bool,
        outcome: Outcome[Config],
        winner: Outcome[Config] | None,
    ) -> dict[str, Any]:
        """Configurations are given as actions. At a reset, the outcome is the reference's."""
        winning = self.config_to_action(winner.solution) if winner else [-1] * len(taken)
        info = {
            "action": np.array(taken, dtype=np.int64),
            "action_replaced": replaced,
            "status": _STATUS_NUMBERS[outcome.details["status"]],
            "time_ms": float(outcome.cost),
            "best_time_ms": float(self._best.cost),
            "reference_time_ms": float(self._outcomes[0].cost),
            "winner": np.array(winning, dtype=np.int64),
            "winner_time_ms": float(winner.cost) if winner else 0.0,
        }
        if self.problem.case:
            info["case"] = np.array([*self.problem.case.values()], dtype=np.float64)
        return info

    def config_to_action(self, config: Mapping[str, Any]) -> Ints:
        """The action that asks for a configuration."""
        return self.problem.space.position_of(config)

    def _position(self, action: Any) -> list[int]:
        array, shape = np.asarray(action), self.problem.space.shape
        if array.dtype.kind in "iu" and array.shape == (len(shape),):
            position: list[int] = array.tolist()
            if min(position) >= 0 and all(map(lt, position, shape)):
                return position
        raise InputError(f"the action {action!r} isn't in {self.action_space}")

    def _outcome(self, number: int) -> Outcome[Config]:
        if self._run:
            outcome = self._run.outcome(self.problem.space[number])
            # A luckier timing of the reference is no gain over it.
            return self._outcomes[0] if number == self._reference else outcome
        if number not in self._memory:
            self._memory[number] = self._try(number, len(self._outcomes) - 1)
        return self._memory[number]

    def _try(self, number: int, step: int) -> Outcome[Config]:
        return self.problem.evaluate_number(number)

    def _shown(self, outcome: Outcome[Config]) -> Config:
        """A vector environment stacks values in the first one's type, which would make 1 of 1.5."""
        config = dict(outcome.solution)
        for name in self._reals:
            config[name] = float(config[name])
        return config

    def _row(self, position: list[int], outcome: Outcome[Config]) -> list[float]:
        if not outcome.feasible:
            return [*map(mul, position, self._scales), 0, -1]
        gain = math.log(self._outcomes[0].cost / outcome.cost)
        return [*map(mul, position, self._scales), max(-MAX_GAIN, min(gain, MAX_GAIN)), 1]

    def _observe(self) -> Observation:
        progress = np.array([(len(self._outcomes) - 1) / self.episode_steps], dtype=np.float32)
        observation = {
            "history": self._history.copy(),
            "best": self._best_row.copy(),
            "progress": progress,
        }
        if self.problem.case:
            observation["case"] = case_features(np.array([*self.problem.case.values()], float))
        return observation

    def render(self) -> Any:
        """The episode's timings and the best so far, as an RGB array."""
        if self.render_mode is None:
            return None
        from regal_env.tuning.plot import plot_timings

        times = [outcome.cost for outcome in self._outcomes]
        return to_rgb_array(plot_timings(times, self.episode_steps))

    def close(self) -> None:
        if self._owns_problem:
            with self.lock:
                self.problem.close()


def _make_problem(kernel: KernelLike, options: dict[str, Any]) -> "KernelProblem":
    from regal_env.tuning.problem import KernelProblem

    try:
        return KernelProblem(kernel, **options)
    except InputError as error:
        unknown = [name for name in options if name not in keyword_options(KernelProblem)]
        if unknown and isinstance(kernel, str | os.PathLike):
            kernel = find_kernel(os.fspath(kernel))
        if callable(kernel):
            unknown = unknown_options(kernel, unknown)
        if unknown:
            raise unexpected_keywords(error, unknown) from None
        raise


def case_features(numbers: Floats) -> NDArray[np.float32]:
    logs = np.sign(numbers) * np.minimum(np.log2(1 + np.abs(numbers)), _MAX_LOG)
    return np.asarray(logs, dtype=np.float32)
