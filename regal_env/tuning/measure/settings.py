"""The settings that control how configurations are measured."""

import math
from dataclasses import dataclass
from numbers import Real

from regal_env.core.errors import InputError, whole_number
from regal_env.tuning.measure.measurement import Measurement, Status
from regal_env.tuning.measure.statistics import find_statistic


@dataclass(frozen=True)
class MeasurementSettings:
    """The validated measurement arguments of a `KernelProblem`, which documents each of them."""

    repeats: int
    statistic: str
    timeout: float
    cutoff: float | None
    workers: int | None
    resume: bool

    def __post_init__(self) -> None:
        whole_number("repeats", self.repeats)
        find_statistic(self.statistic)
        if not _is_above(self.timeout, 0):
            raise InputError(f"timeout must be a number of seconds above 0, not {self.timeout!r}")
        if not (self.cutoff is None or _is_above(self.cutoff, 1)):
            raise InputError(f"cutoff must be a factor above 1, or none, not {self.cutoff!r}")
        if self.workers is not None:
            whole_number("workers", self.workers)

    def time_ms(self, measurement: Measurement) -> float:
        """Return the chosen statistic of a measurement's samples, or infinity for a failure."""
        if measurement.status is not Status.OK:
            return math.inf
        return float(find_statistic(self.statistic)(measurement.samples_ms))


def _is_above(value: object, bound: float) -> bool:
    return isinstance(value, Real) and bound < float(value) < math.inf
