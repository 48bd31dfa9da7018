"""The decisions that extend a partial plan: to run an op, send a tensor or place a deferred op.

Memory is counted in the plan's order. A copy of a tensor counts for as long as a consumer that
hasn't run could still need it, so under blocking and staged transfers the count is never too low.
"""

from typing import Any

import numpy as np

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import nonnegative, select, unlikely
from regal_env.envs.graph.dispatch.arrays import ABSENT, OPS, RELEASED, TENSORS, Dispatch
from regal_env.envs.graph.dispatch.layout import PLACE, RUN, SEND
from regal_env.envs.graph.dispatch.queues import (
    NOT_QUEUED,
    clear_key,
    clear_queue,
    dequeue,
    enqueue,
    set_key,
)
from regal_env.envs.graph.dispatch.timing import COMMIT, time_op, time_send

# Copies that pins and groups make useless are looked for only among a tensor's last uses, so that
# the time stays linear in its number of consumers.
_USES_TO_INSPECT = 16


@inner
def clear_plan(dispatch: Dispatch) -> None:
    """Empty the plan, and queue the ops that are ready at the start."""
    graph, hardware, state = dispatch
    progress, totals = state.progress[0], graph.totals[0]
    progress.runtime = progress.path_bound = 0.0
    progress.remaining_work, progress.weights_to_come = totals.work, totals.persistent
    progress.ops_run = progress.steps = progress.trial = 0
    progress.runs_to_come, progress.last_device = totals.decided_ops, -1
    for index in range(len(hardware.devices)):
        device = state.devices[index]
        device.clock = device.busy = 0.0
        device.held = device.most_held = device.persistent = device.duplicated = 0
        device.trial = -1
    for index in range(len(hardware.routes) ** 2):
        state.links[index].clock, state.links[index].trial = 0.0, -1
    clear_queue(state.queues[OPS], state.ops, state.op_keys)
    clear_queue(state.queues[TENSORS], state.tensors, state.tensor_keys)
    for index in range(len(graph.tensors)):
        tensor, uses = state.tensors[index], graph.tensors[index]
        tensor.home, tensor.key, tensor.staged_at = -1, NOT_QUEUED, ABSENT
        tensor.remaining, tensor.next_use = uses.end_use - uses.first_use, uses.first_use
    for index in range(len(graph.ops)):
        op = state.ops[index]
        op.release, op.waiting, op.key = 0.0, graph.ops[index].predecessors, NOT_QUEUED
        op.device_id = op.largest_input = op.second_input = -1
        op.largest_bytes = op.second_bytes = -1.0
        op.group_device = graph.ops[index].pinned
    for index in range(len(graph.ops) - 1, -1, -1):
        if graph.ops[index].predecessors == 0:
            _make_ready(dispatch, index)


@inner
def is_complete(dispatch: Dispatch) -> bool:
    """Return whether every op has run.

    Args:
        dispatch: The episode.

    Returns:
        True if the plan is finished.
    """
    return bool(dispatch.state.progress[0].ops_run == len(dispatch.graph.ops))


@inner
def fixed_device(dispatch: Dispatch, op: int) -> int:
    """Return the device that a pin or a group requires for an op, or -1 if it may use any."""
    leader = dispatch.graph.ops[op].leader
    return int(dispatch.state.ops[nonnegative(leader)].group_device) if leader >= 0 else -1


@inner
def copy_index(dispatch: Dispatch, tensor: int, device: int) -> int:
    """Locate a device's copy of a tensor.

    Args:
        dispatch: The episode.
        tensor: The tensor.
        device: The device.

    Returns:
        Its position in `EpisodeState.arrival`.
    """
    return nonnegative(tensor * len(dispatch.hardware.devices) + device)


@inner
def copy_bytes(dispatch: Dispatch, tensor: int, device: int) -> int:
    """Return the memory that a device frees with its copy of a tensor that has been produced.

    Args:
        dispatch: The episode.
        tensor: The tensor.
        device: The device.

    Returns:
        The size in bytes.
    """
    sizes, is_home = dispatch.graph.tensors[tensor], dispatch.state.tensors[tensor].home == device
    return int(select(is_home, sizes.home_bytes, sizes.copy_bytes))


