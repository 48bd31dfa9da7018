"""Solving a problem with a trained dispatch policy. This module doesn't import torch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from regal_agents.learned.dispatch_policy.constants import NAME
from regal_agents.learned.dispatch_policy.features import CONTEXT_FEATURES, FEATURES
from regal_agents.learned.dispatch_policy.rollout import Player, relative_noise
from regal_agents.learned.scorer.weights import flatten, load_scorer, unflatten
from regal_agents.training.data_record import note_training
from regal_env import Evaluator, GraphProblem
from regal_env.graph.builders import Steps
from regal_env.toolkit.files import PathLike

_NOISE_RANGE = 0.05, 0.3
"""The standard deviation of the noise on the weights is log-uniform between these."""


class PolicySearch:
    """Hill climbing on a policy's weights, for one problem.

    Args:
        evaluator: The evaluator of the problem, whose notes receive how the policy was trained.
        rng: The source of the noise.
        policy: A policy's folder, the name of a pretrained one, or None for the default.
    """

    def __init__(
        self, evaluator: Evaluator[Any], rng: np.random.Generator, policy: PathLike | None = None
    ) -> None:
        assert isinstance(evaluator.problem, GraphProblem)
        metadata, self._weights = load_scorer(policy, NAME, len(FEATURES), len(CONTEXT_FEATURES))
        note_training(evaluator, metadata)
        self._player, self._rng = Player(evaluator.problem), rng
        self._best, self._best_score = flatten(self._weights), math.inf
        self._noise = relative_noise(self._weights)

    def step(self, evaluate: Callable[[Steps], float]) -> None:
        """Play one rollout, and keep its weights unless `evaluate` gives a worse score.

        The first rollout has the policy's own weights. Each later one perturbs the best so far.
        """
        vector = self._best
        if self._best_score < math.inf:
            std = math.exp(self._rng.uniform(*np.log(_NOISE_RANGE)))
            vector = vector + std * self._noise * self._rng.standard_normal(len(vector), np.float32)
        score = evaluate(self._player.play(unflatten(vector, self._weights)))
        if score <= self._best_score:
            self._best, self._best_score = vector, score


def run(evaluator: Evaluator[Any], rng: np.random.Generator, policy: PathLike | None) -> None:
    """Play rollouts until the budget or the time is spent, or a plan meets the lower bound."""
    problem, search = evaluator.problem, PolicySearch(evaluator, rng, policy)
    assert isinstance(problem, GraphProblem)
    while evaluator.remaining:
        search.step(lambda steps: evaluator.evaluate_keys(problem.encode_steps(steps)[None])[0])
        if (best := evaluator.trace[-1]).feasible and best.score <= 1:
            return
