"""The scorer's inputs: GraphDispatch's observation, and the policy's own features."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_agents.learned.dispatch_policy.candidates import show_candidates
from regal_agents.learned.dispatch_policy.lookahead import Lookahead
from regal_agents.learned.dispatch_policy.memory import MemoryTracker, new_tracker, track_steps
from regal_agents.learned.dispatch_policy.memory_features import (
    MEMORY_FEATURES,
    MEMORY_GLOBALS,
    OVERFLOW,
    MemoryState,
    new_memory_state,
    summarize_devices,
    write_memory_features,
    write_memory_globals,
)
from regal_agents.learned.dispatch_policy.time_features import (
    TIME_FEATURES,
    TIME_GLOBALS,
    ChainState,
    move_chain,
    new_chain_state,
    write_time_features,
    write_time_globals,
)
from regal_env.toolkit import Ints
from regal_env.toolkit.dispatch import (
    CANDIDATE_FEATURES,
    GLOBAL_FEATURES,
    NUM_CANDIDATES,
    RUN,
    Dispatch,
    compress_features,
    decide,
    write_observation,
)
from regal_env.toolkit.jit import Floats32, inner

# Every candidate is a run, so the columns for the kinds of action are left out.
_FIRST_OBSERVED, _ENV_WIDTH = CANDIDATE_FEATURES.index("start"), len(CANDIDATE_FEATURES)
FEATURES = CANDIDATE_FEATURES[_FIRST_OBSERVED:] + TIME_FEATURES + MEMORY_FEATURES
"""The names of the scorer's inputs for each candidate."""
CONTEXT_FEATURES = GLOBAL_FEATURES + TIME_GLOBALS + MEMORY_GLOBALS
"""The names of the inputs that the candidates of a decision share."""

_OBSERVED, _TIME_WIDTH = _ENV_WIDTH - _FIRST_OBSERVED, len(TIME_FEATURES)
_OWN_WIDTH = len(FEATURES) - _OBSERVED
_ENV_GLOBALS, _TIME_GLOBALS = len(GLOBAL_FEATURES), len(TIME_GLOBALS)


class PolicyState(NamedTuple):
    """What the policy keeps track of beside the episode, and its working arrays."""

    position: Ints  # [1] the first position of the reference order whose op hasn't run
    chains: ChainState
    memory: MemoryState
    tracker: MemoryTracker
    observed: Floats32  # the environment's rows, as a flat array
    own: Floats32  # the policy's own columns of those rows, likewise
    mask: NDArray[np.int8]


def new_policy_state(dispatch: Dispatch) -> PolicyState:
    """Allocate the state for the start of an episode."""
    return PolicyState(
        np.zeros(1, np.int64),
        new_chain_state(dispatch),
        new_memory_state(dispatch),
        new_tracker(dispatch),
        np.zeros(NUM_CANDIDATES * _ENV_WIDTH, np.float32),
        np.zeros(NUM_CANDIDATES * _OWN_WIDTH, np.float32),
        np.zeros(NUM_CANDIDATES, np.int8),
    )


@inner
def observe(
    dispatch: Dispatch, lookahead: Lookahead, kept: PolicyState, rows: Floats32, context: Floats32
) -> int:
    """Show the next decision's candidates, write their features, and return their number.

    If memory doesn't matter to the problem, the features about it are zero.
    """
    order, position = lookahead.forecast.order, kept.position[0]
    while dispatch.state.ops[order[position]].device_id >= 0:
        position += 1
    kept.position[0] = position
    show_candidates(dispatch, order[position])
    count, own_context = int(dispatch.state.progress[0].candidates), context[_ENV_GLOBALS:]
    write_observation(dispatch, kept.observed, context[:_ENV_GLOBALS], kept.mask)
    for slot in range(count):
        out = kept.own[slot * _OWN_WIDTH :]
        write_time_features(dispatch, lookahead, kept.chains, position, slot, out)
    for index in range(len(own_context)):
        own_context[index] = 0
    write_time_globals(dispatch, lookahead, position, own_context)
    if lookahead.max_capacity:
        _observe_memory(dispatch, lookahead, kept, count, own_context[_TIME_GLOBALS:])
    compress_features(kept.own, count * _OWN_WIDTH)
    compress_features(own_context, len(own_context))
    for slot in range(count):
        copy_features(kept.observed[slot * _ENV_WIDTH + _FIRST_OBSERVED :], rows[slot], _OBSERVED)
        copy_features(kept.own[slot * _OWN_WIDTH :], rows[slot, _OBSERVED:], _OWN_WIDTH)
    return count


@inner
def _observe_memory(
    dispatch: Dispatch, lookahead: Lookahead, kept: PolicyState, count: int, context: Floats32
) -> None:
    memory, position, least_overflow = kept.memory, kept.position[0], np.inf
    totals = summarize_devices(dispatch, lookahead, memory, position)
    for slot in range(count):
        out = kept.own[slot * _OWN_WIDTH + _TIME_WIDTH :]
        write_memory_features(
            dispatch, lookahead, kept.tracker, memory, totals, position, slot, out
        )
        least_overflow = min(least_overflow, out[OVERFLOW])
    write_memory_globals(dispatch, lookahead, memory, totals, position, least_overflow, context)


@inner
def run_op(
    dispatch: Dispatch, lookahead: Lookahead, kept: PolicyState, op: int, device: int
) -> None:
    """Run a ready op on a device that it may use, and update the policy's state."""
    first_step, forecast = dispatch.state.progress[0].steps, lookahead.forecast
    decide(dispatch, RUN, op, device)
    move_chain(lookahead, kept.chains, op, device)
    if lookahead.max_capacity:
        kept.memory.retained[device] += forecast.retained[forecast.positions[op]]
        track_steps(dispatch, kept.tracker, first_step)


@inner
def copy_features(source: Floats32, target: Floats32, count: int) -> None:
    """Copy the first entries of an array."""
    for index in range(count):
        target[index] = source[index]