@inner
def is_legal(dispatch: Dispatch, kind: int, subject: int, device: int) -> bool:
    """Return whether some page offers a decision. The arguments may be out of range."""
    graph, hardware, state = dispatch
    count = len(graph.ops) if kind == RUN else len(graph.tensors)
    if not (0 <= subject < count and 0 <= device < len(hardware.devices)):
        return False
    if kind == RUN:
        is_ready = state.ops[subject].key != NOT_QUEUED
        return bool(is_ready and fixed_device(dispatch, subject) in (-1, device))
    tensor = state.tensors[subject]
    if tensor.key == NOT_QUEUED or kind != (PLACE if tensor.home < 0 else SEND):
        return False
    if kind == PLACE:
        return fixed_device(dispatch, graph.tensors[subject].producer) in (-1, device)
    return bool(state.arrival[copy_index(dispatch, subject, device)] == ABSENT)


@inner
def decide(dispatch: Dispatch, kind: int, subject: int, device: int) -> None:
    """Append a legal decision to the plan, after any placements and sends that it needs.

    Args:
        dispatch: The episode.
        kind: `RUN`, `SEND` or `PLACE`.
        subject: The op of a run, and otherwise the tensor.
        device: The device that runs the op, or receives or holds the tensor.
    """
    graph, _, state = dispatch
    subject, device = nonnegative(subject), nonnegative(device)
    if kind == RUN:
        _run_with_inputs(dispatch, subject, device)
    elif kind == SEND:
        _send(dispatch, subject, device)
        if unlikely(graph.totals[0].has_constraints):
            _release_useless_copies(dispatch, subject)
    else:
        _run(dispatch, nonnegative(graph.tensors[subject].producer), device, 0.0)
    state.steps[nonnegative(state.progress[0].steps - 1)].is_chosen = True
    state.progress[0].last_device = device


@inner
def _run_with_inputs(dispatch: Dispatch, op: int, device: int) -> None:
    graph, _, state = dispatch
    first, end = nonnegative(graph.ops[op].first_input), nonnegative(graph.ops[op].end_input)
    ready = 0.0
    for edge in range(first, end):
        tensor = nonnegative(graph.edges[edge].tensor)
        if state.tensors[tensor].home < 0:
            producer = nonnegative(graph.tensors[tensor].producer)
            fixed = fixed_device(dispatch, producer)
            _run(dispatch, producer, nonnegative(device if fixed < 0 else fixed), 0.0)
        if state.arrival[copy_index(dispatch, tensor, device)] < 0:
            _send(dispatch, tensor, device)
        ready = max(ready, state.arrival[copy_index(dispatch, tensor, device)])
    dequeue(state.queues[OPS], state.ops, state.op_keys, op)
    _run(dispatch, op, device, ready)
    state.progress[0].runs_to_come -= 1
    for edge in range(first, end):
        _finish_use(dispatch, nonnegative(graph.edges[edge].tensor), device)


@inner
def _record_step(
    dispatch: Dispatch, subject: int, device: int, is_send: bool, start: float, end: float
) -> None:
    progress = dispatch.state.progress[0]
    step = dispatch.state.steps[nonnegative(progress.steps)]
    step.subject, step.device_id, step.start, step.end = subject, device, start, end
    step.is_send, step.is_chosen = is_send, False
    progress.steps += 1
    progress.runtime = max(progress.runtime, end)


@inner
def _allocate(memory: Any, size: int) -> None:
    memory.held += size
    memory.most_held = max(memory.most_held, memory.held)


