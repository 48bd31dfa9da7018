"""The encoding of configurations as input vectors for a surrogate model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regal_agents.tuners.bayes.transfer import TransferRecording
from regal_env import InputError, ParameterSpace
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.tuning import BulkRule, Rule


class ConfigEncoder:
    """A function from configuration numbers to model inputs, each scaled to about `[0, 1]`.

    The inputs are the parameters, the kernel's features, and the log times in other recordings.
    Those that are constant over the sample are dropped.

    Args:
        space: The search space.
        features: The kernel's features by name.
        transfers: The other recordings.
        sample: The numbers of the configurations from which each input's range is estimated.
    """

    def __init__(
        self,
        space: ParameterSpace,
        features: Mapping[str, Rule],
        transfers: Sequence[TransferRecording],
        sample: Ints,
    ) -> None:
        self._space, self._transfers = space, transfers
        self._features = {name: BulkRule(function) for name, function in features.items()}
        self._tables = [value_table(values) for values in space.values.values()]
        positions = space.positions(sample)
        # Ratios of sizes matter more than differences, so non-negative features are log-scaled.
        # A zero is first raised to half of the smallest positive value.
        self._floors = [
            raw[raw > 0].min() / 2 if raw.min() >= 0 and raw.max() > 0 else None
            for raw in evaluate_features(self._features, space, positions)
        ]
        inputs = self._unscaled(positions)
        self._low, self._span = inputs.min(axis=0), np.ptp(inputs, axis=0)
        self._varying = self._span > 0
        self.width = int(self._varying.sum())

    def __call__(self, numbers: Ints) -> Floats:
        inputs = self._unscaled(self._space.positions(numbers)) - self._low
        return np.asarray(inputs[:, self._varying] / self._span[self._varying])

    def _unscaled(self, positions: Ints) -> Floats:
        features = evaluate_features(self._features, self._space, positions)
        pairs = zip(features, self._floors, strict=True)
        return np.column_stack(
            [table[positions[:, axis]] for axis, table in enumerate(self._tables)]
            + [raw if floor is None else np.log(np.maximum(raw, floor)) for raw, floor in pairs]
            + [each.log_times(positions) for each in self._transfers]
        )


def evaluate_features(
    features: Mapping[str, BulkRule], space: ParameterSpace, positions: Ints
) -> list[Floats]:
    """Evaluate each feature on some configurations, and check that the results are finite.

    Each row of `positions` is a configuration, as indices into the parameters' values.
    """
    columns, found = space.columns(positions), []
    for name, feature in features.items():
        results = feature(columns)
        if results.dtype.kind in "SU" or not np.isfinite(results.astype(np.float64)).all():
            raise InputError(
                f"the feature {name!r} must be a finite number for every configuration"
            )
        found.append(results.astype(np.float64))
    return found


def value_table(values: Sequence[Any]) -> Floats:
    """Encode one parameter's values as model inputs, with the shape `[value, input]`.

    Strings are one-hot encoded. Numbers become logarithms if all are positive, and otherwise ranks.
    """
    if any(isinstance(value, str) for value in values):
        return np.eye(len(values))
    numbers = np.array(values, dtype=np.float64)
    ranks = numbers.argsort().argsort().astype(np.float64)
    return (np.log(numbers) if numbers.min() > 0 else ranks)[:, None]
