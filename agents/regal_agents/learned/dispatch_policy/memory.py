"""Each device's memory over the course of a partial plan, more exactly than GraphDispatch has it.

The environment counts every copy of a tensor until the last consumer has run, and counts it from
the step that sends it. Here only the copy that was used last counts. If another is needed after
all, it is added back over the time since its last use, and an overlapped send is added from the
time at which it starts. The *slot* k of a device is the time from the end of its op k - 1 to the
end of its op k, and a segment tree over the slots gives the peak since any of them.
"""

from typing import NamedTuple

import numpy as np

from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.dispatch import Dispatch, copy_bytes, copy_index
from regal_env.toolkit.jit import inner, nonnegative

_SUM, _PEAK = 0, 1
_MAX_SENDS_IN_FLIGHT = 16


class MemoryTracker(NamedTuple):
    """The memory of every device, apart from persistent memory."""

    tree: Ints  # [device, node, 2] the sum of the node's changes, and their highest prefix sum
    slot_ends: Floats  # [device, slot]
    open_slot: Ints  # [device] the number of ops that it has run
    is_counted: Bools  # [copy]
    free_slot: Ints  # [copy] the first slot after the copy's last use so far
    sent_until: Floats  # [tensor] the end of its last send, or -1
    # Tensors that no op needs on their producer's device, but whose sends end after its last op.
    in_flight_ends: Floats  # [device, send]
    in_flight_bytes: Ints  # [device, send]
    in_flight: Ints  # [device] their number


def new_tracker(dispatch: Dispatch) -> MemoryTracker:
    """Allocate a tracker for the start of an episode."""
    ops, tensors = len(dispatch.graph.ops), len(dispatch.graph.tensors)
    devices = len(dispatch.hardware.devices)
    return MemoryTracker(
        tree=np.zeros((devices, 2 << (ops + 1).bit_length(), 2), np.int64),
        slot_ends=np.empty((devices, ops)),
        open_slot=np.zeros(devices, np.int64),
        is_counted=np.zeros(tensors * devices, np.bool_),
        free_slot=np.empty(tensors * devices, np.int64),
        sent_until=np.empty(tensors),
        in_flight_ends=np.empty((devices, _MAX_SENDS_IN_FLIGHT)),
        in_flight_bytes=np.empty((devices, _MAX_SENDS_IN_FLIGHT), np.int64),
        in_flight=np.zeros(devices, np.int64),
    )