@inner
def _run(dispatch: Dispatch, op: int, device: int, ready: float) -> None:
    """Run an op whose inputs are on the device, and update its successors."""
    graph, hardware, state = dispatch
    record, memory, progress = graph.ops[op], state.devices[device], state.progress[0]
    start, end = time_op(dispatch, op, device, ready, COMMIT)
    _record_step(dispatch, op, device, False, start, end)
    state.ops[op].device_id = device
    if unlikely(record.leader >= 0):
        state.ops[record.leader].group_device = device
    _allocate(memory, record.allocated)
    memory.held -= record.allocated - record.kept
    memory.persistent += record.persistent
    memory.busy += end - start
    progress.ops_run += 1
    progress.weights_to_come -= record.persistent
    progress.remaining_work -= record.cost
    path_end = end + record.path_after * hardware.settings[0].inverse_speed
    progress.path_bound = max(progress.path_bound, path_end)
    for edge in range(record.end_control - 1, record.first_control - 1, -1):
        successor = nonnegative(graph.controlled[nonnegative(edge)])
        state.ops[successor].release = max(state.ops[successor].release, end)
        state.ops[successor].waiting -= 1
        if state.ops[successor].waiting == 0:
            _make_ready(dispatch, successor)
    # The last to be queued counts as the newest, so the first output and consumer come last.
    for tensor in range(record.end_output - 1, record.first_output - 1, -1):
        _produce(dispatch, nonnegative(tensor), device, end, record.is_deferred)


@inner
def _produce(dispatch: Dispatch, tensor: int, device: int, time: float, is_deferred: bool) -> None:
    graph, hardware, state = dispatch
    record, static, settings = state.tensors[tensor], graph.tensors[tensor], hardware.settings[0]
    record.home, record.latest, record.copies = device, device, 1
    for other in range(len(hardware.devices)):
        state.arrival[copy_index(dispatch, tensor, other)] = time if other == device else ABSENT
    # An overlapped send starts when its producer ends, so there is nothing to decide about it.
    if len(hardware.devices) == 1 or (settings.overlapped and not settings.queued):
        dequeue(state.queues[TENSORS], state.tensors, state.tensor_keys, tensor)
    elif record.remaining and not is_deferred:
        _enqueue_tensor(dispatch, tensor, True)
    for use in range(static.end_use - 1, static.first_use - 1, -1):
        consumer = nonnegative(graph.edges[nonnegative(graph.uses[nonnegative(use)])].consumer)
        _note_input(state.ops[consumer], tensor, np.float32(static.copy_bytes))
        if not is_deferred:
            _count_input(dispatch, consumer)


@inner
def _note_input(consumer: Any, tensor: int, size: np.float32) -> None:
    """Keep track of the two largest inputs of an op that exist."""
    is_largest, is_second = size > consumer.largest_bytes, size > consumer.second_bytes
    second = select(is_second, tensor, consumer.second_input)
    consumer.second_input = select(is_largest, consumer.largest_input, second)
    consumer.largest_input = select(is_largest, tensor, consumer.largest_input)
    consumer.second_bytes = max(consumer.second_bytes, min(consumer.largest_bytes, size))
    consumer.largest_bytes = max(consumer.largest_bytes, size)


@inner
def _enqueue_tensor(dispatch: Dispatch, tensor: int, is_new: bool) -> None:
    graph, _, state = dispatch
    edge = nonnegative(graph.uses[nonnegative(graph.tensors[tensor].first_use)])
    record = state.tensors[tensor]
    record.consumer, record.path = graph.edges[edge].consumer, graph.edges[edge].path
    enqueue(state.queues[TENSORS], state.tensors, state.tensor_keys, tensor, edge, is_new)


@inner
def _count_input(dispatch: Dispatch, consumer: int) -> None:
    state = dispatch.state
    state.ops[consumer].waiting -= 1
    if state.ops[consumer].waiting == 0:
        enqueue(state.queues[OPS], state.ops, state.op_keys, consumer, consumer, True)


@inner
def _make_ready(dispatch: Dispatch, op: int) -> None:
    """Queue an op that waits for nothing. A deferred op counts as done for its consumers."""
    graph, hardware, state = dispatch
    if not graph.ops[op].is_deferred:
        enqueue(state.queues[OPS], state.ops, state.op_keys, op, op, True)
        return
    tensor = nonnegative(graph.ops[op].first_output)
    static = graph.tensors[tensor]
    if len(hardware.devices) > 1:
        _enqueue_tensor(dispatch, tensor, False)
    for use in range(static.end_use - 1, static.first_use - 1, -1):
        _count_input(dispatch, nonnegative(graph.edges[graph.uses[use]].consumer))


