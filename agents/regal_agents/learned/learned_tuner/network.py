"""What is learned of a kernel: each known device's times, and how fast times change with inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from regal_agents.tuners.bayes.encoding import evaluate_features, value_table
from regal_env import InputError, TuningProblem
from regal_env.toolkit import Floats, Ints, whole_number
from regal_env.toolkit.tuning import BulkRule

USUAL_LENGTH = 2.0
"""Of inputs that span about 1."""
_MAX_WIDTH = 4096


class PriorNetwork(nn.Module):
    """An input is a parameter's value, or one of the kernel's features.

    Args:
        values: each parameter's.
        features: their names.
        devices: how many recordings it learns.
    """

    low: Tensor
    span: Tensor
    varies: Tensor
    deviation: Tensor

    def __init__(
        self,
        values: Mapping[str, Sequence[Any]],
        features: Sequence[str],
        devices: int,
        width: int = 128,
    ) -> None:
        super().__init__()
        if max(whole_number("width", width), whole_number("devices", devices)) > _MAX_WIDTH:
            raise InputError(f"width and the number of recordings may be up to {_MAX_WIDTH}")
        self.values, self.features = values, features
        self._tables = [_spanning_one(value_table(own)) for own in values.values()]
        inputs = sum(table.shape[1] for table in self._tables) + len(features)
        self.log_times = nn.Sequential(
            nn.Linear(inputs, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, devices),
        )
        self.log_lengths = nn.Parameter(torch.zeros(inputs))
        # The features' ranges, the inputs that the recordings vary, and their log times' spread.
        self.register_buffer("low", torch.zeros(len(features)))
        self.register_buffer("span", torch.ones(len(features)))
        self.register_buffer("varies", torch.ones(inputs))
        self.register_buffer("deviation", torch.ones(()))

    def forward(self, inputs: Tensor) -> Tensor:
        """[row, device] log times, less the device's mean."""
        times: Tensor = self.log_times((4 * inputs - 2) * self.varies)
        return times

    def fits(self, problem: TuningProblem) -> bool:
        own = problem.space.values
        return (
            own.keys() == self.values.keys()
            and all(set(own[name]) <= set(self.values[name]) for name in own)
            and set(self.features) <= problem.features.keys()
        )

    def raw_features(self, problem: TuningProblem, numbers: Ints) -> Floats:
        """[row, feature], on a logarithmic scale that passes through zero."""
        rules = {name: BulkRule(problem.features[name]) for name in self.features}
        found = evaluate_features(rules, problem.space, problem.space.positions(numbers))
        return np.arcsinh(4 * np.reshape(found, (len(rules), len(numbers))).T)

    def inputs(self, problem: TuningProblem, numbers: Ints) -> Floats:
        """Of a problem that it `fits`."""
        own = problem.space.values
        positions, columns = dict(zip(own, problem.space.positions(numbers).T, strict=True)), []
        for (name, known), table in zip(self.values.items(), self._tables, strict=True):
            columns.append(table[[known.index(value) for value in own[name]]][positions[name]])
        low, span = self.low.cpu().numpy(), self.span.cpu().numpy()
        return np.column_stack([*columns, (self.raw_features(problem, numbers) - low) / span])


def _spanning_one(table: Floats) -> Floats:
    span = np.ptp(table, axis=0)
    scaled: Floats = (table - table.min(axis=0)) / np.where(span > 0, span, 1)
    return scaled
