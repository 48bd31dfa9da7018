"""Finding the states of a noisy timing: the peaks of its density that chance doesn't explain.

Everything here works on sorted logarithms of times, since noise grows with the time.
"""

import itertools
import math

import numpy as np

from regal_env._jit.arrays import Floats

MIN_SEPARATION = math.log(1.03)
"""Peaks within 3% of each other are one state."""
MIN_SHARE = 0.05
"""Fewer samples than this share are outliers, not a state."""

# Peaks and windows are chosen by looking at the samples, so this is stricter than it seems:
# under 1% of samples of plain noise are split (scripts/checks/timing_states.py).
_SIGNIFICANCE = 0.002
_NARROWEST = 1e-4
_MAX_POINTS = 512


def split_states(logs: Floats) -> list[Floats]:
    """The samples of each state, fastest first."""
    cuts = _find_cuts(_spread_over_ticks(logs), max(3, MIN_SHARE * len(logs)), 0)
    # Equal samples stay together.
    return np.split(logs, logs.searchsorted(logs[cuts])) if cuts else [logs]


def peaks(states: list[Floats]) -> tuple[Floats, Floats]:
    """Where each state's peak of the samples' density lies, and its height.

    The kernel is Gaussian. Its width comes from the spread within states, which the distance
    between them would inflate.
    """
    logs = np.concatenate(states)
    width = _bandwidth(np.concatenate([state - np.median(state) for state in states]))
    places = np.array([_thinned(s)[_density(_thinned(s), logs, width).argmax()] for s in states])
    for _ in range(50):  # Mean shift: from the densest sample, up to the peak itself.
        weights = _weights(places, logs, width)
        places = weights @ logs / weights.sum(axis=1)
    return places, _density(places, logs, width)


def _find_cuts(logs: Floats, fewest: float, offset: int) -> list[int]:
    """Cut at the surest valley, and look again on each side, where the scale may be finer."""
    if len(logs) < 2 * fewest:
        return []
    points = _thinned(logs)
    points = np.unique(np.concatenate((points, (points[1:] + points[:-1]) / 2)))
    density = _density(points, logs, _bandwidth(logs) / 2)
    rises = np.diff(density, prepend=0, append=0) > 0
    tops = np.flatnonzero(rises[:-1] & ~rises[1:])
    tops = np.sort(tops[np.argsort(-density[tops])[:8]])
    valleys = []
    for left, right in itertools.combinations(tops, 2):
        cut = int(logs.searchsorted(points[left + density[left:right].argmin()], side="right"))
        if points[right] - points[left] >= MIN_SEPARATION and min(cut, len(logs) - cut) >= fewest:
            valleys.append((_chance_of_valley(logs, points[left], points[right]), cut))
    chance, cut = min(valleys, default=(1.0, 0))
    if chance > _SIGNIFICANCE:
        return []
    return [
        *_find_cuts(logs[:cut], fewest, offset),
        offset + cut,
        *_find_cuts(logs[cut:], fewest, offset + cut),
    ]


def _chance_of_valley(logs: Floats, left: float, right: float) -> float:
    """How likely so few samples are between two peaks, if the density has no dip there.

    Without a dip, the middle is at least as dense as the lower peak. A sample in one of the two
    windows then falls in the peak's no more often than its width says: a binomial test.
    """
    from scipy.special import bdtrc

    def count(centre: float, reach: float) -> int:
        return int(logs.searchsorted(centre + reach, "right") - logs.searchsorted(centre - reach))

    distance, chances = right - left, []
    for share in (1 / 4, 1 / 8, 1 / 16):
        reach, middle_reach = share * distance, max(1 / 4, 1 / 2 - 2 * share) * distance
        on_peak = min(count(left, reach), count(right, reach))
        between = count((left + right) / 2, middle_reach)
        chances.append(bdtrc(on_peak - 1, on_peak + between, reach / (reach + middle_reach)))
    return float(min(chances))


def _spread_over_ticks(logs: Floats) -> Floats:
    """Undo a coarse timer's rounding, whose every tick would look like a peak.

    Two distinct times say nothing of the tick, and stay as they are.
    """
    times, starts, counts = np.unique(np.exp(logs), return_index=True, return_counts=True)
    if not 3 <= len(times) < len(logs):
        return logs
    within = (np.arange(len(logs)) - np.repeat(starts, counts) + 0.5) / np.repeat(counts, counts)
    tick = min(np.diff(times).min(), times[0])
    spread: Floats = np.log(np.repeat(times, counts) + (within - 0.5) * tick)
    return spread


def _bandwidth(logs: Floats) -> float:
    """Silverman's rule."""
    low, high = np.quantile(logs, (0.25, 0.75))
    spread = min(logs.std(), (high - low) / 1.34)
    return float(max(0.9 * spread * len(logs) ** -0.2, _NARROWEST))


def _thinned(logs: Floats) -> Floats:
    return logs[:: -(-len(logs) // _MAX_POINTS)]


def _weights(points: Floats, logs: Floats, width: float) -> Floats:
    return np.exp(-0.5 * ((points[:, None] - logs) / width) ** 2)


def _density(points: Floats, logs: Floats, width: float) -> Floats:
    return np.array([_weights(points[i : i + 1], logs, width).sum() for i in range(len(points))])
