"""`regal/SgemmReplay-v0` and `regal/KernelReplay-v0`: tuning against recorded timings."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.core.problem import Outcome
from regal_env.core.registry import keyword_options
from regal_env.envs.arguments import unexpected_keywords
from regal_env.envs.tuning.live import TuningEnv
from regal_env.tuning.kernel_registry import KernelLike
from regal_env.tuning.replay.problem import replay_problems
from regal_env.tuning.replay.sources import RecordingLike, load_recordings
from regal_env.tuning.space.config_functions import Config


class ReplayEnv(TuningEnv):
    """Look configurations up in a recording, one a step, to beat its reference configuration.

    ## Actions, observations and rewards
    Those of `TuningEnv`. For a known kernel the spaces are the live environment's, however little
    of them was recorded. A configuration that the recording lacks is replaced by the nearest that
    it has.

    ## Episode end
    It terminates after `episode_steps` steps. The last `info` has the `winner`, and its recorded
    time as `winner_time_ms`.

    ## Reset
    Of several recordings, each reset draws one other than the last, and `info["recording"]` names
    it. `options={"recording": index}` chooses.

    ## Arguments
    - `recordings`: a name, a file or a `Recording`, or a list of them. A store gives one for each
      of its cases, or for those that `size`, `device` and `case` choose.
    - `kernel`, `noise`, `statistic`, `parameters`, `objective`: as in `ReplayProblem`.
    - `episode_steps`, `info`: as in `TuningEnv`.
    """

    def __init__(
        self,
        recordings: RecordingLike | Sequence[RecordingLike],
        *,
        kernel: KernelLike | Literal[False] | None = None,
        noise: bool = False,
        statistic: str | None = None,
        size: str | int | None = None,
        device: str | None = None,
        case: str | None = None,
        parameters: str | Sequence[str] | None = None,
        objective: str | None = None,
        episode_steps: int = 16,
        info: str = "full",
        render_mode: str | None = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            error = unknown_name("option", name, keyword_options(ReplayEnv.__init__, skip=1))
            raise unexpected_keywords(error, list(unknown))
        loaded = load_recordings(
            recordings,
            size=size,
            device=device,
            case=case,
            parameters=parameters,
            objective=objective,
        )
        if not loaded:
            raise InputError("the list of recordings is empty")
        self.problems = replay_problems(loaded, kernel=kernel, noise=noise, statistic=statistic)
        self._index: int | None = None
        super().__init__(
            self.problems[0], episode_steps=episode_steps, info=info, render_mode=render_mode
        )

    def _fixed_settings(self) -> set[str]:
        return {*keyword_options(ReplayEnv.__init__, skip=1), "problem"} - {"render_mode"}

    def _numeric_info(self, *arguments: Any) -> dict[str, Any]:
        return super()._numeric_info(*arguments) | {"recording_index": self._index}

    def _choose_problem(self, seeded: bool, options: Mapping[str, Any]) -> dict[str, Any]:
        last = None if seeded else self._index  # A seed alone settles what follows it.
        self._index = choose_recording(self.np_random, len(self.problems), last, options)
        self.problem = self._replay = self.problems[self._index]
        # Drawn at once, as a vector environment must, so that both give the same episodes.
        self._draws = self.np_random.random(self.episode_steps * self._replay.noise).tolist()
        return {"recording": self._replay.recording.name}

    def _try(self, number: int, step: int) -> Outcome[Config]:
        return self._replay.look_up(number, self._draws[step] if self._draws else None)


def choose_recording(
    rng: np.random.Generator, count: int, last: int | None, options: Mapping[str, Any] | None
) -> int:
    """The one that a reset's options name, or else any but the last."""
    if options:
        for name in options.keys() - {"recording"}:
            raise unknown_name("reset option", name, ["recording"])
        index = whole_number("recording", options["recording"], minimum=0)
        if index >= count:
            raise InputError(f"recording must be below {count}, not {index}")
        return index
    if count == 1:
        return 0
    if last is None:
        return int(rng.integers(count))
    return (last + int(rng.integers(1, count))) % count
