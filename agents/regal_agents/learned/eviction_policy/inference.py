"""Solving a problem with a trained eviction policy. This module doesn't import torch."""

import math
import warnings
from typing import Any

import numpy as np

from regal_agents.learned.eviction_policy.constants import NAME
from regal_agents.learned.eviction_policy.policies import load
from regal_agents.learned.eviction_policy.rollout import Rollout
from regal_agents.learned.scorer.weights import ScorerWeights
from regal_agents.schedulers.recompute import greedy_eviction
from regal_agents.training.data_record import note_training
from regal_env import Evaluator, GraphProblem
from regal_env.toolkit.files import PathLike

_DECISIONS_PER_TIME_CHECK = 16
# The noise is log-uniform between these multiples of the linear weights' median magnitude.
_MIN_NOISE, _MAX_NOISE = 0.1, 1.0


def run(evaluator: Evaluator[Any], rng: np.random.Generator, policy: PathLike | None) -> None:
    """Play the policy, and then perturb the best weights so far until the budget is spent."""
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    metadata, weights = load(policy)
    note_training(evaluator, metadata)
    if problem.hardware.devices > 1:
        warnings.warn(
            f"{NAME} models one device, so on several it runs greedy-eviction", stacklevel=2
        )
    if problem.hardware.devices > 1 or not problem.recompute:
        _run_greedy(evaluator, rng)
        return
    _search(evaluator, rng, problem, weights)


def _search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    problem: GraphProblem,
    weights: ScorerWeights,
) -> None:
    rollout, best_score, best_weights = Rollout(problem, weights), math.inf, weights
    while evaluator.remaining:
        is_first = best_score == math.inf
        if not _play_in_time(evaluator, rollout, weights):
            if not evaluator.best:
                _run_greedy(evaluator, rng)
            return
        before = evaluator.best
        outcome = evaluator.outcome(problem.evaluate_steps(rollout.steps).solution)
        if evaluator.best is not before:
            evaluator.notes.pop("fallback", None)
        if is_first and not outcome.feasible and evaluator.remaining:
            _run_greedy(evaluator, rng)
        if not len(rollout.actions):  # Every episode would be the same.
            return
        if outcome.score <= best_score:
            best_score, best_weights = outcome.score, weights
        weights = _perturb(best_weights, rng)


def _run_greedy(evaluator: Evaluator[Any], rng: np.random.Generator) -> None:
    """Evaluate the plan of `greedy-eviction`, and note it if that is the best so far."""
    before = evaluator.best
    greedy_eviction(evaluator, rng)
    if evaluator.best is not before:
        evaluator.notes["fallback"] = "greedy-eviction"


def _play_in_time(evaluator: Evaluator[Any], rollout: Rollout, weights: ScorerWeights) -> bool:
    """Play an episode, and return whether it ended before the time limit."""
    rollout.restart()
    while not rollout.play(weights, _DECISIONS_PER_TIME_CHECK):
        if not evaluator.seconds_left:
            return False
    return True


def _perturb(weights: ScorerWeights, rng: np.random.Generator) -> ScorerWeights:
    level = _MIN_NOISE * (_MAX_NOISE / _MIN_NOISE) ** rng.random()
    noise = rng.normal(0, level * np.median(np.abs(weights.linear)), len(weights.linear))
    return weights._replace(linear=weights.linear + noise.astype(np.float32))
