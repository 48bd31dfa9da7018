"""Writing GraphDispatch's observation. docs/dispatch.md defines each feature."""

from typing import Any, NamedTuple

import numpy as np

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear, nonnegative, select
from regal_env.envs.graph.dispatch import layout
from regal_env.envs.graph.dispatch.arrays import OPS, TENSORS, Dispatch, Features, Indices, Mask
from regal_env.envs.graph.dispatch.layout import (
    MAX_FEATURE,
    NEXT_PAGE,
    NUM_CANDIDATES,
    OTHER_DEVICES,
    RUN,
    SEND,
)
from regal_env.envs.graph.dispatch.previews import neighbour_of

WIDTH = len(layout.CANDIDATE_FEATURES)
# The columns, in the order of `CANDIDATE_FEATURES`.
IS_RUN, IS_SEND, IS_PLACEMENT, IS_NEXT_PAGE, IS_OTHER_DEVICES = range(5)
START, WAIT, SENDER_DELAY, TRANSFER_TIME, SHARED_TRANSFER_TIME, DURATION = range(5, 11)
FINISH_GAP, RUNTIME_CHANGE, SLACK, PATH_GAP, PATH_AFTER, OUTPUT_TRANSFER_TIME = range(11, 17)
INPUT_AFFINITY, NEIGHBOUR_AFFINITY, SUCCESSOR_WAITING, AGE, LIFETIME = range(17, 22)
IS_LAST_DEVICE, SPEED, UTILIZATION = range(22, 25)
MEMORY_CHANGE, MEMORY_CHANGE_ELSEWHERE, PERSISTENT_CHANGE = range(25, 28)
HEADROOM, PEAK_HEADROOM, RESERVED_HEADROOM, DUPLICATED_MEMORY = range(28, WIDTH)
_TINY = 1e-30


@inner
def write_observation(
    dispatch: Dispatch, candidates: Features, global_features: Features, mask: Mask
) -> None:
    """Write the observation of the page that is shown.

    Args:
        dispatch: The episode.
        candidates: `[NUM_CANDIDATES * WIDTH]` The rows of features, as a flat contiguous array.
        global_features: `[len(GLOBAL_FEATURES)]`, contiguous.
        mask: `[NUM_CANDIDATES]`, contiguous.
    """
    progress = dispatch.state.progress[0]
    count = nonnegative(progress.candidates)
    _write_candidates(dispatch, candidates)
    compress_features(candidates, count * WIDTH)
    clear(candidates[count * WIDTH :])
    candidates[NEXT_PAGE * WIDTH + IS_NEXT_PAGE] = select(progress.has_next_page, 1, 0)
    candidates[OTHER_DEVICES * WIDTH + IS_OTHER_DEVICES] = select(progress.has_other_devices, 1, 0)
    write_mask(dispatch, mask)
    _write_globals(dispatch, global_features)
    compress_features(global_features, len(global_features))


@inner
def write_mask(dispatch: Dispatch, mask: Mask) -> None:
    """Write 1 for each legal action, and 0 for the others."""
    progress = dispatch.state.progress[0]
    count = progress.candidates
    for slot in range(NEXT_PAGE):
        mask[slot] = slot < count
    mask[NEXT_PAGE], mask[OTHER_DEVICES] = progress.has_next_page, progress.has_other_devices


@inner
def compress_features(values: Features, count: int) -> None:
    """Replace each x by sign(x) log2(1 + |x|), interpolated linearly between powers of two.

    That is the identity from -1 to 1. A float's bits are such a logarithm, so the loop vectorises.

    Args:
        values: A contiguous array.
        count: The number of its first entries to replace.
    """
    one, largest = np.float32(1), np.float32(2**MAX_FEATURE - 1)
    for index in range(count):
        magnitude = abs(values[index])
        shifted = np.float32(one + select(magnitude < largest, magnitude, largest))
        logarithm = np.float32(np.int32(shifted.view(np.int32) - 0x3F800000)) * np.float32(2.0**-23)
        values[index] = select(values[index] < 0, -logarithm, logarithm)


@inner
def _mean_send_time(settings: Any, size: float) -> float:
    return float(settings.mean_latency + size * settings.mean_time_per_byte)


class _Units(NamedTuple):
    """The factors and offsets that all the candidates of a page share."""

    per_time: float
    per_byte: float
    per_runtime: float
    inverse_speed: float
    longest_path: float
    reserve: float


