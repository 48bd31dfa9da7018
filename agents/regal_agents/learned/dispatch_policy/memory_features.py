"""The policy's own features about memory, which docs/dispatch-policy.md defines.

Two margins predict whether the plan can still be finished within the capacities. The *total margin*
is the capacity of all devices, minus the weights and the least that their peaks will sum to. The
*largest op's margin* is what the device with the most room would have left during that op.
"""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.learned.dispatch_policy.lookahead import Lookahead
from regal_agents.learned.dispatch_policy.memory import MemoryTracker, peak_after
from regal_env.toolkit import Floats
from regal_env.toolkit.dispatch import Dispatch
from regal_env.toolkit.jit import Floats32, inner, nonnegative

MEMORY_FEATURES = (
    *("peak_margin", "overflow", "peak_change", "free_advantage", "largest_op_margin"),
    *("near_margin", "far_margin", "retained", "density"),
    *("reach", "cut_ratio", "group_reach", "group_cut_ratio", "total_risk", "largest_op_risk"),
)
MEMORY_GLOBALS = (
    *("has_capacity", "total_margin", "weight_margin", "memory_to_come", "largest_op"),
    *("best_largest_op_margin", "least_overflow", "best_reach"),
)
OVERFLOW = MEMORY_FEATURES.index("overflow")
# Margins are shares of a capacity, times these. Compression keeps detail only from -1 to 1.
_FINE, _COARSE = 32.0, 8.0
_RISK_WIDTH, _TINY = 0.03, 1e-30
# The columns of `MemoryState.devices`. Room is what neither weights nor retained tensors take.
_CAPACITY, _FREE, _ROOM, _ABOVE_PEAK, _GROUP_ABOVE_PEAK = range(5)
_REACH, _CUT, _GROUP_REACH, _GROUP_CUT = range(5, 9)


class MemoryState(NamedTuple):
    """What the features keep between decisions, and what a decision's candidates share."""

    retained: Floats  # [device] the sum of `Forecast.retained` over the ops that it has run
    devices: Floats  # [device, column]


class Totals(NamedTuple):
    """Sums and maxima over the devices, in bytes."""

    capacity: float
    for_tensors: float  # the capacity that all the weights leave
    peaks: float  # without weights
    highest_peak: float
    held_at_next_peak: float
    most_room: float


def new_memory_state(dispatch: Dispatch) -> MemoryState:
    """Allocate the state for the start of an episode."""
    devices = len(dispatch.hardware.devices)
    return MemoryState(np.zeros(devices), np.zeros((devices, _GROUP_CUT + 1)))


@inner
def summarize_devices(
    dispatch: Dispatch, lookahead: Lookahead, kept: MemoryState, position: int
) -> Totals:
    """Prepare a decision, given the next position of the reference order."""
    values, group = kept.devices, lookahead.links.group
    capacity = peaks = highest = 0.0
    held, most_room = lookahead.forecast.growth[position], -np.inf
    for device in range(len(values)):
        values[device, _GROUP_ABOVE_PEAK] = 0.0
    for device in range(len(values)):
        used, row = dispatch.state.devices[device], values[device]
        row[_CAPACITY] = min(used.capacity, lookahead.max_capacity)
        row[_FREE] = row[_CAPACITY] - used.persistent - used.held
        taken = max(min(kept.retained[device], used.persistent + used.held), used.persistent)
        row[_ROOM] = row[_CAPACITY] - taken
        row[_ABOVE_PEAK] = max(row[_CAPACITY] - used.persistent - used.most_held, 0.0)
        row[_REACH], row[_CUT] = _reach(dispatch, lookahead, position, row[_ABOVE_PEAK])
        values[group[device], _GROUP_ABOVE_PEAK] += row[_ABOVE_PEAK]
        capacity, peaks, held = capacity + row[_CAPACITY], peaks + used.most_held, held + used.held
        highest, most_room = max(highest, used.most_held), max(most_room, row[_ROOM])
    for device in range(len(values)):
        row, first = values[device], values[group[device]]
        if group[device] == device:
            reach = _reach(dispatch, lookahead, position, row[_GROUP_ABOVE_PEAK])
            row[_GROUP_REACH], row[_GROUP_CUT] = reach
        else:
            row[_GROUP_REACH], row[_GROUP_CUT] = first[_GROUP_REACH], first[_GROUP_CUT]
    for_tensors = capacity - dispatch.graph.totals[0].persistent
    return Totals(capacity, for_tensors, peaks, highest, held, most_room)


@inner
def _reach(
    dispatch: Dispatch, lookahead: Lookahead, position: int, size: float
) -> tuple[float, float]:
    """Follow the reference order until its ops have retained a size.

    Returns:
        The share of the remaining work that they do, and the smallest cut on the way over the cut
        at the current position. That ratio is 0 if the size suffices until the end.
    """
    forecast = lookahead.forecast
    totals, work = forecast.total_retained, forecast.total_work
    target, low, high = totals[position] + size, position, len(totals) - 1
    if totals[high] <= target:
        return 1.0, 0.0
    while high - low > 1:
        middle = nonnegative((low + high) >> 1)
        low, high = (middle, high) if totals[middle] <= target else (low, middle)
    level = 0
    while 2 << level <= high - position:
        level += 1
    smallest = min(forecast.cuts[level, position], forecast.cuts[level, high - (1 << level)])
    floor = 0.01 * dispatch.graph.totals[0].mean_output + 1
    share = np.divide(work[low] - work[position], work[-1] - work[position] + _TINY)
    return share, np.divide(smallest + floor, forecast.cuts[0, position] + floor)


