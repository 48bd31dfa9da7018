"""What the list scheduler tracks only on a topology: clusters, links, staged sends and memory.

The scheduler's functions take a `TopologyState` or None, and numba compiles none of this for None.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.list_search.link_schedule import (
    clear_gaps,
    find_slot,
    new_link_gaps,
    reserve_slot,
)
from regal_agents.schedulers.list_search.priority_rule import FILL, IN_ORDER, MEMORY, PriorityRule
from regal_env.graph.builders import (
    Tables,
    earliest_start,
    key_layout,
    priority_key,
    send_key,
    transfer_time,
)
from regal_env.graph.rules import (
    Machine,
    allocate_copy,
    allocate_op,
    free_copy,
    free_temporary,
    home_of,
    receive_time,
    reset_transfers,
    time_send,
    write_time,
)
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import inner

UNSENT = -1.0
"""The time of a send that hasn't been scheduled."""


class TopologyState(NamedTuple):
    """The data and working arrays that the list scheduler needs on a topology.

    Attributes:
        members: `[cluster, device]` Whether the device belongs to the cluster.
        capacity: `[device]` The memory limits. It is empty if no plan can exceed them.
        gaps: The idle periods of the links.
        unread: `[tensor]` The number of consumers that haven't been scheduled.
        position: `[op]` The op's position among the steps, in the order of scheduling.
        num_steps: `[1]` The number of steps so far.
    """

    members: Bools
    capacity: Floats
    gaps: Floats
    unread: Ints
    position: Floats
    num_steps: Floats


def new_topology_state(tables: Tables, members: Bools, capacity: Floats | None) -> TopologyState:
    """Allocate the working arrays, which can be reused for any rule."""
    return TopologyState(
        members=members,
        capacity=np.empty(0) if capacity is None else capacity,
        gaps=new_link_gaps(tables),
        unread=np.zeros(len(tables.size), dtype=np.int64),
        position=np.zeros(len(tables.cost)),
        num_steps=np.zeros(1),
    )


@inner
def reset_topology(tables: Tables, machine: Machine, topology: TopologyState) -> None:
    """Make the links idle and the devices empty."""
    reset_transfers(tables, machine)
    clear_gaps(topology.gaps)
    topology.num_steps[0] = 0.0
    for device in range(len(machine.clock)):
        machine.held[device] = machine.most_held[device] = machine.persistent[device] = 0
    for tensor in range(len(tables.size)):
        topology.unread[tensor] = tables.consumer_start[tensor + 1] - tables.consumer_start[tensor]


@inner
def is_in_order(tables: Tables, rule: PriorityRule) -> bool:
    """Return whether sends occupy devices, and the plan lists steps as they were scheduled."""
    return bool(rule.weights[IN_ORDER] != 0) and not tables.overlapped


@inner
def preview_queued(
    tables: Tables, machine: Machine, gaps: Floats, sent_at: Floats, op: int, device: int
) -> tuple[float, float]:
    """Return when an op would start after queued sends, and the total duration of those sends.

    Consecutive inputs that need the same link are taken to wait for each other.
    """
    start, sending = earliest_start(tables, machine, op, device), 0.0
    link, first, total = -1, 0.0, 0.0
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        home, ready = home_of(tables, machine, tensor), machine.finish[tables.producer[tensor]]
        if home in (-1, device) or sent_at[tensor, device] != UNSENT:
            continue
        duration = transfer_time(tables, tensor, home, device)
        begin, _ = find_slot(tables, machine, gaps, home, device, ready, duration)
        if tables.routes[home, device, 0] != link:
            link, first, total = tables.routes[home, device, 0], begin, 0.0
        first, total, sending = min(first, begin), total + duration, sending + duration
        start = max(start, max(begin + duration, first + total))
    return start, sending


@inner
def preview_in_order(
    tables: Tables, machine: Machine, sent_at: Floats, op: int, device: int
) -> tuple[float, float]:
    """Return when an op would start after blocking or staged sends, and what they cost senders.

    That cost includes the time for which a blocking send makes its sender wait.
    """
    free, sending = machine.clock[device], 0.0
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        home = home_of(tables, machine, tensor)
        if home in (-1, device) or sent_at[tensor, device] != UNSENT:
            continue
        available, duration = machine.clock[home], receive_time(tables, tensor, home, device)
        if not tables.staged:
            sending += duration + max(free - available, 0.0)
        elif machine.arrival[tensor, home] >= 0:
            available = machine.arrival[tensor, home]
        elif home >= tables.num_accelerators:
            available = machine.finish[tables.producer[tensor]]
        else:
            writing = write_time(tables, tensor, home)
            available, sending = available + writing, sending + writing
        free = max(free, available) + duration
    return max(free, earliest_start(tables, machine, op, device)), sending


