"""What the evaluations so far say of the others, when the device may be like a known one or not."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from regal_agents.learned.learned_tuner.network import USUAL_LENGTH
from regal_agents.tuners.bayes.gaussian_process import matern
from regal_agents.tuners.bayes.surrogate import Surrogate, log_improvement
from regal_env.toolkit import Floats

HANDOVER = 12
"""From so many evaluations on, the device's own times say more of length scales than the prior."""
_LEVEL = 10.0
"""The deviation of a device's mean log time: so wide that only the evaluations settle it."""


class _Kinship(NamedTuple):
    """Log times are a level, plus a multiple of each known device's, plus a part of their own."""

    likeness: float
    """The expected multiple of one known device's."""
    doubt: float
    """The deviation of every multiple."""
    own: float
    """The deviation of their own part, over that of the known devices' log times."""
    noise: float
    has_their_lengths: bool = True


_KINSHIPS = (
    _Kinship(1.0, 0.15, 0.15, 0.04),
    _Kinship(0.7, 0.3, 0.6, 0.08),
    _Kinship(0.0, 0.3, 1.4, 0.12),
    _Kinship(0.0, 0.3, 1.4, 0.12, has_their_lengths=False),
    # Its times may also spread much further than theirs.
    _Kinship(0.0, 0.5, 3.0, 0.25),
    _Kinship(0.0, 0.5, 3.0, 0.25, has_their_lengths=False),
)


class Belief:
    """A mixture of Gaussian processes: one for each kinship with each known device.

    A row is the inputs, and then the known devices' log times over their deviation.
    """

    def __init__(self, lengths: Floats, devices: int, deviation: float) -> None:
        self._lengths, self._devices, self._deviation = lengths, devices, deviation
        self._later = Surrogate(len(lengths) + devices)

    def _covariances(self, a: Floats, b: Floats) -> list[Floats]:
        inputs = len(self._lengths)
        own = [
            matern(a[:, :inputs] / by, b[:, :inputs] / by) for by in (USUAL_LENGTH, self._lengths)
        ]
        known = a[:, inputs:] @ b[:, inputs:].T / self._devices
        return [
            _LEVEL**2 + k.doubt**2 * known + k.own**2 * own[k.has_their_lengths] for k in _KINSHIPS
        ]

    def _for_later(self, x: Floats) -> Floats:
        """The surrogate's inputs should span about 1, and log times span about 4 deviations."""
        spans: Floats = np.repeat([1.0, 4.0], [len(self._lengths), self._devices])
        return x / spans

    def learn(self, x: Floats, times_ms: Floats) -> None:
        """Take all the evaluations so far. At least one has worked."""
        self._x = x
        if len(x) >= HANDOVER:
            self._later.learn(self._for_later(x), times_ms)
            return
        y = np.log(times_ms) / self._deviation
        y = np.minimum(y, y[np.isfinite(y)].max() + 1)  # A failure is slower than all.
        y -= y.mean()
        self._best, self._solved, log_likelihoods = y.min(), [], []
        for kinship, covariance in zip(_KINSHIPS, self._covariances(x, x), strict=True):
            whiten = np.linalg.inv(
                np.linalg.cholesky(covariance + kinship.noise**2 * np.eye(len(y)))
            )
            residuals = whiten @ (y[:, None] - kinship.likeness * x[:, -self._devices :])
            self._solved.append((whiten, residuals))
            log_likelihoods.append(np.log(whiten.diagonal()).sum() - (residuals**2).sum(axis=0) / 2)
        self._log_shares = np.array(log_likelihoods) - logsumexp(log_likelihoods)

    def promise(self, x: Floats) -> Floats:
        """The logarithm of the expected improvement."""
        if len(self._x) >= HANDOVER:
            return self._later.promise(self._for_later(x))
        known, parts = x[:, -self._devices :], []
        for kinship, between, (whiten, residuals), shares in zip(
            _KINSHIPS, self._covariances(x, self._x), self._solved, self._log_shares, strict=True
        ):
            explained = between @ whiten.T
            prior = _LEVEL**2 + kinship.doubt**2 * (known**2).mean(axis=1) + kinship.own**2
            deviation = np.sqrt(np.maximum(prior - (explained**2).sum(axis=1), 1e-12))
            means = kinship.likeness * known + explained @ residuals
            parts.append(shares + log_improvement(self._best, means, deviation[:, None]))
        promise: Floats = logsumexp(parts, axis=(0, 2))
        return promise
