"""Finding the modes ("states") of noisy timings: significant peaks of a kernel density estimate.

Every function here takes sorted logarithms of times, since noise grows with the time.
"""

import itertools
import math

import numpy as np

from regal_env._jit.arrays import Floats

MIN_SEPARATION = math.log(1.03)
"""Peaks within 3% of each other count as one state."""
MIN_SHARE = 0.05
"""A group with a smaller fraction of the samples counts as outliers, not as a state."""

# Peaks and windows are chosen after seeing the samples, so the level has to be this strict.
# With it, under 1% of unimodal data sets are split (scripts/checks/timing_states.py).
_SIGNIFICANCE = 0.002
_MIN_BANDWIDTH = 1e-4
_MAX_POINTS = 512


def split_states(logs: Floats) -> list[Floats]:
    """Split the samples into one group for each state, fastest first."""
    cuts = _find_cuts(_dequantize(logs), max(3, MIN_SHARE * len(logs)), 0)
    # Equal samples stay together.
    return np.split(logs, logs.searchsorted(logs[cuts])) if cuts else [logs]


def peaks(states: list[Floats]) -> tuple[Floats, Floats]:
    """Return the position and the height of each state's peak in a Gaussian density estimate.

    The bandwidth comes from the spread within the states, since the distances between states would
    inflate it.
    """
    logs = np.concatenate(states)
    width = _bandwidth(np.concatenate([state - np.median(state) for state in states]))
    positions = np.array(
        [_subsample(s)[_density(_subsample(s), logs, width).argmax()] for s in states]
    )
    for _ in range(50):  # Mean shift: climb from the densest sample to the peak.
        weights = _weights(positions, logs, width)
        positions = weights @ logs / weights.sum(axis=1)
    return positions, _density(positions, logs, width)


def _find_cuts(logs: Floats, min_count: float, offset: int) -> list[int]:
    """Return the indices between states, by splitting recursively at the clearest valley."""
    if len(logs) < 2 * min_count:
        return []
    points = _subsample(logs)
    points = np.unique(np.concatenate((points, (points[1:] + points[:-1]) / 2)))
    density = _density(points, logs, _bandwidth(logs) / 2)
    rises = np.diff(density, prepend=0, append=0) > 0
    maxima = np.flatnonzero(rises[:-1] & ~rises[1:])
    maxima = np.sort(maxima[np.argsort(-density[maxima])[:8]])
    valleys = []
    for left, right in itertools.combinations(maxima, 2):
        cut = int(logs.searchsorted(points[left + density[left:right].argmin()], side="right"))
        if (
            points[right] - points[left] >= MIN_SEPARATION
            and min(cut, len(logs) - cut) >= min_count
        ):
            valleys.append((_valley_p_value(logs, points[left], points[right]), cut))
    p_value, cut = min(valleys, default=(1.0, 0))
    if p_value > _SIGNIFICANCE:
        return []
    return [
        *_find_cuts(logs[:cut], min_count, offset),
        offset + cut,
        *_find_cuts(logs[cut:], min_count, offset + cut),
    ]


def _valley_p_value(logs: Floats, left: float, right: float) -> float:
    """Return the p-value of having so few samples between two peaks, if there is really no valley.

    Without a valley, the middle is at least as dense as the lower peak. This is a binomial test of
    the number of samples in a window around that peak against the number in a window around the
    middle.
    """
    from scipy.special import bdtrc

    def count(centre: float, radius: float) -> int:
        return int(logs.searchsorted(centre + radius, "right") - logs.searchsorted(centre - radius))

    distance, p_values = right - left, []
    for share in (1 / 4, 1 / 8, 1 / 16):
        radius, middle_radius = share * distance, max(1 / 4, 1 / 2 - 2 * share) * distance
        on_peak = min(count(left, radius), count(right, radius))
        between = count((left + right) / 2, middle_radius)
        p_values.append(bdtrc(on_peak - 1, on_peak + between, radius / (radius + middle_radius)))
    return float(min(p_values))


def _dequantize(logs: Floats) -> Floats:
    """Spread equal samples evenly over one timer tick, since each tick would look like a peak.

    Samples with under three distinct values don't reveal the tick, and are returned unchanged.
    """
    times, starts, counts = np.unique(np.exp(logs), return_index=True, return_counts=True)
    if not 3 <= len(times) < len(logs):
        return logs
    within = (np.arange(len(logs)) - np.repeat(starts, counts) + 0.5) / np.repeat(counts, counts)
    tick = min(np.diff(times).min(), times[0])
    spread: Floats = np.log(np.repeat(times, counts) + (within - 0.5) * tick)
    return spread


def _bandwidth(logs: Floats) -> float:
    """Return the bandwidth for a density estimate, by Silverman's rule of thumb."""
    low, high = np.quantile(logs, (0.25, 0.75))
    spread = min(logs.std(), (high - low) / 1.34)
    return float(max(0.9 * spread * len(logs) ** -0.2, _MIN_BANDWIDTH))


def _subsample(logs: Floats) -> Floats:
    return logs[:: -(-len(logs) // _MAX_POINTS)]


def _weights(points: Floats, logs: Floats, width: float) -> Floats:
    return np.exp(-0.5 * ((points[:, None] - logs) / width) ** 2)


def _density(points: Floats, logs: Floats, width: float) -> Floats:
    return np.array([_weights(points[i : i + 1], logs, width).sum() for i in range(len(points))])