@inner
def _write_candidates(dispatch: Dispatch, out: Features) -> None:
    graph, hardware, state = dispatch
    progress, settings = state.progress[0], hardware.settings[0]
    first = graph.ops[nonnegative(progress.first_ready)]
    units = _Units(
        settings.time_scale,
        settings.byte_scale,
        np.divide(1.0, progress.runtime + _TINY),
        settings.inverse_speed,
        first.cost + first.path_after,
        np.divide(float(progress.weights_to_come), float(len(hardware.devices))),
    )
    for slot in range(progress.runs):
        _write_run(dispatch, units, slot, out)
    for slot in range(nonnegative(progress.runs), progress.candidates):
        _write_send_or_placement(dispatch, units, slot, out)


@inner
def _write_run(dispatch: Dispatch, units: _Units, slot: int, out: Features) -> None:
    graph, hardware, state = dispatch
    at, candidate = slot * WIDTH, state.candidates[slot]
    preview, op = state.previews[nonnegative(candidate.preview)], nonnegative(candidate.subject)
    record, settings = graph.ops[op], hardware.settings[0]
    successor, is_read = nonnegative(max(record.successor, 0)), select(record.successor < 0, 0, 1)
    inputs = preview.local_bytes + preview.remote_bytes + _TINY
    output_time = is_read * _mean_send_time(settings, record.read_bytes)
    out[at + IS_RUN], out[at + IS_SEND], out[at + IS_PLACEMENT] = 1, 0, 0
    out[at + DURATION] = (preview.finish - preview.start) * units.per_time
    out[at + OUTPUT_TRANSFER_TIME] = output_time * units.per_time
    out[at + INPUT_AFFINITY] = np.divide(float(preview.local_bytes - preview.remote_bytes), inputs)
    out[at + NEIGHBOUR_AFFINITY] = is_read * _affinity(dispatch, successor, -2, candidate.device_id)
    out[at + SUCCESSOR_WAITING] = is_read * state.ops[successor].waiting
    out[at + AGE] = state.queues[OPS].stamp - state.ops[op].stamp
    out[at + LIFETIME] = record.lifetime
    _write_common(dispatch, units, slot, record.cost, record.path_after, out)


@inner
def _write_send_or_placement(dispatch: Dispatch, units: _Units, slot: int, out: Features) -> None:
    graph, hardware, state = dispatch
    at, candidate = slot * WIDTH, state.candidates[slot]
    preview, tensor = state.previews[nonnegative(candidate.preview)], nonnegative(candidate.subject)
    record, is_send = state.tensors[tensor], select(candidate.kind == SEND, 1, 0)
    consumer, size = nonnegative(record.consumer), float(graph.tensors[tensor].copy_bytes)
    distance = float(consumer - state.progress[0].first_ready)
    out[at + IS_RUN], out[at + IS_SEND], out[at + IS_PLACEMENT] = 0, is_send, 1 - is_send
    out[at + DURATION] = (1 - is_send) * (preview.finish - preview.start) * units.per_time
    out[at + OUTPUT_TRANSFER_TIME] = _mean_send_time(hardware.settings[0], size) * units.per_time
    out[at + INPUT_AFFINITY] = 0
    out[at + NEIGHBOUR_AFFINITY] = _affinity(dispatch, consumer, tensor, candidate.device_id)
    out[at + SUCCESSOR_WAITING] = state.ops[consumer].waiting
    out[at + AGE] = state.queues[TENSORS].stamp - record.stamp
    out[at + LIFETIME] = np.divide(distance, float(len(graph.ops)))
    _write_common(dispatch, units, slot, 0.0, record.path * graph.totals[0].critical_path, out)


@inner
def _affinity(dispatch: Dispatch, consumer: int, other_than: int, device: int) -> float:
    """Return the time to send an op's largest other input, negated unless a device has it."""
    settings = dispatch.hardware.settings[0]
    size, is_there = neighbour_of(dispatch, consumer, other_than, nonnegative(device))
    sign = 2 * select(is_there, 1, 0) - select(size < 0, 0, 1)
    return float(sign * _mean_send_time(settings, size) * settings.time_scale)