@inner
def _send(dispatch: Dispatch, tensor: int, target: int) -> None:
    graph, hardware, state = dispatch
    record, size = state.tensors[tensor], graph.tensors[tensor].copy_bytes
    source = nonnegative(record.home)
    produced = state.arrival[copy_index(dispatch, tensor, source)]
    start, end = time_send(dispatch, tensor, source, target, produced, COMMIT)
    _record_step(dispatch, tensor, target, True, start, end)
    state.arrival[copy_index(dispatch, tensor, target)] = end
    _allocate(state.devices[target], size)
    state.devices[target].duplicated += size
    _mark_latest(dispatch, tensor, target)
    record.copies += 1
    if record.copies == len(hardware.devices):
        dequeue(state.queues[TENSORS], state.tensors, state.tensor_keys, tensor)


@inner
def _mark_latest(dispatch: Dispatch, tensor: int, device: int) -> None:
    """Count every copy of a tensor as a duplicate, except that of the given device."""
    state = dispatch.state
    previous = nonnegative(state.tensors[tensor].latest)
    if previous != device:
        if state.arrival[copy_index(dispatch, tensor, previous)] >= 0:
            state.devices[previous].duplicated += copy_bytes(dispatch, tensor, previous)
        state.devices[device].duplicated -= copy_bytes(dispatch, tensor, device)
        state.tensors[tensor].latest = device


@inner
def _free_copy(dispatch: Dispatch, tensor: int, device: int) -> None:
    memory, size = dispatch.state.devices[device], copy_bytes(dispatch, tensor, device)
    memory.held -= size
    memory.duplicated -= select(dispatch.state.tensors[tensor].latest == device, 0, size)


@inner
def _finish_use(dispatch: Dispatch, tensor: int, device: int) -> None:
    """Free a tensor that an op has read, or else give it the priority of its next consumer."""
    graph, hardware, state = dispatch
    record = state.tensors[tensor]
    record.remaining -= 1
    if record.remaining == 0:
        dequeue(state.queues[TENSORS], state.tensors, state.tensor_keys, tensor)
        for holder in range(len(hardware.devices)):
            if state.arrival[copy_index(dispatch, tensor, holder)] >= 0:
                _free_copy(dispatch, tensor, holder)
        return
    _mark_latest(dispatch, tensor, device)
    edge = nonnegative(graph.uses[nonnegative(record.next_use)])
    while state.ops[nonnegative(graph.edges[edge].consumer)].device_id >= 0:
        record.next_use += 1
        edge = nonnegative(graph.uses[nonnegative(record.next_use)])
    if record.key != NOT_QUEUED:
        clear_key(state.tensor_keys, record.key)
        set_key(state.tensor_keys, edge)
        record.key = edge
        record.consumer, record.path = graph.edges[edge].consumer, graph.edges[edge].path
    if unlikely(graph.totals[0].has_constraints):
        _release_useless_copies(dispatch, tensor)


@inner
def _release_useless_copies(dispatch: Dispatch, tensor: int) -> None:
    """Free the copies of a tensor that pins and groups keep every remaining consumer from using."""
    graph, hardware, state = dispatch
    record, end = state.tensors[tensor], graph.tensors[tensor].end_use
    if end - record.next_use > _USES_TO_INSPECT:
        return
    for holder in range(len(hardware.devices)):
        is_needed = state.arrival[copy_index(dispatch, tensor, holder)] < 0
        for use in range(record.next_use, end):
            consumer = graph.edges[graph.uses[use]].consumer
            if state.ops[consumer].device_id < 0:
                device = fixed_device(dispatch, consumer)
                is_needed |= device in (-1, holder) or (
                    holder == record.home
                    and state.arrival[copy_index(dispatch, tensor, device)] == ABSENT
                )
        if not is_needed:
            _free_copy(dispatch, tensor, holder)
            state.arrival[copy_index(dispatch, tensor, holder)] = RELEASED
            if holder == record.home:
                dequeue(state.queues[TENSORS], state.tensors, state.tensor_keys, tensor)
