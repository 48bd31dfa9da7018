"""The observation, reward and termination rules of every tuning environment.

The single environments call `record_trial` as plain Python, so they never load numba. The vector
environment compiles the same function, so it must stay within what numba can compile without
allocating, and may call no other function of ours.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Floats

Features = NDArray[np.float32]

MAX_GAIN = 10.0
"""Observations clip a configuration's log speedup to plus or minus this value."""
MAX_CASE_FEATURE = 64.0
"""Observations clip the logarithm of each number that describes a case to this value."""


def record_trial(
    trial: int,
    position: Sequence[int] | NDArray[np.int32],
    scales: Sequence[float] | Floats,
    times_ms: Sequence[float] | Floats,
    best: int,
    history: Features,
    best_row: Features,
    progress: Features,
) -> tuple[int, float, bool]:
    """Write a timed configuration into an episode's observation, and compute the step's reward.

    Args:
        trial: 0 for the reference configuration, which a reset times, and `n` for the `n`th step.
        position: The configuration, as the index of each parameter's value.
        scales: What `index_scales` returns for the parameter space.
        times_ms: The time of each trial up to this one. A failure's time is infinite.
        best: The fastest of the earlier trials, or 0 at a reset.
        history: The observation's `history` array, which is updated in place.
        best_row: The observation's `best` array, which is updated in place.
        progress: The observation's `progress` array, which is updated in place.

    Returns:
        The fastest trial so far, the reward, and whether the episode has terminated.
    """
    time_ms, best_ms = times_ms[trial], times_ms[best]
    row = history[trial - 1] if trial else best_row
    for axis, scale in enumerate(scales):
        row[axis] = position[axis] * scale
    if time_ms < math.inf:
        gain = math.log(times_ms[0] / time_ms)
        row[-2], row[-1] = gain if abs(gain) < MAX_GAIN else math.copysign(MAX_GAIN, gain), 1.0
    else:
        row[-2], row[-1] = 0.0, -1.0
    reward, episode_steps = 0.0, len(history)
    if time_ms < best_ms:
        best, reward = trial, math.log(best_ms / time_ms)
        for column in range(len(row)):
            best_row[column] = row[column]
    progress[0] = trial / episode_steps
    return best, reward, trial == episode_steps


def index_scales(shape: Sequence[int]) -> list[float]:
    """Return, for each parameter, the factor that maps the indices of its values onto 0 to 1."""
    return [1 / max(size - 1, 1) for size in shape]


def case_features(numbers: Floats) -> Features:
    """Return the `case` observation: `log2(1 + |x|)` of each number `x`, with the sign of `x`."""
    logs = np.sign(numbers) * np.minimum(np.log2(1 + np.abs(numbers)), MAX_CASE_FEATURE)
    return np.asarray(logs, dtype=np.float32)
