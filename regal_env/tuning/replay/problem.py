"""Tuning against a recording, as a problem for agents."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from regal_env._io.documents import parse_json, validate
from regal_env.core.errors import InputError
from regal_env.core.problem import Outcome
from regal_env.tuning.base_problem import TuningProblem, comparison
from regal_env.tuning.history import FailedConfigurationsWarning
from regal_env.tuning.kernel import Kernel
from regal_env.tuning.kernel_registry import KernelLike, make_kernel
from regal_env.tuning.measure.statistics import summarize
from regal_env.tuning.replay.alignment import align, merged_with, recognise
from regal_env.tuning.replay.recording import STATUSES, Recording
from regal_env.tuning.replay.sources import RecordingLike, load_recordings, the_only
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.space.parameter_space import ParameterSpace

_STATUS_NAMES = [status.value for status in STATUSES]


class ReplayProblem(TuningProblem):
    """Find a recording's fastest configuration, by looking times up.

    Args:
        recording: a `Recording`, a name from `regal-env list`, or a file.
        kernel: the kernel that was recorded, whose parameter values, reference and features the
            replay takes. By default the installed one with the recording's parameters, if any.
            False keeps the recording's own parameters.
        noise: whether an evaluation gives one of the recorded runs, and not the recorded time.
        statistic: work each time out from its runs, as `KernelProblem` does.
        size, device, case: choose among a store's cases.
        parameters: the names of a table's parameter columns, as a list or separated by commas.
            By default they are all columns other than times, results and row numbers.
        objective: `"time"` replays the times of a file that was tuned for something else, such as
            energy. Such a file is otherwise refused.

    Attributes:
        space: the recorded configurations, failed ones included.
        reference: the working configuration nearest to the kernel's or the recording's
            reference. With neither, the first that works.
        case: the kernel's numbers as they were recorded. Any that the recording lacks is 0.
        rows: the recording's row for each of the space's numbers.
        optimum_ms: the best recorded time. It is for reports, and no agent may read it.
    """

    def __init__(
        self,
        recording: RecordingLike,
        *,
        kernel: KernelLike | Literal[False] | None = None,
        noise: bool = False,
        statistic: str | None = None,
        size: str | int | None = None,
        device: str | None = None,
        case: str | None = None,
        parameters: str | Sequence[str] | None = None,
        objective: str | None = None,
    ) -> None:
        loaded = load_recordings(
            recording,
            size=size,
            device=device,
            case=case,
            parameters=parameters,
            objective=objective,
        )
        known = _recorded_kernel(loaded, kernel)
        own = [each for each in loaded if known and each.about.get("source") == known.digest]
        found = the_only(own if kernel and own else loaded)
        found = align(found, known.space.values if known else found.values)
        if noise and np.diff(found.run_starts).max() < 2:
            raise InputError(f"{found.name} has one time a configuration, so no noise to draw")
        if found.failures == len(found):
            raise InputError(f"{found.name}: none of its {len(found):,} configurations worked")
        self.recording = found.with_statistic(statistic) if statistic else found
        self.noise = noise
        self.features = dict(known.features) if known else {}
        self.case = _recorded_case(found, known)
        self.optimum_ms = float(self.recording.times_ms.min())
        self.space = ParameterSpace(found.values, among=found.positions)
        if known and known.space.active:
            space = ParameterSpace(found.values, (), known.space.active, found.positions)
            self.space = space if len(space) == len(found) else self.space
        self.rows = np.argsort(self.space.cells_at(found.positions))
        working = self.space
        if found.failures:
            working = ParameterSpace(
                found.values, among=found.positions[np.isfinite(found.times_ms)]
            )
        self._declared_reference = known.reference if known else found.reference or working[0]
        self.reference = working.repair(self._declared_reference)
        self._reference = self.space.nearest(self.reference)
        self._rng = np.random.default_rng(0)

    def begin_run(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def evaluate_number(self, number: int) -> Outcome[Config]:
        return self.look_up(number, self._rng.random() if self.noise else None)

    def evaluate_reference(self) -> Outcome[Config]:
        return self.look_up(self._reference)

    def look_up(self, number: int, draw: float | None = None) -> Outcome[Config]:
        """The recorded time, or the run that a draw from [0, 1) chooses."""
        recording, row = self.recording, self.rows.item(number)
        time_ms, runs = recording.times_ms.item(row), recording.runs(row)
        if draw is not None and runs:
            time_ms = runs[int(draw * len(runs))]
            runs = (time_ms,)
        status = _STATUS_NAMES[recording.statuses.item(row)]
        details = {"status": status, "message": "", "samples_ms": runs}
        return Outcome(self.space[number], time_ms, time_ms, time_ms < math.inf, details)

    def winner(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        """The one that seemed best, at its recorded time."""
        return self.look_up(self.space.nearest(ranked[0].solution))

    def confirm(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        if self._declared_reference != self.reference and self._declared_reference in self.space:
            status = self.look_up(self.space.nearest(self._declared_reference)).details["status"]
            warnings.warn(
                f"the reference configuration {self._declared_reference} is recorded as {status}, "
                f"so the speedup is measured against {self.reference}",
                FailedConfigurationsWarning,
                stacklevel=3,
            )
        best = self.winner(ranked)
        runs = best.details["samples_ms"]
        more: dict[str, Any] = {
            **comparison(best.cost, self.evaluate_reference().cost),
            "optimum_ms": self.optimum_ms,
            "share_of_optimum": self.optimum_ms / best.cost,
            "statistics": asdict(summarize(runs)) if runs else None,
            "recording": self.recording.name,
            "device": self.recording.about.get("device"),
        }
        return replace(best, details={**best.details, **more})


def replay_problems(
    recordings: Sequence[Recording],
    *,
    kernel: KernelLike | Literal[False] | None = None,
    **options: Any,
) -> list[ReplayProblem]:
    """A problem for each recording, all with the same parameters and values."""
    known = _recorded_kernel(recordings, kernel)
    if known:
        return [ReplayProblem(each, kernel=known, **options) for each in recordings]
    values = reduce(merged_with, recordings, recordings[0].values)
    return [ReplayProblem(align(each, values), kernel=False, **options) for each in recordings]


def _recorded_case(recording: Recording, kernel: Kernel | None) -> dict[str, float]:
    if not (kernel and kernel.case):
        return {}
    name = f"{recording.name}: its case"
    stated = validate(name, parse_json(name, recording.about.get("case", "{}")), dict[str, float])
    if not all(map(math.isfinite, stated.values())):
        raise InputError(f"{name} must be finite numbers, not {stated}")
    return {key: stated.get(key, 0.0) for key in kernel.case}


def _recorded_kernel(
    recordings: Sequence[Recording], kernel: KernelLike | Literal[False] | None
) -> Kernel | None:
    if kernel is False:
        return None
    return recognise(recordings) if kernel is None else make_kernel(kernel)
