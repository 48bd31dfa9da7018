"""Playing a whole episode of GraphDispatch with a candidate scorer, in one compiled call."""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.learned.dispatch_policy.features import (
    CONTEXT_FEATURES,
    FEATURES,
    PolicyState,
    copy_features,
    new_policy_state,
    observe,
    run_op,
)
from regal_agents.learned.dispatch_policy.lookahead import Lookahead, analyze
from regal_agents.learned.scorer.forward import (
    ScorerBuffers,
    best_candidate,
    new_buffers,
    score_candidates,
    score_standardized,
)
from regal_agents.learned.scorer.weights import ScorerWeights, flatten, unflatten
from regal_env import GraphProblem
from regal_env.graph.builders import Steps
from regal_env.toolkit.dispatch import NUM_CANDIDATES, Dispatch, Instance, is_complete, restart
from regal_env.toolkit.jit import Floats32, RngState, compiled, inner, random_uniform


class Deviations(NamedTuple):
    """The decisions at which a rollout didn't take the best candidate of some reference weights."""

    rows: Floats32  # [decision, 2, feature] the candidate that it took, and that best candidate
    context: Floats32  # [decision, context feature] standardised, like the rows


def _new_deviations(decisions: int) -> Deviations:
    rows = np.empty((decisions, 2, len(FEATURES)), np.float32)
    return Deviations(rows, np.empty((decisions, len(CONTEXT_FEATURES)), np.float32))


_NOT_RECORDED, _NO_RNG = _new_deviations(0), np.zeros(1, np.uint64)


def relative_noise(weights: ScorerWeights) -> Floats32:
    """Return how strongly exploration perturbs each entry of `flatten(weights)`.

    The last layer gets less, because the activations that it multiplies are larger than the inputs.
    """
    factors = np.ones_like(flatten(weights))
    parts = unflatten(factors, weights)
    parts.linear[:], parts.output[:] = 2.0, 0.3
    return factors


class Player:
    """Plays episodes on one problem, whose objective is runtime or peak memory."""

    def __init__(self, problem: GraphProblem) -> None:
        self._instance = instance = Instance.of(problem)
        self._lookahead = analyze(problem, instance.packed.data.value, instance.data.value)

    def play(self, weights: ScorerWeights) -> Steps:
        """Take the candidate of the highest score at every step, and return the plan."""
        return self._play(weights, weights, 0.0, _NO_RNG, _NOT_RECORDED)[0]

    def explore(
        self,
        weights: ScorerWeights,
        reference: ScorerWeights,
        temperature: float = 0.0,
        rng_state: RngState = _NO_RNG,
    ) -> tuple[Steps, Deviations]:
        """Sample from the softmax of the scores, and record the deviations from a reference."""
        room = _new_deviations(len(self._lookahead.forecast.order))
        steps, count = self._play(weights, reference, temperature, rng_state, room)
        return steps, Deviations(room.rows[:count], room.context[:count])

    def _play(
        self,
        weights: ScorerWeights,
        reference: ScorerWeights,
        temperature: float,
        rng_state: RngState,
        out: Deviations,
    ) -> tuple[Steps, int]:
        assert weights.first.shape == reference.first.shape
        assert (len(weights.first), len(weights.context)) == (len(FEATURES), len(CONTEXT_FEATURES))
        dispatch = self._instance.new_dispatch()
        episode = dispatch, self._lookahead, new_policy_state(dispatch)
        scorers = weights, reference, new_buffers(weights, NUM_CANDIDATES)
        count = _play(*episode, *scorers, temperature, rng_state, out)
        return self._instance.steps_of(dispatch.state), count


@compiled
def _play(
    dispatch: Dispatch,
    lookahead: Lookahead,
    kept: PolicyState,
    weights: ScorerWeights,
    reference: ScorerWeights,
    buffers: ScorerBuffers,
    temperature: float,
    rng_state: RngState,
    out: Deviations,
) -> int:
    """Play an episode, and return the number of deviations that were recorded."""
    recorded = 0
    restart(dispatch)
    while not is_complete(dispatch):
        count = observe(dispatch, lookahead, kept, buffers.rows, buffers.context[0])
        score_candidates(weights, buffers, count)
        if temperature:  # The highest score after Gumbel noise is a sample from the softmax.
            for slot in range(count):
                noise = -math.log(-math.log(random_uniform(rng_state)))
                buffers.scores[slot] += temperature * noise
        action = best_candidate(buffers.scores, count)
        if recorded < len(out.rows):
            score_standardized(reference, buffers, count)
            recorded += _record_deviation(buffers, count, action, recorded, out)
        chosen = dispatch.state.candidates[action]
        run_op(dispatch, lookahead, kept, chosen.subject, chosen.device_id)
    return recorded


@inner
def _record_deviation(
    buffers: ScorerBuffers, count: int, action: int, decision: int, out: Deviations
) -> int:
    """Record a decision unless its action has the highest score, and return 1 if it was."""
    best = best_candidate(buffers.scores, count)
    if buffers.scores[best] == buffers.scores[action]:
        return 0
    copy_features(buffers.rows[action], out.rows[decision, 0], out.rows.shape[2])
    copy_features(buffers.rows[best], out.rows[decision, 1], out.rows.shape[2])
    copy_features(buffers.context[0], out.context[decision], out.context.shape[1])
    return 1
