"""A schedule builder for memory: it is given the order of ops and their devices, and times sends.

An input crosses just before its consumer runs. But once its own device has no more use for it, it
may as well wait on the other, so it crosses early whenever that evens the two devices out.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.reduced_graph import Outline
from regal_env.graph.builders import ReadyQueue, Tables, is_empty, new_queue, pop, push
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


class Arrangement(NamedTuple):
    order: Ints  # the active ops, each after its predecessors
    device: Ints  # [op] by its group's leader. Pins overrule it, and lone lazy ops ignore it


class Arranger(NamedTuple):
    """Working arrays."""

    machine: Machine
    uses: Ints  # [tensor, device] consumers to come
    unsent: Ints  # [tensor] devices that it has still to reach
    needed_on: Ints  # [tensor] the last of them
    urgency: Floats  # [tensor] higher, the sooner it is needed there
    movable: ReadyQueue  # a queue for each device, along the first axis of its masks and roots
    clock: Floats  # [1] the priority of the next step


def new_arranger(tables: Tables) -> Arranger:
    tensors, devices = len(tables.size), tables.cost.shape[1]
    queue = new_queue(tensors)
    return Arranger(
        machine=new_machine(tables),
        uses=np.zeros((tensors, devices), dtype=np.int64),
        unsent=np.zeros(tensors, dtype=np.int64),
        needed_on=np.zeros(tensors, dtype=np.int64),
        urgency=np.zeros(tensors),
        movable=queue._replace(
            masks=np.tile(queue.masks, (devices, 1)), root=np.tile(queue.root, (devices, 1))
        ),
        clock=np.zeros(1),
    )


@compiled
def arrange(
    tables: Tables, outline: Outline, plan: Arrangement, room: Floats, work: Arranger, row: Floats
) -> None:
    """Build a plan, as a row of keys. How full a device is, is measured against its `room`."""
    machine, (num_ops, num_devices) = work.machine, tables.cost.shape
    for key in range(len(row)):
        row[key] = 0.0
    _place(tables, outline, plan, work)
    priorities = row[num_ops * num_devices :]
    work.clock[0] = 1.0
    for op in range(num_ops):
        row[op * num_devices + machine.placement[op]] = 1.0
    for op in outline.roots:
        priorities[op] = 1.0
    for op in plan.order:
        device, need = machine.placement[op], tables.output_size[op] + tables.temporary[op]
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            if not priorities[tables.producer[tensor]]:
                _run(tables, work, priorities, tables.producer[tensor])
            if _is_awaited(tables, work, priorities, tensor, device):
                need += tables.sent_size[tensor]
        _make_room(tables, work, priorities, device, need, room)
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            if _is_awaited(tables, work, priorities, tables.inputs[edge], device):
                _send(tables, work, priorities, tables.inputs[edge], device)
        _run(tables, work, priorities, op)


@inner
def device_of(tables: Tables, plan: Arrangement, op: int) -> int:
    return int(plan.device[tables.leader[op]] if tables.pinned[op] < 0 else tables.pinned[op])


@inner
def _place(tables: Tables, outline: Outline, plan: Arrangement, work: Arranger) -> None:
    """Settle every op's device, and count the uses of each copy."""
    machine, (num_ops, num_devices) = work.machine, tables.cost.shape
    for op in range(num_ops):
        follows = outline.is_lazy[op] and tables.next_member[op] == op and tables.pinned[op] < 0
        machine.placement[op] = -1 if follows else device_of(tables, plan, op)
    for position, op in enumerate(plan.order):
        device = machine.placement[op]
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            if home_of(tables, machine, tensor) < 0:
                machine.placement[tables.producer[tensor]] = device
            if not work.uses[tensor, device] and home_of(tables, machine, tensor) != device:
                work.unsent[tensor] += 1
                work.needed_on[tensor] = device
                work.urgency[tensor] = 1 - position / len(plan.order)
            work.uses[tensor, device] += 1
    for device in range(num_devices):
        machine.held[device] = 0
        for word in range(work.movable.masks.shape[1]):
            work.movable.masks[device, word] = 0
    # Persistent memory is there from the start, so here it counts as held.
    for op in range(num_ops):
        machine.held[machine.placement[op]] += tables.persistent[op]


@inner
def _send_slot(tables: Tables, tensor: int, device: int) -> int:
    return int(len(tables.cost) + tensor * tables.cost.shape[1] + device)


@inner
def _is_awaited(
    tables: Tables, work: Arranger, priorities: Floats, tensor: int, device: int
) -> bool:
    is_remote = home_of(tables, work.machine, tensor) != device
    return is_remote and not priorities[_send_slot(tables, tensor, device)]


@inner
def _take_turn(work: Arranger, priorities: Floats, slot: int) -> None:
    work.clock[0] -= 1 / (len(priorities) + 1)
    priorities[slot] = work.clock[0]


@inner
def _queue(work: Arranger, device: int) -> ReadyQueue:
    queues = work.movable
    return ReadyQueue(queues.masks[device], queues.root[device], queues.left, queues.right)


@inner
def _run(tables: Tables, work: Arranger, priorities: Floats, op: int) -> None:
    device = work.machine.placement[op]
    _take_turn(work, priorities, op)
    allocate_op(tables, work.machine, op, device)
    free_temporary(tables, work.machine, op, device)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        work.uses[tables.inputs[edge], device] -= 1
        _release(tables, work, tables.inputs[edge], device)
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        _release(tables, work, tensor, device)


@inner
def _send(tables: Tables, work: Arranger, priorities: Floats, tensor: int, device: int) -> None:
    _take_turn(work, priorities, _send_slot(tables, tensor, device))
    allocate_copy(tables, work.machine, tensor, device)
    work.unsent[tensor] -= 1
    _release(tables, work, tensor, home_of(tables, work.machine, tensor))


@inner
def _release(tables: Tables, work: Arranger, tensor: int, device: int) -> None:
    """Free a copy that has no more use, or list it as movable if only one send keeps it."""
    if work.uses[tensor, device]:
        return
    if device != home_of(tables, work.machine, tensor) or not work.unsent[tensor]:
        free_copy(tables, work.machine, tensor, device)
    elif (
        work.unsent[tensor] == 1
        and tables.size[tensor]
        and not tables.is_final[tables.producer[tensor]]
    ):
        push(_queue(work, device), work.urgency, tensor)


@inner
def _make_room(
    tables: Tables, work: Arranger, priorities: Floats, device: int, need: int, room: Floats
) -> None:
    """Send movable tensors away, those needed soonest first, while that evens the devices out."""
    held, queue = work.machine.held, _queue(work, device)
    while not is_empty(queue):
        tensor = pop(queue, work.urgency)
        other = work.needed_on[tensor]
        if not _is_awaited(tables, work, priorities, tensor, other):
            continue
        fullness_there = (held[other] + tables.size[tensor]) / room[other]
        if fullness_there >= (held[device] + need) / room[device]:
            push(queue, work.urgency, tensor)
            return
        _send(tables, work, priorities, tensor, other)
