"""Writing GraphDispatch's observation. docs/dispatch.md defines each feature."""

from typing import Any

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
    PLACE,
    RUN,
    SEND,
)
from regal_env.envs.graph.dispatch.previews import neighbour_of, next_consumer, peak_with
from regal_env.envs.graph.dispatch.transitions import copy_index

WIDTH = len(layout.CANDIDATE_FEATURES)
_IS_NEXT_PAGE = layout.CANDIDATE_FEATURES.index("is_next_page")
_IS_OTHER_DEVICES = layout.CANDIDATE_FEATURES.index("is_other_devices")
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
    _compress(candidates, count * WIDTH)
    clear(candidates[count * WIDTH :])
    candidates[NEXT_PAGE * WIDTH + _IS_NEXT_PAGE] = progress.has_next_page
    candidates[OTHER_DEVICES * WIDTH + _IS_OTHER_DEVICES] = progress.has_other_devices
    write_mask(dispatch, mask)
    _write_globals(dispatch, global_features)
    _compress(global_features, len(global_features))


@inner
def write_mask(dispatch: Dispatch, mask: Mask) -> None:
    """Write 1 for each legal action, and 0 for the others."""
    progress = dispatch.state.progress[0]
    count = progress.candidates
    for slot in range(NEXT_PAGE):
        mask[slot] = slot < count
    mask[NEXT_PAGE], mask[OTHER_DEVICES] = progress.has_next_page, progress.has_other_devices


@inner
def _compress(values: Features, count: int) -> None:
    """Replace each x by sign(x) log2(1 + |x|), interpolated linearly between powers of two.

    That is the identity from -1 to 1. A float's bits are such a logarithm, so the loop vectorises.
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


@inner
def _write_candidates(dispatch: Dispatch, out: Features) -> None:
    graph, hardware, state = dispatch
    progress, settings = state.progress[0], hardware.settings[0]
    per_time, per_byte = settings.time_scale, settings.byte_scale
    per_cost = per_time * settings.inverse_speed
    per_path = np.divide(1.0, graph.totals[0].critical_path + _TINY)
    per_runtime = np.divide(1.0, progress.runtime + _TINY)
    per_op = np.divide(1.0, float(len(graph.ops)))
    reserve = np.divide(float(progress.weights_to_come), float(len(hardware.devices)))
    earliest, longest = _page_extremes(dispatch)
    for slot in range(progress.candidates):
        candidate = state.candidates[slot]
        preview, kind = state.previews[nonnegative(candidate.preview)], candidate.kind
        subject, device = nonnegative(candidate.subject), nonnegative(candidate.device)
        if kind == RUN:
            record = graph.ops[subject]
            path, lifetime = record.path_after, float(record.lifetime)
            consumer, skipped = int(record.successor), -1
            age = state.queues[OPS].stamp - state.ops[subject].stamp
            output_time = select(consumer < 0, 0.0, _mean_send_time(settings, record.read_bytes))
            duration, whole_path = preview.finish - preview.start, record.cost + path
        else:
            consumer, skipped = next_consumer(dispatch, subject), subject
            path = whole_path = graph.ops[consumer].cost + graph.ops[consumer].path_after
            lifetime = (consumer - progress.first_ready) * per_op
            age = state.queues[TENSORS].stamp - state.tensors[subject].stamp
            output_time = _mean_send_time(settings, float(graph.tensors[subject].copy_bytes))
            duration = select(kind == SEND, 0.0, preview.finish - preview.start)
        waiting, affinity = 0, 0.0
        if consumer >= 0:
            waiting = state.ops[consumer].waiting
            neighbour = neighbour_of(dispatch, consumer, skipped)
            if neighbour >= 0:
                time = _mean_send_time(settings, float(graph.tensors[neighbour].copy_bytes))
                is_here = state.arrival[copy_index(dispatch, neighbour, device)] >= 0
                affinity = select(is_here, time, -time)
        used, inputs = state.devices[device], preview.local_bytes + preview.remote_bytes
        per_capacity, peak = np.divide(1.0, used.capacity + _TINY), peak_with(dispatch, preview)
        in_use = preview.in_use + used.persistent + preview.persistent
        path_end = preview.finish + path * settings.inverse_speed

        # The order is that of `CANDIDATE_FEATURES`.
        at = slot * WIDTH
        out[at], out[at + 1], out[at + 2] = kind == RUN, kind == SEND, kind == PLACE
        out[at + 3] = out[at + 4] = 0
        out[at + 5] = (preview.start - earliest) * per_time
        out[at + 6] = (preview.start - used.clock) * per_time
        out[at + 7] = preview.sender_delay * per_time
        out[at + 8] = preview.transfer_time * per_time
        out[at + 9] = preview.shared_transfer_time * per_time
        out[at + 10] = duration * per_time
        out[at + 11] = (preview.finish - candidate.best_finish) * per_time
        out[at + 12] = (preview.finish - progress.runtime) * per_time
        out[at + 13] = (progress.runtime_estimate - path_end) * per_time
        out[at + 14] = (longest - whole_path) * per_cost
        out[at + 15] = path * per_path
        out[at + 16] = output_time * per_time
        out[at + 17] = np.divide(float(preview.local_bytes - preview.remote_bytes), inputs + _TINY)
        out[at + 18] = affinity * per_time
        out[at + 19], out[at + 20], out[at + 21] = waiting, age, lifetime
        out[at + 22] = device == progress.last_device
        out[at + 23] = hardware.devices[device].speed * settings.inverse_speed
        out[at + 24] = used.busy * per_runtime
        out[at + 25] = preview.change * per_byte
        out[at + 26] = preview.change_elsewhere * per_byte
        out[at + 27] = preview.persistent * per_byte
        out[at + 28] = 1 - in_use * per_capacity
        out[at + 29] = min((used.capacity - peak) * per_byte, 2**MAX_FEATURE)
        out[at + 30] = 1 - (peak + reserve) * per_capacity
        out[at + 31] = used.duplicated * per_capacity


@inner
def _page_extremes(dispatch: Dispatch) -> tuple[float, float]:
    """Return the earliest start of the page's runs, and the longest path from a ready op.

    On a page without runs, the start is that of its first candidate.
    """
    state = dispatch.state
    progress = state.progress[0]
    earliest = state.previews[nonnegative(state.candidates[0].preview)].start
    for slot in range(progress.candidates):
        candidate = state.candidates[slot]
        start = state.previews[nonnegative(candidate.preview)].start
        earliest = min(earliest, select(candidate.kind == RUN, start, earliest))
    first = dispatch.graph.ops[nonnegative(progress.first_ready)]
    return earliest, first.cost + first.path_after


@inner
def _write_globals(dispatch: Dispatch, out: Features) -> None:
    graph, hardware, state = dispatch
    progress, settings, totals = state.progress[0], hardware.settings[0], graph.totals[0]
    capacity = free = memory_use = 0.0
    for index in range(len(hardware.devices)):
        used = state.devices[index]
        peak = float(used.most_held + used.persistent)
        capacity, free = capacity + used.capacity, free + max(used.capacity - peak, 0.0)
        memory_use = max(memory_use, np.divide(peak, used.capacity + _TINY))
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
        out[slot, 0], out[slot, 2] = graph.ops[op].index, candidate.device