@inner
def _write_common(
    dispatch: Dispatch, units: _Units, slot: int, cost: float, path_after: float, out: Features
) -> None:
    """Write the features that every kind of candidate computes in the same way."""
    graph, hardware, state = dispatch
    per_time, per_byte, per_runtime, inverse_speed, longest_path, reserve = units
    at, candidate, progress = slot * WIDTH, state.candidates[slot], state.progress[0]
    preview, device = (
        state.previews[nonnegative(candidate.preview)],
        nonnegative(candidate.device_id),
    )
    used, start, finish = state.devices[device], preview.start, preview.finish
    per_capacity, persistent = used.inverse_capacity, used.persistent + preview.persistent
    in_use, peak = preview.in_use + persistent, max(used.most_held, preview.in_use) + persistent
    out[at + IS_NEXT_PAGE] = out[at + IS_OTHER_DEVICES] = 0
    out[at + START] = (start - progress.earliest_start) * per_time
    out[at + WAIT] = (start - used.clock) * per_time
    out[at + SENDER_DELAY] = preview.sender_delay * per_time
    out[at + TRANSFER_TIME] = preview.transfer_time * per_time
    out[at + SHARED_TRANSFER_TIME] = preview.shared_transfer_time * per_time
    out[at + FINISH_GAP] = (finish - candidate.best_finish) * per_time
    out[at + RUNTIME_CHANGE] = (finish - progress.runtime) * per_time
    out[at + SLACK] = (progress.runtime_estimate - finish - path_after * inverse_speed) * per_time
    out[at + PATH_GAP] = (longest_path - cost - path_after) * inverse_speed * per_time
    out[at + PATH_AFTER] = path_after * graph.totals[0].inverse_critical_path
    out[at + IS_LAST_DEVICE] = select(device == progress.last_device, 1, 0)
    out[at + SPEED] = hardware.devices[device].speed * inverse_speed
    out[at + UTILIZATION] = used.busy * per_runtime
    out[at + MEMORY_CHANGE] = preview.change * per_byte
    out[at + MEMORY_CHANGE_ELSEWHERE] = preview.change_elsewhere * per_byte
    out[at + PERSISTENT_CHANGE] = preview.persistent * per_byte
    out[at + HEADROOM] = 1 - in_use * per_capacity
    out[at + PEAK_HEADROOM] = (used.capacity - peak) * per_byte
    out[at + RESERVED_HEADROOM] = 1 - (peak + reserve) * per_capacity
    out[at + DUPLICATED_MEMORY] = used.duplicated * per_capacity


@inner
def _write_globals(dispatch: Dispatch, out: Features) -> None:
    graph, hardware, state = dispatch
    progress, settings, totals = state.progress[0], hardware.settings[0], graph.totals[0]
    capacity = free = memory_use = 0.0
    for index in range(len(hardware.devices)):
        used = state.devices[index]
        peak = float(used.most_held + used.persistent)
        capacity, free = capacity + used.capacity, free + max(used.capacity - peak, 0.0)
        memory_use = max(memory_use, peak * used.inverse_capacity)
    first = graph.ops[nonnegative(progress.first_ready)]
    work, path = max(progress.remaining_work, 0.0), first.cost + first.path_after
    speed = settings.total_speed * settings.inverse_speed
    per_bound = np.divide(1.0, settings.runtime_bound + _TINY)

    # The order is that of `GLOBAL_FEATURES`.
    out[0] = np.divide(float(progress.ops_run), float(len(graph.ops)))
    out[1] = np.divide(work, totals.work + _TINY)
    out[2] = min(progress.runtime * per_bound, 2**MAX_FEATURE)
    out[3] = min(progress.runtime_estimate * per_bound, 2**MAX_FEATURE)
    out[4] = min(np.divide(work, path * speed + _TINY), 2**MAX_FEATURE)
    out[5] = state.queues[OPS].members
    out[6] = memory_use
    out[7] = np.divide(free, capacity + _TINY) if capacity < np.inf else 1.0
    out[8] = np.divide(float(progress.weights_to_come), capacity + _TINY)
    out[9] = len(hardware.devices)
    out[10] = _mean_send_time(settings, totals.mean_output) * settings.time_scale
    out[11], out[12] = settings.minimizes_runtime, settings.overlapped
    out[13], out[14] = settings.queued, settings.staged
    out[15] = progress.page + progress.device_page


@inner
def write_indices(dispatch: Dispatch, out: Indices) -> None:
    """Write each candidate's op, tensor and device, `[NUM_CANDIDATES, 3]`, with -1 for none.

    Ops and tensors are positions in `Graph.ops` and `Graph.tensors`. The op of a send or a
    placement is the tensor's producer.
    """
    graph, _, state = dispatch
    for slot in range(NUM_CANDIDATES):
        out[slot, 0] = out[slot, 1] = out[slot, 2] = -1
    for slot in range(state.progress[0].candidates):
        candidate = state.candidates[slot]
        op = candidate.subject
        if candidate.kind != RUN:
            out[slot, 1], op = graph.tensors[op].index, graph.tensors[op].producer
        out[slot, 0], out[slot, 2] = graph.ops[op].index, candidate.device_id
