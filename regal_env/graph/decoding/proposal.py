"""REGAL's proposal distributions, from which BRKGA samples its initial population and mutants.

A proposal gives each op `devices + 2` beta distributions: one for each of its device keys, one for
its priority, and one for the priorities of sending its outputs. It is an integer array of the shape
`[op, devices + 2, 2]` that holds each distribution's quantised mean and variance. With `k` levels,
the pair `(m, v)` stands for the mean `(m + 1) / (k + 1)` and the variance
`mean * (1 - mean) * (v + 1) / (k + 1)`.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import betaincinv

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled
from regal_env._jit.rng import Draws, short_draws
from regal_env.core.evaluator import Evaluator
from regal_env.graph.decoding.brkga import BrkgaConfig, evolve
from regal_env.graph.decoding.layout import key_layout
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.tables import Tables

LEVELS = 47
"""The default number of levels. If it is one below a multiple of 6, one choice is uniform."""
SURVEY_PERCENT = 4
"""The percentage of the budget that the initial, unguided run of BRKGA spends."""

# Keys are drawn by inverse transform sampling, with the inverse CDF interpolated linearly over 256
# intervals. NumPy's exact beta sampler would take half as long as evaluating the plans does.
_INTERVALS = 256
_DRAWS_PER_INTERVAL = 2**16 // _INTERVALS
_TAIL = 1 / (8 * _INTERVALS)


def beta_parameters(mean_level: Any, variance_level: Any, levels: int) -> tuple[Any, Any]:
    """Convert a quantised mean and variance to the shape parameters of a beta distribution.

    Args:
        mean_level: An integer in `range(levels)`, or an array or tensor of them. The mean is
            `(mean_level + 1) / (levels + 1)`.
        variance_level: Likewise for the variance, which is
            `mean * (1 - mean) * (variance_level + 1) / (levels + 1)`.
        levels: The number of quantisation levels.

    Returns:
        Alpha and beta.

    Examples:
        >>> beta_parameters(23, 15, levels=47)  # The uniform distribution.
        (1.0, 1.0)
    """
    mean = (mean_level + 1) / (levels + 1)
    concentration = (levels - variance_level) / (variance_level + 1)
    return mean * concentration, (1 - mean) * concentration


def proposal_indices(tables: Tables) -> Ints:
    """Map each random key to the distribution of a proposal that it is sampled from.

    Args:
        tables: The problem's arrays.

    Returns:
        `[key]` Indices into the proposal's `[op, devices + 2]` distributions, flattened.
    """
    layout = key_layout(tables)
    index = np.arange(layout.num_ops * (layout.num_devices + 2)).reshape(layout.num_ops, -1)
    return layout.join(index[:, :-2], index[:, -2], index[tables.producer, -1:], np.int64)


class KeySampler:
    """Samples rows of keys from a proposal's beta distributions, as `evolve`'s `sample` argument.

    Args:
        tables: The problem's arrays.
        proposal: `[op, devices + 2, 2]` The levels of each distribution's mean and variance, as
            `beta_parameters` takes them. An op has a distribution for each of its device keys, one
            for its priority, and one for the priorities of sending its outputs.
        levels: The number of quantisation levels.
    """

    def __init__(self, tables: Tables, proposal: Ints, levels: int) -> None:
        means, variances = proposal.reshape(-1, 2)[proposal_indices(tables)].T
        pairs, self._row_of = np.unique(means * levels + variances, return_inverse=True)
        self._quantiles = np.array(
            [_quantiles(*divmod(pair, levels), levels) for pair in pairs.tolist()]
        )

    def __call__(self, rng: np.random.Generator, count: int) -> Floats:
        """Sample rows of keys.

        Args:
            rng: The source of randomness.
            count: The number of rows.

        Returns:
            `[row, key]` The keys.
        """
        keys = np.empty((count, len(self._row_of)))
        _interpolate(self._quantiles, self._row_of, short_draws(rng, keys.shape), keys)
        return keys


@lru_cache(maxsize=2**14)
def _quantiles(mean_level: int, variance_level: int, levels: int) -> Floats:
    # Interpolating all the way to 0 or 1 would make a thin tail far too heavy.
    probabilities = np.linspace(0, 1, _INTERVALS + 1).clip(_TAIL, 1 - _TAIL)
    quantiles: Floats = betaincinv(
        *beta_parameters(mean_level, variance_level, levels), probabilities
    )
    return quantiles


@compiled
def _interpolate(quantiles: Floats, row_of: Ints, draws: Draws, keys: Floats) -> None:
    for row in range(len(keys)):
        for key in range(len(row_of)):
            interval, offset = (
                draws[row, key] // _DRAWS_PER_INTERVAL,
                draws[row, key] % _DRAWS_PER_INTERVAL,
            )
            low, high = quantiles[row_of[key], interval], quantiles[row_of[key], interval + 1]
            keys[row, key] = low + (high - low) * ((offset + 0.5) / _DRAWS_PER_INTERVAL)


def survey(evaluator: Evaluator[Plan], rng: np.random.Generator, budget: int) -> Floats:
    """Run unguided BRKGA briefly, and summarise how its elite plans place and order each op.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of randomness.
        budget: The whole search's budget, of which this spends `SURVEY_PERCENT` percent. It also
            ends after that percentage of the evaluator's time limit.

    Returns:
        `[op, devices + 1]` The fraction of the elites that run the op on each device, and then its
        mean position in their plans, from 0 to 1. All are 0 if the budget allows no evaluation.
    """
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    ops, devices = problem.tables.cost.shape
    summary, evaluations = np.zeros((ops, devices + 1)), budget * SURVEY_PERCENT // 100
    if not evaluations:
        return summary
    config = BrkgaConfig.for_budget(evaluations)
    elites = evolve(
        evaluator, rng, config, problem.sample_keys, evaluations, time_share=SURVEY_PERCENT / 100
    )
    for row in elites:
        steps = problem.steps_of_keys(row)
        (positions,) = (steps.item < ops).nonzero()
        summary[steps.item[positions], steps.device[positions]] += 1
        summary[steps.item[positions], devices] += positions / len(steps.item)
    return summary / len(elites)
