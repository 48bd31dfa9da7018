"""The candidate scorer's forward pass in compiled code."""

from typing import NamedTuple

import numpy as np

from regal_agents.learned.scorer.weights import ScorerWeights
from regal_env.toolkit.jit import Floats32, dense_layer, dot, inner


class ScorerBuffers(NamedTuple):
    """The inputs, the activations and the results of one decision."""

    rows: Floats32  # [candidate, feature]
    context: Floats32  # [1, context feature]
    bias: Floats32  # [1, width] the first layer's bias, with the context's contribution
    hidden: Floats32  # [candidate, width]
    last_hidden: Floats32  # [candidate, width]
    scores: Floats32  # [candidate]


def new_buffers(weights: ScorerWeights, candidates: int) -> ScorerBuffers:
    """Allocate the arrays for decisions with up to this many candidates."""
    (features, width), context_features = weights.first.shape, len(weights.context)
    shapes = (candidates, features), (1, context_features), (1, width), *[(candidates, width)] * 2
    return ScorerBuffers(*(np.zeros(shape, np.float32) for shape in (*shapes, candidates)))


@inner
def score_candidates(weights: ScorerWeights, buffers: ScorerBuffers, count: int) -> None:
    """Standardise the context and the first `count` rows in place, and write the rows' scores."""
    _standardize(buffers.rows, count, weights.shift, weights.scale)
    _standardize(buffers.context, 1, weights.context_shift, weights.context_scale)
    score_standardized(weights, buffers, count)


@inner
def score_standardized(weights: ScorerWeights, buffers: ScorerBuffers, count: int) -> None:
    """Write the scores of the first `count` rows, which are standardised like the context."""
    rows, context, bias, hidden, last_hidden, scores = buffers
    dense_layer(context, 1, weights.context, weights.first_bias, -np.inf, bias)
    dense_layer(rows, count, weights.first, bias[0], 0.0, hidden)
    dense_layer(hidden, count, weights.second, weights.second_bias, 0.0, last_hidden)
    for row in range(count):
        scores[row] = dot(rows, row, weights.linear) + dot(last_hidden, row, weights.output)


@inner
def _standardize(rows: Floats32, count: int, shift: Floats32, scale: Floats32) -> None:
    for row in range(count):
        values = rows[row]
        for column in range(len(shift)):
            values[column] = (values[column] - shift[column]) * scale[column]


@inner
def best_candidate(scores: Floats32, count: int) -> int:
    """Return the first of the highest scores. The result is in range even if some are NaN."""
    best = 0
    for row in range(1, count):
        if scores[row] > scores[best]:
            best = row
    return best
