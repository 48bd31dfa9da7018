"""Scheduling of sends for low peak memory, given the order of the ops and their devices.

By default, a tensor is sent just before its first consumer on the receiving device runs. Once its
own device has no further use for it, it is sent earlier if that balances the two devices' memory.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env.graph.builders import (
    ReadyQueue,
    Tables,
    device_key,
    is_empty,
    is_final_output,
    key_layout,
    new_queue,
    pop,
    priority_key,
    push,
    send_key,
)
from regal_env.graph.rules import (
    Machine,
    allocate_copy,
    allocate_op,
    free_copy,
    free_temporary,
    home_of,
    new_machine,
)
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import compiled, inner


class OpSchedule(NamedTuple):
    """An order and a placement of the ops: a plan without its sends.

    Attributes:
        order: The active ops of the `ReducedGraph`, in a topological order.
        device: `[op]` The device of each colocation group, at the index of the group's leader. A
            pin overrides it, and a lazy op outside any group goes to its first consumer's device.
    """

    order: Ints
    device: Ints


class SendSchedulerState(NamedTuple):
    """The working arrays of `schedule_sends`.

    Attributes:
        machine: The placement, and the bytes in use on each device.
        uses: `[tensor, device]` The number of consumers on the device that haven't run yet.
        unsent: `[tensor]` The number of devices to which the tensor has still to be sent.
        needed_on: `[tensor]` The device that is last to need the tensor sent.
        urgency: `[tensor]` A priority that is higher the sooner that device needs the tensor.
        movable: One priority queue per device, stacked along the first axis of `masks` and `root`.
            It holds the tensors that stay on the device only because of one pending send.
        next_priority: `[1]` A counter that falls with each step, and gives the step its priority.
    """

    machine: Machine
    uses: Ints
    unsent: Ints
    needed_on: Ints
    urgency: Floats
    movable: ReadyQueue
    next_priority: Floats


def new_send_scheduler(tables: Tables) -> SendSchedulerState:
    """Allocate the working arrays of `schedule_sends`, which can be reused for any schedule."""
    tensors, devices = len(tables.size), tables.cost.shape[1]
    queue = new_queue(tensors)
    return SendSchedulerState(
        machine=new_machine(tables),
        uses=np.zeros((tensors, devices), dtype=np.int64),
        unsent=np.zeros(tensors, dtype=np.int64),
        needed_on=np.zeros(tensors, dtype=np.int64),
        urgency=np.zeros(tensors),
        movable=queue._replace(
            masks=np.tile(queue.masks, (devices, 1)), root=np.tile(queue.root, (devices, 1))
        ),
        next_priority=np.zeros(1),
    )


@compiled
def schedule_sends(
    tables: Tables,
    reduced: ReducedGraph,
    schedule: OpSchedule,
    capacity: Floats,
    state: SendSchedulerState,
    row: Floats,
) -> None:
    """Complete a schedule of ops with sends, and encode the plan as random keys.

    Args:
        tables: The problem's arrays.
        reduced: The problem's reduced graph.
        schedule: The order and the devices of the ops.
        capacity: `[device]` The bytes relative to which memory use is compared between devices.
        state: The working arrays.
        row: The output, a vector of `num_keys` keys.
    """
    machine, layout = state.machine, key_layout(tables)
    for key in range(len(row)):
        row[key] = 0.0
    _place(tables, reduced, schedule, state)
    state.next_priority[0] = 1.0
    for op in range(layout.num_ops):
        row[device_key(layout, op, machine.placement[op])] = 1.0
    for op in reduced.roots:
        row[priority_key(layout, op)] = 1.0
    for op in schedule.order:
        device, need = machine.placement[op], tables.output_size[op] + tables.temporary[op]
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            if not row[priority_key(layout, tables.producer[tensor])]:
                _run(tables, state, row, tables.producer[tensor])
            if _needs_send(tables, state, row, tensor, device):
                need += tables.sent_size[tensor]
        _balance_memory(tables, state, row, device, need, capacity)
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            if _needs_send(tables, state, row, tables.inputs[edge], device):
                _send(tables, state, row, tables.inputs[edge], device)
        _run(tables, state, row, op)


@inner
def device_of(tables: Tables, schedule: OpSchedule, op: int) -> int:
    """Return an op's pinned device, or else the device that the schedule gives to its group."""
    return int(schedule.device[tables.leader[op]] if tables.pinned[op] < 0 else tables.pinned[op])