@inner
def _total_margin(totals: Totals, largest: float, rise: float, peak: float, extra: float) -> float:
    """Return the total margin after a device's peak rises to `peak`, and `extra` more is held."""
    peaks = totals.peaks + rise + max(largest - max(totals.highest_peak, peak), 0.0)
    return totals.for_tensors - max(peaks, totals.held_at_next_peak + extra)


@inner
def _risk(before: float, after: float, per_capacity: float) -> float:
    """Return the rise of a smooth hinge, which is flat while a margin is well above 0."""
    scale = per_capacity / _RISK_WIDTH
    old, new = 1 - before * scale, 1 - after * scale
    return 2 * (math.sqrt(new * new + 1) + new - math.sqrt(old * old + 1) - old)


@inner
def write_memory_features(
    dispatch: Dispatch,
    lookahead: Lookahead,
    tracker: MemoryTracker,
    kept: MemoryState,
    totals: Totals,
    position: int,
    slot: int,
    out: Floats32,
) -> None:
    """Write a candidate's features, after `summarize_devices`."""
    _, hardware, state = dispatch
    forecast, candidate = lookahead.forecast, state.candidates[slot]
    op, device = nonnegative(candidate.subject), nonnegative(candidate.device_id)
    preview, at = state.previews[candidate.preview], nonnegative(forecast.positions[op])
    used, row = state.devices[device], kept.devices[device]
    most_free = most_room = -np.inf
    for other in range(len(kept.devices)):
        if other != device or len(kept.devices) == 1:
            most_free = max(most_free, kept.devices[other, _FREE])
            most_room = max(most_room, kept.devices[other, _ROOM])
    capacity, per_capacity = row[_CAPACITY], np.divide(1.0, row[_CAPACITY])
    peak, elsewhere = peak_after(dispatch, tracker, op, device)
    before, after = used.most_held + used.persistent, peak + used.persistent + preview.persistent
    overflow = max(after - max(capacity, before), 0.0) + elsewhere
    free, room = (
        row[_FREE] - preview.change - preview.persistent,
        row[_ROOM] - forecast.retained[at],
    )
    # The forecasts of growth start before the op, so they include its own memory.
    with_inputs = row[_FREE] - preview.remote_bytes
    extra = 0.0 if at == position else float(preview.change + preview.change_elsewhere)
    tensors, rise = forecast.largest_tensors[position], float(peak - used.most_held)
    total = _total_margin(totals, tensors, 0.0, 0.0, 0.0)
    largest = forecast.largest_op[min(position + (at == position), len(forecast.order) - 1)]

    # The order is that of `MEMORY_FEATURES`.
    out[0] = _FINE * (capacity - after) * per_capacity
    out[1] = (overflow > 0) + _FINE * overflow * per_capacity
    out[2] = _FINE * (after - before) * per_capacity
    out[3] = _COARSE * (free - most_free) * per_capacity
    out[4] = _COARSE * (room - largest) * per_capacity
    out[5] = _FINE * (with_inputs - forecast.near_growth[at]) * per_capacity
    out[6] = _COARSE * (with_inputs - forecast.far_growth[at]) * per_capacity
    out[7], out[8] = forecast.retained[at] * hardware.settings[0].byte_scale, forecast.density[at]
    out[9], out[10] = _COARSE * row[_REACH], row[_CUT]
    out[11], out[12] = _COARSE * row[_GROUP_REACH], row[_GROUP_CUT]
    out[13] = _risk(total, _total_margin(totals, tensors, rise, float(peak), extra), per_capacity)
    out[14] = _risk(totals.most_room - largest, max(room, most_room) - largest, per_capacity)


@inner
def write_memory_globals(
    dispatch: Dispatch,
    lookahead: Lookahead,
    kept: MemoryState,
    totals: Totals,
    position: int,
    least_overflow: float,
    out: Floats32,
) -> None:
    """Write the global features, after `summarize_devices`."""
    forecast, reach = lookahead.forecast, 0.0
    for device in range(len(kept.devices)):
        reach = max(reach, kept.devices[device, _REACH])
    per_device = np.divide(float(len(kept.devices)), totals.capacity)
    to_come = forecast.growth[position] + dispatch.state.progress[0].weights_to_come
    total = _total_margin(totals, forecast.largest_tensors[position], 0.0, 0.0, 0.0)
    largest = forecast.largest_op[position]

    # The order is that of `MEMORY_GLOBALS`.
    out[0], out[1] = 1.0, _FINE * total * per_device
    out[2], out[3] = (
        _COARSE * (totals.for_tensors - totals.peaks) * per_device,
        to_come * per_device,
    )
    out[4], out[5] = 2 * largest * per_device, _COARSE * (totals.most_room - largest) * per_device
    out[6], out[7] = least_overflow, _COARSE * reach
