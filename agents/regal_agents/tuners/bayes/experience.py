"""What another device's recording says of the configurations at hand."""

import numpy as np

from regal_env import InputError, ParameterSpace, Recording
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.tuning import align, merged_with


class Experience:
    """A recording, in the terms of a space. Rows with values that the space lacks are unused."""

    def __init__(self, recording: Recording, space: ParameterSpace) -> None:
        wide = align(recording, merged_with(space.values, recording))
        positions = np.column_stack(
            [
                np.array([own.index(v) if v in own else -1 for v in wide.values[name]])[column]
                for (name, own), column in zip(space.values.items(), wide.positions.T, strict=True)
            ]
        )
        usable = (positions >= 0).all(axis=1)
        positions, times = positions[usable], wide.times_ms[usable]
        if not np.isfinite(times).any():
            raise InputError(f"{recording.name} has no working configuration of this kernel")
        self._recorded = ParameterSpace(space.values, among=positions)
        logs = np.log(times[np.argsort(self._recorded.cells_at(positions))])
        self._logs = np.minimum(logs, logs[np.isfinite(logs)].max())
        self.best = space.nearest_to(self._recorded.position(int(logs.argmin())))
        """The number, in the space, of the recording's best configuration."""

    def slowness(self, positions: Ints) -> Floats:
        """The log time of the nearest recorded configuration. A failure counts as the slowest."""
        slowness: Floats = self._logs[self._recorded.nearest_to_each(positions)]
        return slowness
