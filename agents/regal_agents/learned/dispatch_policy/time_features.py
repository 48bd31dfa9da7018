"""The policy's own features about time, which docs/dispatch-policy.md defines.

They have the units of the environment's features, and are compressed in the same way afterwards.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.learned.dispatch_policy.lookahead import Lookahead
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.dispatch import Dispatch, copy_index
from regal_env.toolkit.jit import Floats32, inner, nonnegative

TIME_FEATURES = (
    *("chain_work", "chain_exit_time", "chain_input_time", "chain_gain", "chain_slack"),
    *("join_slack", "join_affinity", "anchor_affinity", "is_chain_head", "subtree_work"),
    *("is_backward", "order_distance", "is_next_in_order", "critical_delay", "finish_advantage"),
    *("other_chains_work", "is_unused_device", "link_distance", "group_speed", "is_chain_device"),
    *("device_slack", "device_lead"),
)
TIME_GLOBALS = (
    *("backward_share", "in_backward_pass", "max_link_distance", "near_transfer_ratio"),
    *("cut_time", "far_cut_share", "slowest_speed", "width"),
)
_SHARE_SCALE, _TINY = 8.0, 1e-30


class ChainState(NamedTuple):
    """Where the chains have run so far."""

    chain_device: Ints  # [op] for a chain's first op, the device of its latest op, or -1
    chain_work: Floats  # [device] the remaining work of the chains whose latest op ran there


def new_chain_state(dispatch: Dispatch) -> ChainState:
    """Allocate the state for the start of an episode."""
    ops, devices = len(dispatch.graph.ops), len(dispatch.hardware.devices)
    return ChainState(np.full(ops, -1), np.zeros(devices))


@inner
def move_chain(lookahead: Lookahead, kept: ChainState, op: int, device: int) -> None:
    """Move an op's chain to the device that has run the op."""
    chains = lookahead.chains
    if chains.previous[op] >= 0:
        kept.chain_work[kept.chain_device[chains.head[op]]] -= chains.work[op]
    if chains.following[op] >= 0:
        kept.chain_work[device] += chains.work[chains.following[op]]
    kept.chain_device[chains.head[op]] = device


@inner
def write_time_features(
    dispatch: Dispatch,
    lookahead: Lookahead,
    kept: ChainState,
    position: int,
    slot: int,
    out: Floats32,
) -> None:
    """Write a candidate's features, given the next position of the reference order."""
    _, hardware, state = dispatch
    chains, forecast, links = lookahead.chains, lookahead.forecast, lookahead.links
    candidate, progress, settings = state.candidates[slot], state.progress[0], hardware.settings[0]
    op, device = nonnegative(candidate.subject), nonnegative(candidate.device_id)
    preview, per_time = state.previews[nonnegative(candidate.preview)], settings.time_scale
    per_work = per_time * settings.inverse_speed
    work = np.divide(chains.work[op], hardware.devices[device].speed) * per_time

    joined = kept.chain_device[chains.joins[op]] if chains.joins[op] >= 0 else -1
    exit_time = chains.exit_time[op] * per_work
    paid_exit = exit_time * (links.distance[device, joined] if joined >= 0 else 1.0)
    anchor, anchor_sign = chains.anchor[op], 0
    if anchor >= 0 and state.tensors[anchor].home >= 0:
        anchor_sign = 1 if state.arrival[copy_index(dispatch, anchor, device)] >= 0 else -1
    is_own = chains.previous[op] >= 0 and kept.chain_device[chains.head[op]] == device
    other_work = max(kept.chain_work[device] - is_own * chains.work[op], 0.0)
    tensor = state.ops[op].largest_input
    source = state.tensors[tensor].home if tensor >= 0 else -1
    source = progress.last_device if source < 0 else source
    to_estimate, earliest_clock = (progress.runtime_estimate - preview.start) * per_time, np.inf
    for other in range(len(hardware.devices)):
        earliest_clock = min(earliest_clock, state.devices[other].clock)

    # The order is that of `TIME_FEATURES`.
    out[0], out[1], out[2] = work, exit_time, chains.input_time[op] * per_work
    out[3] = work - preview.transfer_time * per_time - paid_exit
    out[4] = to_estimate - work - paid_exit - chains.path_after[op] * per_work
    out[5] = chains.join_slack[op] * per_work
    out[6] = 0.0 if joined < 0 else exit_time if joined == device else -paid_exit
    out[7] = anchor_sign * chains.anchor_time[op] * per_work
    out[8], out[9] = chains.previous[op] < 0, chains.subtree_work[op] * per_work
    out[10] = forecast.is_backward[nonnegative(forecast.positions[op])]
    out[11], out[12] = forecast.positions[op] - position, forecast.positions[op] == position
    out[13] = _critical_delay(dispatch, slot) * per_time
    out[14] = _finish_advantage(dispatch, slot) * per_time
    out[15] = _SHARE_SCALE * np.divide(other_work, max(progress.remaining_work, 0.0) + _TINY)
    out[16] = state.devices[device].busy == 0
    out[17] = links.distance[source, device] if source >= 0 else 0.0
    out[18], out[19] = links.group_speed[device], is_own
    out[20] = to_estimate - work - np.divide(other_work, hardware.devices[device].speed) * per_time
    out[21] = (state.devices[device].clock - earliest_clock) * per_time


@inner
def _critical_delay(dispatch: Dispatch, slot: int) -> float:
    """Return by how much a candidate would delay the first, which runs the most critical op."""
    state = dispatch.state
    candidate, first = state.candidates[slot], state.candidates[0]
    if candidate.subject == first.subject:
        return 0.0
    preview = state.previews[nonnegative(candidate.preview)]
    if candidate.device_id == first.device_id:
        return float(max(preview.finish - state.previews[nonnegative(first.preview)].start, 0.0))
    return float(preview.sender_delay)


@inner
def _finish_advantage(dispatch: Dispatch, slot: int) -> float:
    """Return how much earlier a candidate finishes than the same op on another device."""
    state = dispatch.state
    candidate, earliest = state.candidates[slot], np.inf
    # A page shows the same op with up to four devices, in consecutive rows.
    for index in range(max(slot - 3, 0), min(slot + 4, state.progress[0].candidates)):
        other = state.candidates[index]
        if index != slot and other.subject == candidate.subject:
            earliest = min(earliest, state.previews[nonnegative(other.preview)].finish)
    finish = state.previews[nonnegative(candidate.preview)].finish
    return float(earliest - finish) if earliest < np.inf else 0.0


@inner
def write_time_globals(
    dispatch: Dispatch, lookahead: Lookahead, position: int, out: Floats32
) -> None:
    """Write the global features."""
    graph, hardware, state = dispatch
    forecast, links, settings = lookahead.forecast, lookahead.links, hardware.settings[0]
    totals, slowest = graph.totals[0], np.inf
    for device in range(len(hardware.devices)):
        slowest = min(slowest, hardware.devices[device].speed)
    cut_time = links.latency + forecast.cuts[0, position] * links.time_per_byte
    remaining = max(state.progress[0].remaining_work, 0.0) * settings.inverse_speed

    # The order is that of `TIME_GLOBALS`.
    out[0], out[1] = lookahead.backward_share, forecast.is_backward[position]
    out[2] = links.max_distance
    out[3] = (links.latency + totals.mean_output * links.time_per_byte) * settings.time_scale
    out[4] = cut_time * settings.time_scale
    out[5] = _SHARE_SCALE * np.divide(cut_time * links.max_distance, remaining + _TINY)
    out[6], out[7] = slowest * settings.inverse_speed, totals.work * totals.inverse_critical_path
