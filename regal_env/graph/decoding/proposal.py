"""REGAL's search: a short plain run of BRKGA, and then one whose keys come from beta distributions.

A proposal is an array [op, key, 2] of levels. An op's keys are one for each device, its priority,
and the priority of sending its outputs. Of `k` levels, `m` and `v` stand for the distribution with
mean `(m + 1) / (k + 1)` and variance `mean * (1 - mean) * (v + 1) / (k + 1)`.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import betaincinv

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled
from regal_env._jit.rng import Draws, short_draws
from regal_env.core.evaluator import Evaluator
from regal_env.graph.decoding.brkga import Generation, evolve
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.tables import Tables

LEVELS = 47
"""One less than a multiple of 6, so that the uniform distribution is among the choices."""
SURVEY_PERCENT = 4

# A key is a point on the inverse of its distribution function, which is taken as straight between
# 256 quantiles. NumPy's exact sampler would take half as long as costing the plans does.
_QUANTILES = 256
_STEPS = 2**16 // _QUANTILES
_TAIL = 1 / (8 * _QUANTILES)


def shapes(mean_level: Any, variance_level: Any, levels: int) -> tuple[Any, Any]:
    """The two shape parameters of levels, which may be arrays or tensors."""
    mean = (mean_level + 1) / (levels + 1)
    concentration = (levels - variance_level) / (variance_level + 1)
    return mean * concentration, (1 - mean) * concentration


def owners_of_keys(tables: Tables) -> Ints:
    """For each key of a row, its place among a proposal's [op, key], flattened."""
    ops, devices = tables.cost.shape
    places = np.arange(ops * (devices + 2)).reshape(ops, -1)
    sends = places[tables.producer, -1].repeat(devices)
    return np.concatenate((places[:, :devices].ravel(), places[:, devices], sends))


class KeySampler:
    """Draws rows of keys from a proposal, as `problem.sample_keys` draws uniform ones."""

    def __init__(self, tables: Tables, proposal: Ints, levels: int) -> None:
        means, variances = proposal.reshape(-1, 2)[owners_of_keys(tables)].T
        pairs, self._curve_of = np.unique(means * levels + variances, return_inverse=True)
        self._curves = np.array([_curve(*divmod(pair, levels), levels) for pair in pairs.tolist()])

    def __call__(self, rng: np.random.Generator, count: int) -> Floats:
        keys = np.empty((count, len(self._curve_of)))
        _look_up(self._curves, self._curve_of, short_draws(rng, keys.shape), keys)
        return keys


@lru_cache(maxsize=2**14)
def _curve(mean_level: int, variance_level: int, levels: int) -> Floats:
    # A straight line on to 0 or 1 would make a thin tail far too heavy.
    chances = np.linspace(0, 1, _QUANTILES + 1).clip(_TAIL, 1 - _TAIL)
    curve: Floats = betaincinv(*shapes(mean_level, variance_level, levels), chances)
    return curve


@compiled
def _look_up(curves: Floats, curve_of: Ints, draws: Draws, keys: Floats) -> None:
    for row in range(len(keys)):
        for key in range(len(curve_of)):
            part, step = draws[row, key] // _STEPS, draws[row, key] % _STEPS
            low, high = curves[curve_of[key], part], curves[curve_of[key], part + 1]
            keys[row, key] = low + (high - low) * ((step + 0.5) / _STEPS)


def survey(evaluator: Evaluator[Plan], rng: np.random.Generator, budget: int) -> Floats:
    """Spend a small share of a budget on plain BRKGA, and say what its elites do with each op.

    Returns:
        [op, devices + 1]: the share of them that run it on each device, and its mean place in
        their steps, from 0 to 1. All zeros if the share is less than one evaluation.
    """
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    ops, devices = problem.tables.cost.shape
    found, evaluations = np.zeros((ops, devices + 1)), budget * SURVEY_PERCENT // 100
    if not evaluations:
        return found
    generation = Generation.for_budget(evaluations)
    elites = evolve(evaluator, rng, generation, problem.sample_keys, evaluations)
    for row in elites:
        steps = problem.steps_of_keys(row)
        (places,) = (steps.item < ops).nonzero()
        found[steps.item[places], steps.device[places]] += 1
        found[steps.item[places], devices] += places / len(steps.item)
    return found / len(elites)
