"""Transfer learning from a recording of the same kernel on another device or at another size."""

import numpy as np

from regal_env import InputError, ParameterSpace, Recording
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.tuning import align, merged_with


class TransferRecording:
    """A recording mapped onto a search space. Rows with values that the space lacks are ignored."""

    def __init__(self, recording: Recording, space: ParameterSpace) -> None:
        aligned = align(recording, merged_with(space.values, recording))
        positions = np.column_stack(
            [
                np.array([values.index(v) if v in values else -1 for v in aligned.values[name]])[
                    column
                ]
                for (name, values), column in zip(
                    space.values.items(), aligned.positions.T, strict=True
                )
            ]
        )
        usable = (positions >= 0).all(axis=1)
        positions, times = positions[usable], aligned.times_ms[usable]
        if not np.isfinite(times).any():
            raise InputError(f"{recording.name} has no working configuration of this kernel")
        self._recorded = ParameterSpace(space.values, among=positions)
        logs = np.log(times[np.argsort(self._recorded.cells_at(positions))])
        self._log_times: Floats = np.minimum(logs, logs[np.isfinite(logs)].max())
        self.best = space.nearest_to(self._recorded.position(int(logs.argmin())))
        """The number of the space's configuration that is nearest to the recording's best."""

    def log_times(self, positions: Ints) -> Floats:
        """Estimate configurations' log times by those of their nearest neighbours in the recording.

        Each row of `positions` is a configuration, as indices into the parameters' values. A
        neighbour that failed counts as the slowest one that worked.
        """
        return self._log_times[self._recorded.nearest_to_each(positions)]