@inner
def _place(
    tables: Tables, reduced: ReducedGraph, schedule: OpSchedule, state: SendSchedulerState
) -> None:
    """Assign every op to a device, and count each tensor's consumers on each device."""
    machine, (num_ops, num_devices) = state.machine, tables.cost.shape
    for op in range(num_ops):
        follows = reduced.is_lazy[op] and tables.next_member[op] == op and tables.pinned[op] < 0
        machine.placement[op] = -1 if follows else device_of(tables, schedule, op)
    for position, op in enumerate(schedule.order):
        device = machine.placement[op]
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            if home_of(tables, machine, tensor) < 0:
                machine.placement[tables.producer[tensor]] = device
            if not state.uses[tensor, device] and home_of(tables, machine, tensor) != device:
                state.unsent[tensor] += 1
                state.needed_on[tensor] = device
                state.urgency[tensor] = 1 - position / len(schedule.order)
            state.uses[tensor, device] += 1
    for device in range(num_devices):
        machine.held[device] = 0
        for word in range(state.movable.masks.shape[1]):
            state.movable.masks[device, word] = 0
    # Persistent memory is allocated for the whole run, so it is counted from the first step.
    for op in range(num_ops):
        machine.held[machine.placement[op]] += tables.persistent[op]


@inner
def _needs_send(
    tables: Tables, state: SendSchedulerState, row: Floats, tensor: int, device: int
) -> bool:
    """Return whether a tensor is produced on another device and hasn't been sent to this one."""
    is_remote = home_of(tables, state.machine, tensor) != device
    return is_remote and not row[send_key(key_layout(tables), tensor, device)]


@inner
def _append_step(tables: Tables, state: SendSchedulerState, row: Floats, key: int) -> None:
    """Give a step a lower priority than all earlier steps, so that it is decoded after them."""
    state.next_priority[0] -= 1 / (len(row) - key_layout(tables).priority_start + 1)
    row[key] = state.next_priority[0]


@inner
def _queue(state: SendSchedulerState, device: int) -> ReadyQueue:
    queues = state.movable
    return ReadyQueue(queues.masks[device], queues.root[device], queues.left, queues.right)


@inner
def _run(tables: Tables, state: SendSchedulerState, row: Floats, op: int) -> None:
    device = state.machine.placement[op]
    _append_step(tables, state, row, priority_key(key_layout(tables), op))
    allocate_op(tables, state.machine, op, device)
    free_temporary(tables, state.machine, op, device)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        state.uses[tables.inputs[edge], device] -= 1
        _release(tables, state, tables.inputs[edge], device)
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        _release(tables, state, tensor, device)


@inner
def _send(tables: Tables, state: SendSchedulerState, row: Floats, tensor: int, device: int) -> None:
    _append_step(tables, state, row, send_key(key_layout(tables), tensor, device))
    allocate_copy(tables, state.machine, tensor, device)
    state.unsent[tensor] -= 1
    _release(tables, state, tensor, home_of(tables, state.machine, tensor))


@inner
def _release(tables: Tables, state: SendSchedulerState, tensor: int, device: int) -> None:
    """Free a device's copy of a tensor, once no op there and no send needs it.

    If only one send still needs it, queue it as a candidate for being sent early.
    """
    if state.uses[tensor, device]:
        return
    if device != home_of(tables, state.machine, tensor) or not state.unsent[tensor]:
        free_copy(tables, state.machine, tensor, device)
    elif state.unsent[tensor] == 1 and tables.size[tensor] and not is_final_output(tables, tensor):
        push(_queue(state, device), state.urgency, tensor)


@inner
def _balance_memory(
    tables: Tables, state: SendSchedulerState, row: Floats, device: int, need: int, capacity: Floats
) -> None:
    """Send tensors early to free memory, while the receiver stays the emptier device.

    The candidates are the tensors that are kept only for one send, and the most urgent goes first.

    `need` is the number of bytes that `device` is about to allocate for its next op.
    """
    held, queue = state.machine.held, _queue(state, device)
    while not is_empty(queue):
        tensor = pop(queue, state.urgency)
        other = state.needed_on[tensor]
        if not _needs_send(tables, state, row, tensor, other):
            continue
        fraction_there = (held[other] + tables.size[tensor]) / capacity[other]
        if fraction_there >= (held[device] + need) / capacity[device]:
            push(queue, state.urgency, tensor)
            return
        _send(tables, state, row, tensor, other)