@inner
def send_inputs(
    tables: Tables, machine: Machine, topology: TopologyState, sent_at: Floats, op: int, device: int
) -> None:
    """Schedule the sends that an op needs, in the order in which the tensors were produced.

    `sent_at` receives the start of a queued send, and the position among the steps of any other.
    """
    while True:
        tensor, ready = -1, np.inf
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            other = tables.inputs[edge]
            if home_of(tables, machine, other) == device or sent_at[other, device] != UNSENT:
                continue
            if tensor < 0 or machine.finish[tables.producer[other]] < ready:
                tensor, ready = other, machine.finish[tables.producer[other]]
        if tensor < 0:
            return
        if tables.queued:
            home = home_of(tables, machine, tensor)
            duration = transfer_time(tables, tensor, home, device)
            start = reserve_slot(tables, machine, topology.gaps, home, device, ready, duration)
            sent_at[tensor, device], machine.arrival[tensor, device] = start, start + duration
        else:
            time_send(tables, machine, tensor, device)
            sent_at[tensor, device] = _next_position(topology)


@inner
def _next_position(topology: TopologyState) -> float:
    topology.num_steps[0] += 1
    return float(topology.num_steps[0])


@inner
def write_keys_in_order(
    tables: Tables, topology: TopologyState, sent_at: Floats, row: Floats
) -> None:
    """Give the steps priorities that decode to the order in which they were scheduled."""
    layout, count = key_layout(tables), topology.num_steps[0]
    for op in range(layout.num_ops):
        row[priority_key(layout, op)] = 1 - topology.position[op] / count
    for tensor in range(layout.num_tensors):
        for device in range(layout.num_devices):
            row[send_key(layout, tensor, device)] = 1 - max(sent_at[tensor, device], 0.0) / count


@inner
def memory_penalty(
    tables: Tables,
    rule: PriorityRule,
    machine: Machine,
    capacity: Floats,
    sent_at: Floats,
    op: int,
    device: int,
) -> float:
    """Return the score's term for the rise in a device's peak memory that an op would cause."""
    need, persistent = tables.output_size[op] + tables.temporary[op], tables.persistent[op]
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        home = home_of(tables, machine, tensor)
        if home < 0:
            need += tables.size[tensor]
            persistent += tables.persistent[tables.producer[tensor]]
        elif home != device and sent_at[tensor, device] == UNSENT:
            need += tables.sent_size[tensor]
    before = machine.most_held[device] + machine.persistent[device]
    after = before + persistent + max(machine.held[device] + need - machine.most_held[device], 0)
    fill, limit = rule.weights[FILL], capacity[device]
    rise = _pressure(after / limit, fill) - _pressure(before / limit, fill)
    return float(rule.weights[MEMORY] * rise)


@inner
def _pressure(fraction: float, fill: float) -> float:
    return max(fraction - fill, 0.0) ** 2 + 4 * max(fraction - 1, 0.0)


@inner
def record_copies(tables: Tables, machine: Machine, sent_at: Floats, op: int, device: int) -> None:
    """Allocate the copies of an op's inputs that are about to be sent to its device."""
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        if home_of(tables, machine, tensor) != device and sent_at[tensor, device] == UNSENT:
            allocate_copy(tables, machine, tensor, device)


@inner
def record_run(
    tables: Tables, machine: Machine, topology: TopologyState, sent_at: Floats, op: int
) -> None:
    """Record an op's position and its memory. All copies of a tensor last until its last use."""
    topology.position[op], device = _next_position(topology), machine.placement[op]
    if not len(topology.capacity):
        return
    allocate_op(tables, machine, op, device)
    free_temporary(tables, machine, op, device)
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        if not topology.unread[tensor]:
            free_copy(tables, machine, tensor, device)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        topology.unread[tensor] -= 1
        for other in range(0 if topology.unread[tensor] else len(machine.clock)):
            if other == home_of(tables, machine, tensor) or sent_at[tensor, other] != UNSENT:
                free_copy(tables, machine, tensor, other)
