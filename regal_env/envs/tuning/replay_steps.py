"""The compiled steps of many replay episodes. `TuningEnv` states the rules."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import lengths_of, starts_of
from regal_env._jit.decorators import compiled, inner
from regal_env.core.errors import InputError
from regal_env.envs.tuning.live import MAX_GAIN
from regal_env.tuning.replay.problem import ReplayProblem

Features = NDArray[np.float32]


class Shelf(NamedTuple):
    """Recordings of one grid, end to end. An *entry* is a configuration of one of them."""

    shape: Ints  # [parameter]
    entry_start: Ints  # [recording + 1] its entries are in the order of its space's numbers
    repair_start: Ints  # [recording + 1] it has a repair for each cell of the grid, or none
    repairs: NDArray[np.int32]  # numbers
    reference: Ints  # [recording] an entry
    positions: NDArray[np.int32]  # [entry, parameter]
    times_ms: Floats  # [entry]
    statuses: NDArray[np.uint8]  # [entry]
    first_run: Ints  # [entry]
    num_runs: Ints  # [entry] 0 without noise
    runs_ms: Floats

    @classmethod
    def of(cls, problems: list[ReplayProblem]) -> Self:
        spaces, rows = [each.space for each in problems], [each.rows for each in problems]
        recordings = [each.recording for each in problems]
        for each in recordings:
            if (np.diff(each.run_starts, prepend=0, append=len(each.runs_ms)) < 0).any():
                raise InputError(f"{each.name}: run_starts must be ascending indices into runs_ms")
        repairs = [np.empty(0, np.int32) if s.repairs is None else s.repairs for s in spaces]
        entry_start = starts_of(np.array([len(space) for space in spaces]))
        run_start = starts_of(np.array([len(each.runs_ms) for each in recordings]))

        def by_entry(columns: list[NDArray[np.generic]]) -> NDArray[np.generic]:
            return np.concatenate([own[order] for own, order in zip(columns, rows, strict=True)])

        references: Ints = np.array([each.space.nearest(each.reference) for each in problems])
        first_runs = [r.run_starts + at for r, at in zip(recordings, run_start, strict=False)]
        return cls(
            shape=np.array(spaces[0].shape),
            entry_start=entry_start,
            repair_start=starts_of(np.array([len(own) for own in repairs])),
            repairs=np.concatenate(repairs),
            reference=entry_start[:-1] + references,
            positions=by_entry([each.positions for each in recordings]).astype(np.int32),
            times_ms=by_entry([each.times_ms for each in recordings]).astype(np.float64),
            statuses=by_entry([each.statuses for each in recordings]).astype(np.uint8),
            first_run=by_entry(first_runs).astype(np.int64),
            num_runs=by_entry([lengths_of(each.run_starts) for each in recordings]).astype(np.int64)
            * problems[0].noise,
            runs_ms=np.concatenate([each.runs_ms for each in recordings]),
        )


class Episodes(NamedTuple):
    """A *try* is the reference, and then each step's configuration."""

    recording: Ints  # [env]
    actions: Ints  # [env, parameter] with inactive parameters at their first values
    draws: Floats  # [env, step] in [0, 1), which choose among runs
    num_steps: Ints  # [env] so far
    entries: Ints  # [env, try]
    times_ms: Floats  # [env, try]
    best: Ints  # [env] a try
    rewards: Floats  # [env]
    ended: Bools  # [env]
    history: Features  # these three are the observation
    best_row: Features
    progress: Features


@compiled
def begin(shelf: Shelf, episodes: Episodes, envs: Ints) -> None:
    for env in envs:
        entry = episodes.entries[env, 0] = shelf.reference[episodes.recording[env]]
        episodes.times_ms[env, 0] = shelf.times_ms[entry]
        episodes.num_steps[env] = episodes.best[env] = episodes.progress[env, 0] = 0
        episodes.ended[env] = False
        _write_row(shelf, episodes, env, 0, episodes.best_row[env])


@compiled
def advance(recordings: tuple[Any, ...], arrays: tuple[Any, ...], first: int, end: int) -> None:
    """Takes a `Shelf` and `Episodes` as plain tuples, which numba accepts sooner."""
    shelf, episodes = Shelf(*recordings), Episodes(*arrays)
    for env in range(first, end):
        if episodes.ended[env]:
            continue
        step, times = episodes.num_steps[env], episodes.times_ms[env]
        entry = _repair(shelf, episodes.recording[env], episodes.actions[env])
        episodes.entries[env, step + 1] = entry
        times[step + 1] = _time_of(shelf, episodes, env, entry)
        _write_row(shelf, episodes, env, step + 1, episodes.history[env, step])
        before = times[episodes.best[env]]
        if times[step + 1] < before:
            episodes.best[env] = step + 1
            _write_row(shelf, episodes, env, step + 1, episodes.best_row[env])
        episodes.rewards[env] = math.log(before / times[episodes.best[env]])
        episodes.num_steps[env] = step + 1
        episodes.progress[env, 0] = (step + 1) / episodes.history.shape[1]
        episodes.ended[env] = step + 1 == episodes.history.shape[1]


@inner
def _repair(shelf: Shelf, recording: int, position: Ints) -> int:
    first: int = shelf.entry_start[recording]
    if shelf.repair_start[recording] < shelf.repair_start[recording + 1]:
        cell = 0
        for axis in range(len(position)):
            cell = cell * shelf.shape[axis] + position[axis]
        return int(first + shelf.repairs[shelf.repair_start[recording] + cell])
    nearest, least = first, 2**62
    for entry in range(first, shelf.entry_start[recording + 1]):
        distance = 0
        for axis in range(len(position)):
            distance += abs(shelf.positions[entry, axis] - position[axis])
        if distance < least:
            nearest, least = entry, distance
    return nearest


@inner
def _time_of(shelf: Shelf, episodes: Episodes, env: int, entry: int) -> float:
    if not shelf.num_runs[entry]:
        return float(shelf.times_ms[entry])
    step = episodes.num_steps[env]
    for earlier in range(step + 1):
        if episodes.entries[env, earlier] == entry:
            return float(episodes.times_ms[env, earlier])
    run = int(episodes.draws[env, step] * shelf.num_runs[entry])
    return float(shelf.runs_ms[shelf.first_run[entry] + run])


@inner
def _write_row(shelf: Shelf, episodes: Episodes, env: int, tried: int, row: Features) -> None:
    entry, time_ms = episodes.entries[env, tried], episodes.times_ms[env, tried]
    for axis in range(len(shelf.shape)):
        row[axis] = shelf.positions[entry, axis] * (1 / max(shelf.shape[axis] - 1, 1))
    if time_ms < math.inf:
        gain = math.log(episodes.times_ms[env, 0] / time_ms)
        row[-2], row[-1] = max(-MAX_GAIN, min(gain, MAX_GAIN)), 1
    else:
        row[-2], row[-1] = 0, -1
