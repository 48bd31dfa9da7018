"""A Gaussian process with a length scale for each input."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import minimize

from regal_env.toolkit import Floats

# Log-normal priors, as (median, deviation of the logarithm), for inputs in [0, 1] and targets of
# variance 1. With few samples they keep the fit from explaining everything by one input.
_LENGTH = (2.0, 1.0)
_SIGNAL = (1.0, 1.0)
_NOISE = (0.003, 1.5)
_MAX_LOG_OFFSET = 5
# Few are enough, since each fit goes on from the last.
_FIT_STEPS = 15
_JITTER = 1e-6


class GaussianProcess:
    """Its kernel is Matérn 5/2. `fit` chooses the hyperparameters, and `condition` the data."""

    def __init__(self, inputs: int) -> None:
        medians, self._deviations = np.array([*[_LENGTH] * inputs, _SIGNAL, _NOISE]).T
        self._prior = np.log(medians)
        self._logs = self._prior.copy()

    def fit(self, x: Floats, y: Floats) -> None:
        """Move towards the most probable hyperparameters, from those of the last fit."""
        bounds = np.column_stack((self._prior - _MAX_LOG_OFFSET, self._prior + _MAX_LOG_OFFSET))
        self._logs = minimize(
            self._loss,
            self._logs,
            args=(x, y),
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options={"maxfun": _FIT_STEPS},
        ).x

    def _loss(self, logs: Floats, x: Floats, y: Floats) -> tuple[float, Floats]:
        """The negative log posterior of the hyperparameters, and its gradient."""
        signal, noise = np.exp(logs[-2:])
        scaled = x * np.exp(-logs[:-2])
        r = _distances(scaled, scaled)
        decay = signal * np.exp(-r)
        covariance = (1 + r + r * r / 3) * decay
        factor = cholesky(
            covariance + (noise + _JITTER) * np.eye(len(y)), lower=True, check_finite=False
        )
        inverse_factor = lapack.dtrtri(factor, lower=True)[0]
        inverse = inverse_factor.T @ inverse_factor
        weights = inverse @ y
        # The loss's derivative by each entry of the covariance.
        slope = (inverse - np.outer(weights, weights)) / 2
        by_square = slope * (1 + r) * decay * (5 / 3)
        by_length = 2 * (
            by_square.sum(axis=1) @ scaled**2 - (scaled * (by_square @ scaled)).sum(axis=0)
        )
        gradient = np.array([*by_length, (slope * covariance).sum(), noise * slope.trace()])
        offset = (logs - self._prior) / self._deviations
        loss = y @ weights / 2 + np.log(factor.diagonal()).sum() + offset @ offset / 2
        return float(loss), gradient + offset / self._deviations

    def condition(self, x: Floats, y: Floats) -> None:
        self._signal, noise = np.exp(self._logs[-2:])
        self._scale = np.exp(-self._logs[:-2])
        self._x = x * self._scale
        covariance = self._covariance(self._x) + (noise + _JITTER) * np.eye(len(y))
        factor = cholesky(covariance, lower=True, check_finite=False)
        self._weights = cho_solve((factor, True), y, check_finite=False)
        self._inverse_factor = lapack.dtrtri(factor, lower=True)[0]

    def predict(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation at each row."""
        between = self._covariance(x * self._scale)
        explained = between @ self._inverse_factor.T
        variance = self._signal - np.einsum("ij,ij->i", explained, explained)
        return between @ self._weights, np.sqrt(np.maximum(variance, 1e-12))

    def _covariance(self, scaled: Floats) -> Floats:
        covariance: Floats = matern(scaled, self._x) * self._signal
        return covariance


def matern(a: Floats, b: Floats) -> Floats:
    """The correlation of each row of `a` with each of `b`, at length scales of 1."""
    r = _distances(a, b)
    correlation: Floats = (1 + r + r * r / 3) * np.exp(-r)
    return correlation


def _distances(a: Floats, b: Floats) -> Floats:
    """Times √5, as the kernel wants them."""
    squares = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    distances: Floats = np.sqrt(5 * np.maximum(squares, 0))
    return distances
