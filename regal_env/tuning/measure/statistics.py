"""Statistics of a configuration's timing samples, modelled on Collective Knowledge's reports."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env.core.errors import InputError, unknown_name
from regal_env.tuning.measure.measurement import Sample
from regal_env.tuning.measure.states import peaks, split_states

Statistic = Callable[[Sequence[float] | Floats], Any]
"""A function that reduces an array of times along its last axis."""

_MIN_NORMALITY_SAMPLES, _MAX_NORMALITY_SAMPLES = 8, 5000


class SeveralStatesWarning(UserWarning):
    """The winner's times are multimodal, so no single number describes them."""


@dataclass(frozen=True)
class State:
    """One mode of a distribution of times, with the conditions that its samples were taken under.

    Conditions that weren't recorded are None.

    Attributes:
        time_ms: The position of the mode.
        share: The fraction of all samples that belong to it.
        clock_mhz: The device's median clock frequency.
        load: The host's median load average.
        running: The median number of other running tasks.
        first_at: When its first sample was taken, in ISO 8601.
        last_at: When its last sample was taken, in ISO 8601.
    """

    time_ms: float
    share: float
    clock_mhz: float | None = None
    load: float | None = None
    running: float | None = None
    first_at: str | None = None
    last_at: str | None = None

    def __str__(self) -> str:
        parts = [f"{self.share:.0%} of samples"]
        if self.clock_mhz is not None:
            parts.append(f"{self.clock_mhz:,.0f} MHz")
        if self.load is not None:
            parts.append(f"load {self.load:.1f}")
        if self.running is not None:
            parts.append(f"{self.running:g} other tasks running")
        return f"{self.time_ms:.4g} ms ({', '.join(parts)})"


@dataclass(frozen=True)
class Summary:
    """The statistics of a configuration's timing samples. Times are in milliseconds.

    Attributes:
        count: The number of samples.
        min: The shortest time.
        mean: The arithmetic mean.
        median: The median.
        expected: The most likely time, which is the highest peak of a kernel density estimate.
        max: The longest time.
        spread: The coefficient of variation (standard deviation over mean), or None for one sample.
        normality_p: The p-value of the Shapiro-Wilk test of normality, or None with under 8 samples
            or if all are equal.
        states: The modes of the distribution, fastest first.
        warning: A description of the modes if there are several, and otherwise None.
    """

    count: int
    min: float
    mean: float
    median: float
    expected: float
    max: float
    spread: float | None
    normality_p: float | None
    states: tuple[State, ...]
    warning: str | None


def summarize(samples: Iterable[Sample] | Iterable[float]) -> Summary:
    """Compute the statistics of timing samples, and detect whether they have several modes.

    Args:
        samples: `Sample` objects, or plain times in milliseconds.

    Returns:
        A `Summary`, with the `count`, `min`, `mean`, `median`, `expected` (most likely) and `max`
            time, the `spread`, a test of normality, and the modes as `states`.

    Raises:
        InputError: There are no samples, or a time isn't finite and positive.

    Examples:
        >>> summary = summarize([4.0, 1.0, 2.0, 9.0])
        >>> summary.min, summary.median, summary.mean
        (1.0, 3.0, 4.0)
        >>> [round(state.time_ms) for state in summarize([10.0] * 10 + [12.0] * 10).states]
        [10, 12]
    """
    ordered = sorted(s if isinstance(s, Sample) else Sample(float(s), np.nan) for s in samples)
    times = np.array([sample.time_ms for sample in ordered])
    if not (len(times) and np.isfinite(times).all() and (times > 0).all()):
        raise InputError("statistics need at least one time, and times that are finite and above 0")
    groups = split_states(np.log(times))
    positions, heights = peaks(groups)
    positions = np.exp(positions).clip(times[0], times[-1])
    ends = np.cumsum([len(group) for group in groups])
    states = tuple(
        _state(float(position), ordered[end - len(group) : end], len(times))
        for position, group, end in zip(positions, groups, ends, strict=True)
    )
    listed = "; ".join(map(str, states))
    return Summary(
        count=len(times),
        min=float(times[0]),
        mean=float(times.mean()),
        median=float(np.median(times)),
        expected=float(positions[heights.argmax()]),
        max=float(times[-1]),
        spread=spread(times),
        normality_p=_normality(times),
        states=states,
        warning=f"the times fall into {len(states)} states: {listed}" if states[1:] else None,
    )


def spread(times: Sequence[float] | Floats) -> float | None:
    """Return the coefficient of variation of some times, or None if there are fewer than two."""
    return float(np.std(times, ddof=1) / np.mean(times)) if len(times) > 1 else None


def _normality(times: Floats) -> float | None:
    if len(times) < _MIN_NORMALITY_SAMPLES or times[0] == times[-1]:
        return None
    from scipy.stats import shapiro

    # The test's p-value is only accurate up to 5,000 samples.
    count = min(len(times), _MAX_NORMALITY_SAMPLES)
    return float(shapiro(np.random.default_rng(0).choice(times, count, replace=False)).pvalue)


def _state(time_ms: float, samples: Sequence[Sample], total: int) -> State:
    _, at, *conditions = np.array(samples, dtype=np.float64).T
    clock, load, running = (
        float(np.nanmedian(each)) if np.isfinite(each).any() else None for each in conditions
    )
    first, last = (
        datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
        if np.isfinite(moment)
        else None
        for moment in (at.min(), at.max())
    )
    return State(time_ms, len(samples) / total, clock, load, running, first, last)


def _highest_mode(times: Sequence[float] | Floats) -> float:
    positions, heights = peaks(split_states(np.log(np.sort(times))))
    return float(np.exp(positions[heights.argmax()]))


STATISTICS: dict[str, Statistic] = {
    "min": partial(np.min, axis=-1),
    "mean": partial(np.mean, axis=-1),
    "median": partial(np.median, axis=-1),
    "expected": partial(np.apply_along_axis, _highest_mode, -1),
}
"""The statistics that can serve as a configuration's time, by name."""


def find_statistic(name: str) -> Statistic:
    if name not in STATISTICS:
        raise unknown_name("statistic", name, STATISTICS)
    return STATISTICS[name]
