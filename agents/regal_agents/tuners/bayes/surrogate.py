"""The surrogate model and acquisition function of the `bayes` agent."""

import numpy as np
from scipy.special import log_ndtr, ndtr

from regal_agents.tuners.bayes.gaussian_process import GaussianProcess
from regal_env.toolkit import Floats, Ints

# The cost of a Gaussian process is cubic in the number of samples.
MAX_SAMPLES = 300
# Hyperparameters are fitted again once the samples have grown by this factor.
_REFIT_GROWTH = 1.05
# The normal density underflows not far below this z-score.
_MIN_Z = -25
# This exceeds the range of the log expected improvement, which is about `_MIN_Z**2 / 2`.
_FAILURE_PENALTY = 1000


class Surrogate:
    """Two Gaussian processes: one for a configuration's log time, and one for whether it works."""

    def __init__(self, inputs: int) -> None:
        self._time_model, self._success_model = GaussianProcess(inputs), GaussianProcess(inputs)
        self._fitted_at = 0

    def learn(self, x: Floats, times_ms: Floats) -> None:
        """Fit the models to all evaluations so far, oldest first. At least one must have worked."""
        refit = len(x) >= self._fitted_at * _REFIT_GROWTH
        self._fitted_at = len(x) if refit else self._fitted_at
        subset = _best_and_latest(times_ms)
        x, worked, logs = x[subset], np.isfinite(times_ms[subset]), np.log(times_ms[subset])
        y = (logs[worked] - logs[worked].mean()) / (logs[worked].std() or 1)
        self._best = y.min()
        self._success_rate = worked.mean()
        datasets = [(self._time_model, x[worked], y)]
        if self._success_rate < 1:
            datasets.append((self._success_model, x, 2 * (worked - self._success_rate)))
        for model, inputs, targets in datasets:
            if refit:
                model.fit(inputs, targets)
            model.condition(inputs, targets)

    def log_acquisition(self, x: Floats) -> Floats:
        """Return the log of the expected improvement, weighted by the probability of success."""
        acquisition = log_expected_improvement(self._best, *self._time_model.predict(x))
        if self._success_rate < 1:
            mean, deviation = self._success_model.predict(x)
            success_z = (mean + 2 * self._success_rate - 1) / deviation
            # A region where everything fails yields no times, so its expected improvement stays
            # high. Configurations that are more likely to fail than to work are thus ranked last.
            acquisition += log_ndtr(success_z) - _FAILURE_PENALTY * (success_z < 0)
        return acquisition


def log_expected_improvement(best: float, mean: Floats, deviation: Floats) -> Floats:
    """Return the log of the expected improvement below `best`, for normally distributed values."""
    z = np.maximum((best - mean) / deviation, _MIN_Z)
    logs: Floats = np.log(deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))
    return logs


def _best_and_latest(times_ms: Floats) -> Ints:
    """Choose at most `MAX_SAMPLES` evaluations: half the fastest, and half the most recent."""
    best = np.argsort(times_ms, kind="stable")[: MAX_SAMPLES // 2]
    others = np.setdiff1d(np.arange(len(times_ms)), best)
    return np.concatenate((best, others[-(MAX_SAMPLES // 2) :]))
