"""What the evaluations so far say of the others."""

import numpy as np
from scipy.special import log_ndtr, ndtr

from regal_agents.tuners.bayes.gaussian_process import GaussianProcess
from regal_env.toolkit import Floats, Ints

# A model's cost grows with the cube of its samples.
MAX_SAMPLES = 300
# Hyperparameters are fitted again once the samples have grown by this factor.
_REFIT_GROWTH = 1.05
# A little further out, the normal density underflows.
_LEAST_Z = -25
# More than log improvements differ by, which is about `_LEAST_Z**2 / 2` at most.
_FAILURE_PENALTY = 1000


class Surrogate:
    """One model of the log time where a configuration works, and one of whether it does."""

    def __init__(self, inputs: int) -> None:
        self._time, self._works = GaussianProcess(inputs), GaussianProcess(inputs)
        self._fitted_at = 0

    def learn(self, x: Floats, times_ms: Floats) -> None:
        """Take all the evaluations so far, oldest first. At least one has worked."""
        refit = len(x) >= self._fitted_at * _REFIT_GROWTH
        self._fitted_at = len(x) if refit else self._fitted_at
        kept = _best_and_latest(times_ms)
        x, worked, logs = x[kept], np.isfinite(times_ms[kept]), np.log(times_ms[kept])
        y = (logs[worked] - logs[worked].mean()) / (logs[worked].std() or 1)
        self._best = y.min()
        self._success_rate = worked.mean()
        tasks = [(self._time, x[worked], y)]
        if self._success_rate < 1:
            tasks.append((self._works, x, 2 * (worked - self._success_rate)))
        for model, inputs, targets in tasks:
            if refit:
                model.fit(inputs, targets)
            model.condition(inputs, targets)

    def promise(self, x: Floats) -> Floats:
        """The logarithm of the expected improvement, a failure being none."""
        promise = log_improvement(self._best, *self._time.predict(x))
        if self._success_rate < 1:
            mean, deviation = self._works.predict(x)
            working = (mean + 2 * self._success_rate - 1) / deviation
            # Where everything fails no time is ever seen, so the improvement there never looks
            # small. What is likelier to fail than not therefore comes last.
            promise += log_ndtr(working) - _FAILURE_PENALTY * (working < 0)
        return promise


def log_improvement(best: float, mean: Floats, deviation: Floats) -> Floats:
    """The logarithm of how far below `best` a normal variable is expected to fall."""
    z = np.maximum((best - mean) / deviation, _LEAST_Z)
    logs: Floats = np.log(deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))
    return logs


def _best_and_latest(times_ms: Floats) -> Ints:
    best = np.argsort(times_ms, kind="stable")[: MAX_SAMPLES // 2]
    others = np.setdiff1d(np.arange(len(times_ms)), best)
    return np.concatenate((best, others[-(MAX_SAMPLES // 2) :]))
