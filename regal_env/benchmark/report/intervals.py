"""Bootstrap confidence intervals for a mean."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from regal_env._jit.arrays import Floats

MIN_INSTANCES = 5
"""The number of instances from which they are resampled instead of the runs."""

_MIN_VALUES = 3
_RESAMPLES = 4000
_VALUES_AT_ONCE = 2_000_000


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval. A field is NaN if there are too few values."""

    mean: float
    low: float
    high: float


def estimate_over_instances(
    values: Floats, instances: pd.Series, *, by_instance: bool | None = None
) -> Estimate:
    """Estimate the mean of some runs' values, leaving out NaN.

    With `by_instance`, which by default depends on the number of instances, each instance's values
    are averaged first, because the runs on one instance aren't independent.
    """
    known = pd.Series(values, index=instances.to_numpy(), dtype=float).dropna()
    if instances.nunique() >= MIN_INSTANCES if by_instance is None else by_instance:
        known = known.groupby(level=0).mean()
    return estimate_mean(np.asarray(known, dtype=np.float64))


def estimate_mean(values: Floats) -> Estimate:
    """Estimate a mean and its 95% confidence interval with a seeded percentile bootstrap.

    Applied to the differences of pairs, this is the paired bootstrap. Percentile intervals are too
    narrow for a few dozen values, so the interval is widened about the mean by the ratio of
    Student's t interval to the normal one.
    """
    count = len(values)
    mean = float(values.mean()) if count else math.nan
    if count < _MIN_VALUES or not math.isfinite(mean):
        return Estimate(mean, math.nan, math.nan)
    stretch = math.sqrt(count / (count - 1)) * stats.t.ppf(0.975, count - 1) / stats.norm.ppf(0.975)
    ends = stats.bootstrap(
        (values,),
        np.mean,
        n_resamples=_RESAMPLES,
        batch=max(_VALUES_AT_ONCE // count, 1),
        confidence_level=0.95,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    low, high = (float(mean + stretch * (end - mean)) for end in ends)
    return Estimate(mean, low, high)
