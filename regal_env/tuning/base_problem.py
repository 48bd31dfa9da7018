"""What live tuning and a replay have in common."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regal_env._jit.arrays import Floats
from regal_env.core.problem import Outcome, Parameter, Problem
from regal_env.tuning.history import (
    FailedConfigurationsWarning,
    HistoryRows,
    count_statuses,
    failure_warnings,
)
from regal_env.tuning.space.config_functions import Config, Rule
from regal_env.tuning.space.parameter_space import ParameterSpace


class TuningProblem(Problem[Config]):
    """Find the fastest configuration. Cost and score are milliseconds, and a failure's are inf.

    Attributes:
        space: the configurations that can be tried.
        reference: the one that gains are measured against.
        features: what the kernel declares to help predict a configuration's time.
        case: the numbers that the kernel declares to describe its case, if any.
    """

    family = "kernel"
    space: ParameterSpace
    reference: Config
    features: Mapping[str, Rule]
    case: Mapping[str, float] = MappingProxyType({})

    @abstractmethod
    def evaluate_number(self, number: int) -> Outcome[Config]:
        """Try the configuration `space[number]`."""

    @abstractmethod
    def evaluate_reference(self) -> Outcome[Config]:
        """The reference's time, which no budget is charged for."""

    @abstractmethod
    def winner(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        """The winner among outcomes, best first, with a time that isn't its luckiest."""

    def evaluate(self, solution: Config) -> Outcome[Config]:
        """Try a configuration, or the nearest valid one, which is then the outcome's."""
        return self.evaluate_number(self.space.nearest(solution))

    @property
    def num_keys(self) -> int:
        return len(self.space.shape)

    @property
    def num_solutions(self) -> int:
        return len(self.space)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return tuple(
            Parameter(name, values, ordered=not isinstance(values[-1], str))
            for name, values in self.space.values.items()
        )

    def decode(self, keys: ArrayLike) -> Config:
        """A key for each parameter: [0, 1] is cut into equal parts, one for each value."""
        (row,) = self.check_keys(np.asarray(keys)[None])
        shape = np.array(self.space.shape)
        position = np.minimum((row * shape).astype(np.int64), shape - 1)
        return self.space[self.space.nearest_to(position.tolist())]

    def encode(self, solution: Config) -> Floats:
        return self.keys_of(self.space.nearest(solution))

    def to_parameters(self, solution: Config) -> dict[str, Any]:
        return dict(self.space.repair(solution))

    def keys_of(self, numbers: ArrayLike) -> Floats:
        """Keys that decode to the configurations with these numbers."""
        return (self.space.positions(numbers) + 0.5) / self.space.shape

    def sample_keys(self, rng: np.random.Generator, count: int) -> Floats:
        """Keys of valid configurations, each as likely as any other."""
        return self.keys_of(rng.integers(len(self.space), size=count))

    def from_parameters(self, values: Mapping[str, Any]) -> Config:
        return self.space.repair(values)

    def is_valid(self, solution: Config) -> bool:
        return solution in self.space

    def identity(self, solution: Config) -> Hashable:
        return self.space.nearest(solution)

    def finish_run(
        self, best: Outcome[Config], outcomes: Sequence[Outcome[Config]]
    ) -> Outcome[Config]:
        """Add `status_counts` to the details, and warn if failures put the winner in doubt."""
        if best.feasible:  # Otherwise `solve` warns that nothing worked.
            for message in failure_warnings(best, outcomes, self.reference):
                warnings.warn(message, FailedConfigurationsWarning, stacklevel=3)
        return replace(best, details={**best.details, "status_counts": count_statuses(outcomes)})

    def history_rows(self, outcomes: Sequence[Outcome[Config]]) -> HistoryRows:
        return HistoryRows(outcomes)

    def explain_infeasible(self, best: Outcome[Config]) -> str:
        cause = ": ".join(filter(None, (best.details["status"], best.details["message"])))
        return f"no configuration that was tried worked. One ended as {cause}"


def comparison(time_ms: float, reference_ms: float) -> dict[str, float | None]:
    """A winner's details that set it beside the reference."""
    both_work = math.isfinite(time_ms) and math.isfinite(reference_ms)
    return {
        "reference_time_ms": reference_ms,
        "speedup": reference_ms / time_ms if both_work else None,
    }
