"""A recording: the measured times of many configurations, whatever file they came from."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Floats, Ints
from regal_env.core.errors import InputError
from regal_env.tuning.measure.measurement import Status, verdict
from regal_env.tuning.measure.statistics import find_statistic
from regal_env.tuning.space.config_functions import Config

STATUSES = tuple(Status)
"""What the numbers in `Recording.statuses` stand for."""


class Row(NamedTuple):
    """One configuration's result. A failure has no time and no runs."""

    config: Mapping[str, Any]
    status: Status
    time_ms: float = math.inf
    runs_ms: Sequence[float] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Distinct configurations of one kernel, at one size on one device, and how each fared."""

    name: str
    values: Mapping[str, tuple[Any, ...]]
    """Each parameter's values, which needn't all have been measured."""
    positions: NDArray[np.int32]
    """[row, parameter]: indices into `values`."""
    statuses: NDArray[np.uint8]
    """[row]: indices into `STATUSES`."""
    times_ms: Floats
    """[row]: the recorded time, or else the mean of the runs. A failure's is inf."""
    runs_ms: Floats
    """Every row's single timings, end to end."""
    run_starts: Ints
    """[row + 1]: where each row's runs start."""
    reference: Mapping[str, Any] | None = None
    about: Mapping[str, str] = field(default_factory=dict)
    """What the file says of its `kernel`, `size`, `device`, `method` and digest of the `source`."""

    def __len__(self) -> int:
        return len(self.times_ms)

    def __repr__(self) -> str:
        return f"<Recording {self.name}: {len(self):,} configurations, {self.failures:,} failed>"

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the configurations and their times."""
        digest = hashlib.sha256(json.dumps(dict(self.values)).encode())
        for array in (self.positions, self.times_ms, self.runs_ms):
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()

    @property
    def failures(self) -> int:
        return int(np.isinf(self.times_ms).sum())

    @property
    def best(self) -> Row:
        return self.row(int(self.times_ms.argmin()))

    def row(self, index: int) -> Row:
        status = STATUSES[self.statuses[index]]
        return Row(self.config(index), status, self.times_ms.item(index), self.runs(index))

    def config(self, index: int) -> Config:
        pairs = zip(self.values.items(), self.positions[index].tolist(), strict=True)
        return {name: choices[place] for (name, choices), place in pairs}

    def runs(self, index: int) -> tuple[float, ...]:
        starts = self.run_starts
        return tuple(self.runs_ms[starts.item(index) : starts.item(index + 1)].tolist())

    def measured_values(self, name: str) -> list[Any]:
        used = np.bincount(self.positions[:, list(self.values).index(name)])
        return [self.values[name][place] for place in np.flatnonzero(used)]

    def with_statistic(self, name: str) -> "Recording":
        """With each time worked out from its runs, where it has any."""
        statistic = find_statistic(name)
        times, counts = self.times_ms.copy(), np.diff(self.run_starts)
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            times[rows] = statistic(self.runs_ms[self.run_starts[rows, None] + np.arange(count)])
        return replace(self, times_ms=times)


def from_rows(
    name: str, rows: Iterable[Row], declared: Mapping[str, Sequence[Any]] | None = None, **more: Any
) -> Recording:
    """A recording of rows. The parameters' `declared` values keep their order."""
    rows = list(rows)
    if not rows:
        raise InputError(f"{name}: there are no measurements in it")
    names = list(declared or rows[0].config)
    for row in rows:
        if row.config.keys() != set(names):
            raise InputError(f"{name}: the configuration {row.config} isn't one of {names}")
    values, places = {}, []
    for parameter in names:
        cells = [row.config[parameter] for row in rows]
        values[parameter] = merged_values((declared or {}).get(parameter, ()), cells)
        place = {value: index for index, value in enumerate(values[parameter])}
        places.append([place[cell] for cell in cells])
    return without_repeats(
        Recording(
            name,
            values,
            np.array(places, dtype=np.int32).reshape(len(names), len(rows)).T,
            np.array([STATUSES.index(row.status) for row in rows], dtype=np.uint8),
            np.array([row.time_ms for row in rows], dtype=np.float64),
            np.array([run for row in rows for run in row.runs_ms], dtype=np.float64),
            np.cumsum([0, *(len(row.runs_ms) for row in rows)]),
            **more,
        )
    )


def merged_values(first: Iterable[Any], more: Iterable[Any]) -> tuple[Any, ...]:
    """`first` as it is, if it holds every value. Otherwise all, numbers before text, sorted."""
    listed = tuple(dict.fromkeys(first))
    everything = {*listed, *more}
    if len(everything) == len(listed):
        return listed
    return tuple(sorted(everything, key=lambda value: (isinstance(value, str), value)))


def without_repeats(raw: Recording) -> Recording:
    """With the rows of one configuration pooled into the first of them."""
    if not raw.values:
        raise InputError(f"{raw.name}: it names no parameters")
    # Equal rows have equal sums, and sorting those is far quicker than sorting rows.
    weights = np.random.default_rng(0).integers(2**62, size=len(raw.values))
    if np.diff(np.sort(np.einsum("ij,j", raw.positions, weights))).all():
        return raw
    order = np.lexsort(raw.positions.T)
    repeats = ~np.diff(raw.positions[order], axis=0).any(axis=1)
    groups = sorted(np.split(order, np.flatnonzero(~repeats) + 1), key=lambda rows: rows[0])
    rows = (_pooled([raw.row(index) for index in group]) for group in groups)
    return from_rows(raw.name, rows, raw.values, reference=raw.reference, about=raw.about)


def _pooled(rows: Sequence[Row]) -> Row:
    status = verdict([row.status for row in rows])
    if status is not Status.OK:
        return Row(rows[0].config, status)
    worked = [row for row in rows if row.status is Status.OK]
    weights = [len(row.runs_ms) or 1 for row in worked]
    time_ms = float(np.average([row.time_ms for row in worked], weights=weights))
    return Row(rows[0].config, status, time_ms, [run for row in worked for run in row.runs_ms])
