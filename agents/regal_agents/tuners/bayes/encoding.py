"""Configurations as the inputs of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regal_agents.tuners.bayes.experience import Experience
from regal_env import InputError, ParameterSpace
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.tuning import BulkRule, Rule


class Encoding:
    """The parameters, the kernel's features and other recordings' times, each spanning about 1.

    Args:
        sample: numbers of configurations, over which the spans are found.
    """

    def __init__(
        self,
        space: ParameterSpace,
        features: Mapping[str, Rule],
        experience: Sequence[Experience],
        sample: Ints,
    ) -> None:
        self._space, self._experience = space, experience
        self._features = {name: BulkRule(rule) for name, rule in features.items()}
        self._tables = [value_table(values) for values in space.values.values()]
        positions = space.positions(sample)
        # Sizes act through their ratios, so a feature that can be is taken as a logarithm. Its
        # zero, if it has one, is put one halving below its smallest other value.
        self._floors = [
            raw[raw > 0].min() / 2 if raw.min() >= 0 and raw.max() > 0 else None
            for raw in self._raw_features(positions)
        ]
        inputs = self._unscaled(positions)
        self._varying = np.ptp(inputs, axis=0) > 0
        self._low, self._span = inputs.min(axis=0), np.ptp(inputs, axis=0)
        self.width = int(self._varying.sum())

    def __call__(self, numbers: Ints) -> Floats:
        inputs = self._unscaled(self._space.positions(numbers)) - self._low
        return np.asarray(inputs[:, self._varying] / self._span[self._varying])

    def _unscaled(self, positions: Ints) -> Floats:
        pairs = zip(self._raw_features(positions), self._floors, strict=True)
        return np.column_stack(
            [table[positions[:, axis]] for axis, table in enumerate(self._tables)]
            + [raw if floor is None else np.log(np.maximum(raw, floor)) for raw, floor in pairs]
            + [each.slowness(positions) for each in self._experience]
        )

    def _raw_features(self, positions: Ints) -> list[Floats]:
        return evaluate_features(self._features, self._space, positions)


def evaluate_features(
    features: Mapping[str, BulkRule], space: ParameterSpace, positions: Ints
) -> list[Floats]:
    columns, found = space.columns(positions), []
    for name, feature in features.items():
        answers = feature(columns)
        if answers.dtype.kind in "SU" or not np.isfinite(answers.astype(np.float64)).all():
            raise InputError(f"the feature {name!r} must be a finite number everywhere")
        found.append(answers.astype(np.float64))
    return found


def value_table(values: Sequence[Any]) -> Floats:
    """[value, input]: an input for each of several words; else one, a logarithm if it can be."""
    if any(isinstance(value, str) for value in values):
        return np.eye(len(values))
    numbers = np.array(values, dtype=np.float64)
    ranks = numbers.argsort().argsort().astype(np.float64)
    return (np.log(numbers) if numbers.min() > 0 else ranks)[:, None]