@inner
def _add(tracker: MemoryTracker, device: int, slot: int, size: int) -> None:
    """Change a device's memory in a slot and in all later ones."""
    if size == 0:
        return
    tree = tracker.tree[nonnegative(device)]
    node = nonnegative(len(tree) // 2 + slot)
    tree[node, _SUM] += size
    tree[node, _PEAK] = tree[node, _SUM]
    while node > 1:
        left, node = nonnegative(node & ~1), nonnegative(node >> 1)
        tree[node, _SUM] += size
        tree[node, _PEAK] = max(tree[left, _PEAK], tree[left, _SUM] + tree[left + 1, _PEAK])


@inner
def _peak_since(tracker: MemoryTracker, device: int, slot: int) -> int:
    tree = tracker.tree[nonnegative(device)]
    node = nonnegative(len(tree) // 2 + slot)
    total, peak = tree[node, _SUM], tree[node, _PEAK]
    while node > 1:
        if node & 1 == 0:
            peak = max(peak, total + tree[node + 1, _PEAK])
            total += tree[node + 1, _SUM]
        node = nonnegative(node >> 1)
    return int(tree[1, _SUM] - total + peak)


@inner
def _slot_at(tracker: MemoryTracker, device: int, time: float) -> int:
    """Return the first slot of a device that ends after a time."""
    ends, low, high = tracker.slot_ends[nonnegative(device)], 0, tracker.open_slot[device]
    if high == 0 or ends[nonnegative(high - 1)] <= time:
        return int(high)
    while low < high:
        middle = nonnegative((low + high) >> 1)
        low, high = (middle + 1, high) if ends[middle] <= time else (low, middle)
    return low


@inner
def track_steps(dispatch: Dispatch, tracker: MemoryTracker, first: int) -> None:
    """Count the steps of one decision, and give the episode's devices the resulting memory."""
    state = dispatch.state
    for position in range(first, state.progress[0].steps):
        step = state.steps[position]
        subject, device = nonnegative(step.subject), nonnegative(step.device_id)
        if step.is_send:
            _track_send(dispatch, tracker, subject, device, step.start, step.end)
        else:
            _track_run(dispatch, tracker, subject, device, step.start, step.end)
    for device in range(len(tracker.open_slot)):
        state.devices[device].held = tracker.tree[device, 1, _SUM]
        state.devices[device].most_held = tracker.tree[device, 1, _PEAK]


@inner
def _count_again(dispatch: Dispatch, tracker: MemoryTracker, tensor: int, device: int) -> None:
    copy = copy_index(dispatch, tensor, device)
    if not tracker.is_counted[copy]:
        tracker.is_counted[copy] = True
        _add(tracker, device, tracker.free_slot[copy], copy_bytes(dispatch, tensor, device))


@inner
def _track_send(
    dispatch: Dispatch, tracker: MemoryTracker, tensor: int, target: int, start: float, end: float
) -> None:
    _count_again(dispatch, tracker, tensor, nonnegative(dispatch.state.tensors[tensor].home))
    tracker.sent_until[tensor] = max(tracker.sent_until[tensor], end)
    tracker.free_slot[copy_index(dispatch, tensor, target)] = _slot_at(tracker, target, start)
    _count_again(dispatch, tracker, tensor, target)


@inner
def _track_run(
    dispatch: Dispatch, tracker: MemoryTracker, op: int, device: int, start: float, end: float
) -> None:
    graph, _, state = dispatch
    record, slot = graph.ops[op], tracker.open_slot[device]
    _add(tracker, device, slot, record.allocated - _finish_sends(tracker, device, start))
    _add(tracker, device, slot + 1, record.kept - record.allocated)
    tracker.slot_ends[device, slot], tracker.open_slot[device] = end, slot + 1
    for tensor in range(record.first_output, record.end_output):
        copy = copy_index(dispatch, tensor, device)
        tracker.is_counted[copy], tracker.free_slot[copy] = True, slot + 1
        tracker.sent_until[tensor] = -1.0
    for edge in range(record.first_input, record.end_input):
        tensor = nonnegative(graph.edges[edge].tensor)
        _count_again(dispatch, tracker, tensor, device)
        tracker.free_slot[copy_index(dispatch, tensor, device)] = slot + 1
        for holder in range(len(tracker.open_slot)):
            if holder != device or state.tensors[tensor].remaining == 0:
                _release(dispatch, tracker, tensor, holder)


@inner
def _finish_sends(tracker: MemoryTracker, device: int, time: float) -> int:
    """Remove a device's sends in flight that end by a time, and return their total size."""
    ends, sizes = tracker.in_flight_ends[device], tracker.in_flight_bytes[device]
    freed = kept = 0
    for index in range(tracker.in_flight[device]):
        if ends[index] <= time:
            freed += sizes[index]
        else:
            ends[kept], sizes[kept], kept = ends[index], sizes[index], kept + 1
    tracker.in_flight[device] = kept
    return freed


@inner
def _release(dispatch: Dispatch, tracker: MemoryTracker, tensor: int, device: int) -> None:
    """Stop counting a copy from its last use so far."""
    copy = copy_index(dispatch, tensor, device)
    if not tracker.is_counted[copy]:
        return
    tracker.is_counted[copy] = False
    size, until = copy_bytes(dispatch, tensor, device), tracker.sent_until[tensor]
    if until >= 0 and device == dispatch.state.tensors[tensor].home:
        slot, open_slot = _slot_at(tracker, device, until), tracker.open_slot[device]
        tracker.free_slot[copy] = max(tracker.free_slot[copy], min(slot + 1, open_slot))
        if slot == open_slot and dispatch.hardware.settings[0].overlapped:
            _add_in_flight(tracker, device, until, size)
            return
    _add(tracker, device, tracker.free_slot[copy], -size)


@inner
def _add_in_flight(tracker: MemoryTracker, device: int, end: float, size: int) -> None:
    """Add a send in flight. If there are too many, it is merged with the previous one."""
    ends, sizes = tracker.in_flight_ends[device], tracker.in_flight_bytes[device]
    count = tracker.in_flight[device]
    if count == len(ends):
        ends[-1], sizes[-1] = max(ends[-1], end), sizes[-1] + size
    elif size:
        ends[count], sizes[count], tracker.in_flight[device] = end, size, count + 1


@inner
def peak_after(
    dispatch: Dispatch, tracker: MemoryTracker, op: int, device: int
) -> tuple[int, float]:
    """Estimate the effect of running an op on the peaks.

    Returns:
        The peak of its device without persistent memory, and the most bytes by which it would
        raise a sender's excess over its capacity.
    """
    graph, _, state = dispatch
    now = tracker.tree[device, 1, _SUM] + graph.ops[op].allocated
    earlier_peak, earlier, elsewhere = 0, 0, 0.0
    for edge in range(graph.ops[op].first_input, graph.ops[op].end_input):
        tensor = nonnegative(graph.edges[edge].tensor)
        home, copy = state.tensors[tensor].home, copy_index(dispatch, tensor, device)
        if home < 0:
            now += graph.ops[nonnegative(graph.tensors[tensor].producer)].allocated
        elif not tracker.is_counted[copy]:
            size, slot = copy_bytes(dispatch, tensor, device), tracker.free_slot[copy]
            if state.arrival[copy] < 0:
                slot = _slot_of_send(dispatch, tracker, tensor, nonnegative(home), device)
                elsewhere = max(elsewhere, _excess_at(dispatch, tracker, tensor, nonnegative(home)))
            now += size
            if size and slot < tracker.open_slot[device]:
                earlier += size
                earlier_peak = max(earlier_peak, _peak_since(tracker, device, slot))
    return max(tracker.tree[device, 1, _PEAK], now, earlier_peak + earlier), elsewhere


@inner
def _slot_of_send(
    dispatch: Dispatch, tracker: MemoryTracker, tensor: int, home: int, target: int
) -> int:
    _, hardware, state = dispatch
    if not hardware.settings[0].overlapped:
        return int(tracker.open_slot[target])
    start = state.arrival[copy_index(dispatch, tensor, home)]
    for hop in range(hardware.routes.shape[2] if hardware.settings[0].queued else 0):
        link = hardware.routes[home, target, hop]
        if link >= 0:
            start = max(start, state.links[link].clock)
    return _slot_at(tracker, target, start)


@inner
def _excess_at(dispatch: Dispatch, tracker: MemoryTracker, tensor: int, home: int) -> float:
    """Return by how much sending a tensor would raise its producer's excess over its capacity."""
    copy, used = copy_index(dispatch, tensor, home), dispatch.state.devices[home]
    if tracker.is_counted[copy]:
        return 0.0
    peak = _peak_since(tracker, home, tracker.free_slot[copy]) + copy_bytes(dispatch, tensor, home)
    return float(max(peak - max(used.capacity - used.persistent, used.most_held), 0.0))
