"""What a configuration's samples say, after the reports of Collective Knowledge."""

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
"""Reduces the last axis of times."""

_FEWEST_TO_TEST, _MOST_TO_TEST = 8, 5000


class SeveralStatesWarning(UserWarning):
    """A winner's times fall into several states, so no one number describes it."""


@dataclass(frozen=True)
class State:
    """One peak of the times, and the conditions of its samples, where they are known."""

    time_ms: float
    share: float
    clock_mhz: float | None = None
    """The median, as are `load` and `running`."""
    load: float | None = None
    running: float | None = None
    first_at: str | None = None
    last_at: str | None = None

    def __str__(self) -> str:
        facts = [f"{self.share:.0%} of samples"]
        if self.clock_mhz is not None:
            facts.append(f"{self.clock_mhz:,.0f} MHz")
        if self.load is not None:
            facts.append(f"load {self.load:.1f}")
        if self.running is not None:
            facts.append(f"{self.running:g} other tasks running")
        return f"{self.time_ms:.4g} ms ({', '.join(facts)})"


@dataclass(frozen=True)
class Summary:
    """The statistics of a configuration's samples. Times are in milliseconds."""

    count: int
    min: float
    mean: float
    median: float
    expected: float
    """The highest peak of a density estimate: the time that a launch is likeliest to take."""
    max: float
    spread: float | None
    """The standard deviation over the mean. One sample has none."""
    normality_p: float | None
    """Shapiro and Wilk's test: under 0.05, the times are unlikely to be normal. It needs 8."""
    states: tuple[State, ...]
    warning: str | None
    """Set if there are several states."""


def summarize(samples: Iterable[Sample] | Iterable[float]) -> Summary:
    """The statistics of samples, or of bare times in milliseconds."""
    ordered = sorted(s if isinstance(s, Sample) else Sample(float(s), np.nan) for s in samples)
    times = np.array([sample.time_ms for sample in ordered])
    if not (len(times) and np.isfinite(times).all() and (times > 0).all()):
        raise InputError("statistics need at least one time, and times that are finite and above 0")
    groups = split_states(np.log(times))
    places, heights = peaks(groups)
    places = np.exp(places).clip(times[0], times[-1])
    ends = np.cumsum([len(group) for group in groups])
    states = tuple(
        _state(float(place), ordered[end - len(group) : end], len(times))
        for place, group, end in zip(places, groups, ends, strict=True)
    )
    listed = "; ".join(map(str, states))
    return Summary(
        count=len(times),
        min=float(times[0]),
        mean=float(times.mean()),
        median=float(np.median(times)),
        expected=float(places[heights.argmax()]),
        max=float(times[-1]),
        spread=spread(times),
        normality_p=_normality(times),
        states=states,
        warning=f"the times fall into {len(states)} states: {listed}" if states[1:] else None,
    )


def spread(times: Sequence[float] | Floats) -> float | None:
    return float(np.std(times, ddof=1) / np.mean(times)) if len(times) > 1 else None


def _normality(times: Floats) -> float | None:
    if len(times) < _FEWEST_TO_TEST or times[0] == times[-1]:
        return None
    from scipy.stats import shapiro

    # The test's p-value holds up to 5,000 samples.
    count = min(len(times), _MOST_TO_TEST)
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


def _expected(times: Sequence[float] | Floats) -> float:
    places, heights = peaks(split_states(np.log(np.sort(times))))
    return float(np.exp(places[heights.argmax()]))


STATISTICS: dict[str, Statistic] = {
    "min": partial(np.min, axis=-1),
    "mean": partial(np.mean, axis=-1),
    "median": partial(np.median, axis=-1),
    "expected": partial(np.apply_along_axis, _expected, -1),
}
"""What can be optimised."""


def find_statistic(name: str) -> Statistic:
    if name not in STATISTICS:
        raise unknown_name("statistic", name, STATISTICS)
    return STATISTICS[name]
