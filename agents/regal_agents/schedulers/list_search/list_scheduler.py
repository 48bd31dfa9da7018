"""A list scheduler for runtime, which groups blocking sends at synchronisation points.

At each step it picks the ready op and the device with the lowest score under a `PriorityRule`.

A blocking send synchronises two devices, so the one that is ahead must wait. To avoid new waits, an
input is sent at the two devices' last synchronisation point if it had been produced by then.
Otherwise it is sent at the first boundary between the sender's ops at which the receiver is free.
The scheduler's clocks omit the duration of blocking sends, which delays both devices equally.

On a topology, `topology_terms` restricts ops to clusters of devices, adds a term for memory, and
times queued sends and, if the rule says so, blocking and staged ones.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.list_search.priority_rule import (
    AFFINITY,
    DUE,
    SEND,
    START,
    WAIT,
    WINDOW,
    PriorityRule,
)
from regal_agents.schedulers.list_search.topology_terms import (
    UNSENT,
    TopologyState,
    is_in_order,
    memory_penalty,
    preview_in_order,
    preview_queued,
    record_copies,
    record_run,
    reset_topology,
    send_inputs,
    write_keys_in_order,
)
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env.graph.builders import (
    ReadyQueue,
    Tables,
    device_key,
    earliest_start,
    is_empty,
    key_layout,
    new_queue,
    pop,
    priority_key,
    push,
    run_at,
    send_key,
    transfer_time,
)
from regal_env.graph.rules import Machine, home_of, new_machine, runtime_of
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import inner


class ListSchedulerState(NamedTuple):
    """The working arrays of `list_schedule`.

    Attributes:
        machine: The placement, the finish times and the device clocks.
        waiting: `[op]` The number of active predecessors that haven't run.
        ready: The candidates, which are the ready ops with the earliest due dates, latest first.
        backlog: The ready ops that don't fit in the window of candidates.
        urgency: `[op]` The due dates mapped to [0, 1], as priorities for `backlog`.
        group_device: `[op]` Each colocation group's device at its leader's index, or -1 if not
            chosen.
        sent_at: `[tensor, device]` The time of the send, or `UNSENT`.
        synced_at: `[device, device]` The time of the last blocking send between two devices.
        op_ends: `[device, op + 1]` The boundaries between the device's ops, in time order from 0.
        num_op_ends: `[device]` The number of entries in use in `op_ends`.
        next_op_end: `[sender, receiver]` A cursor into the sender's `op_ends`. The receiver is busy
            at all earlier entries.
    """

    machine: Machine
    waiting: Ints
    ready: Ints
    backlog: ReadyQueue
    urgency: Floats
    group_device: Ints
    sent_at: Floats
    synced_at: Floats
    op_ends: Floats
    num_op_ends: Ints
    next_op_end: Ints


def new_list_scheduler(tables: Tables) -> ListSchedulerState:
    """Allocate the working arrays of `list_schedule`, which can be reused for any rule."""
    ops, devices = tables.cost.shape
    return ListSchedulerState(
        machine=new_machine(tables),
        waiting=np.zeros(ops, dtype=np.int64),
        ready=np.zeros(ops, dtype=np.int64),
        backlog=new_queue(ops),
        urgency=np.zeros(ops),
        group_device=np.zeros(ops, dtype=np.int64),
        sent_at=np.zeros((len(tables.size), devices)),
        synced_at=np.zeros((devices, devices)),
        op_ends=np.zeros((devices, ops + 1)),
        num_op_ends=np.zeros(devices, dtype=np.int64),
        next_op_end=np.zeros((devices, devices), dtype=np.int64),
    )


@inner
def list_schedule(
    tables: Tables,
    reduced: ReducedGraph,
    rule: PriorityRule,
    state: ListSchedulerState,
    topology: TopologyState | None,
    row: Floats,
) -> None:
    """Build a plan by list scheduling, and encode it as random keys.

    Args:
        tables: The problem's arrays.
        reduced: The problem's reduced graph.
        rule: The priority rule.
        state: The working arrays. Afterwards, `state.machine` has the ops' devices and finish
            times.
        topology: More working arrays, or None unless the hardware has a topology.
        row: The output, a vector of `num_keys` keys.
    """
    _reset(tables, state)
    if topology is not None:
        reset_topology(tables, state.machine, topology)
    _rank_by_due_date(rule, state)
    for op in reduced.roots:
        _run(tables, state, topology, op, max(state.group_device[tables.leader[op]], 0), 0.0)
    count = 0
    for op in reduced.active:
        state.waiting[op] = reduced.predecessor_start[op + 1] - reduced.predecessor_start[op]
        if state.waiting[op] == 0:
            count = _add_ready(rule, state, count, op)
    while count:
        index, device = _best_candidate(tables, rule, state, topology, count)
        op, count = state.ready[index], count - 1
        for later in range(index, count):
            state.ready[later] = state.ready[later + 1]
        if not is_empty(state.backlog):
            count = _add_ready(rule, state, count, pop(state.backlog, state.urgency))
        _place(tables, rule, state, topology, op, device)
        for edge in range(reduced.successor_start[op], reduced.successor_start[op + 1]):
            state.waiting[reduced.successors[edge]] -= 1
            if state.waiting[reduced.successors[edge]] == 0:
                count = _add_ready(rule, state, count, reduced.successors[edge])
    _write_keys(tables, state, row)
    if topology is not None and is_in_order(tables, rule):
        write_keys_in_order(tables, topology, state.sent_at, row)


@inner
def _reset(tables: Tables, state: ListSchedulerState) -> None:
    num_ops, num_devices = tables.cost.shape
    for op in range(num_ops):
        state.machine.placement[op], state.machine.finish[op] = -1, 0.0
        state.group_device[op] = tables.pinned[op]
    for device in range(num_devices):
        state.machine.clock[device], state.num_op_ends[device] = 0.0, 1
        for other in range(num_devices):
            state.synced_at[device, other], state.next_op_end[device, other] = 0.0, 0
        for tensor in range(len(tables.size)):
            state.sent_at[tensor, device] = UNSENT


@inner
def _rank_by_due_date(rule: PriorityRule, state: ListSchedulerState) -> None:
    first = last = rule.due[0]
    for due in rule.due:
        first, last = min(first, due), max(last, due)
    for op in range(len(rule.due)):
        state.urgency[op] = (last - rule.due[op]) / (last - first + 1e-300)


@inner
def _add_ready(rule: PriorityRule, state: ListSchedulerState, count: int, op: int) -> int:
    """Add a ready op to the `count` candidates or to the backlog, and return the new count."""
    if count == int(rule.weights[WINDOW]):
        is_latest = rule.due[op] >= rule.due[state.ready[0]]
        push(state.backlog, state.urgency, op if is_latest else state.ready[0])
        if is_latest:
            return count
        count -= 1
        for index in range(count):
            state.ready[index] = state.ready[index + 1]
    index = count
    while index and rule.due[state.ready[index - 1]] < rule.due[op]:
        state.ready[index] = state.ready[index - 1]
        index -= 1
    state.ready[index] = op
    return count + 1


@inner
def _best_candidate(
    tables: Tables,
    rule: PriorityRule,
    state: ListSchedulerState,
    topology: TopologyState | None,
    count: int,
) -> tuple[int, int]:
    """Return the index in `state.ready` and the device of the pair with the lowest score."""
    weights, clock = rule.weights, state.machine.clock
    least, choice, earliest = np.inf, (0, 0), np.inf
    for device in range(len(clock)):
        earliest = min(earliest, clock[device])
    for index in range(count - 1, -1, -1):
        op = state.ready[index]
        base = weights[DUE] * rule.due[op]
        if base + weights[START] * earliest >= least:
            break
        required, fastest = state.group_device[tables.leader[op]], np.inf
        for device in range(len(clock)):
            fastest = min(fastest, tables.cost[op, device])
        for device in range(len(clock)):
            score = base + tables.cost[op, device] - fastest + weights[START] * clock[device]
            if required < 0 and rule.device[op] not in (-1, device):
                score += weights[AFFINITY]
            if score >= least or required not in (-1, device):
                continue
            if topology is not None:
                is_member = topology.members[rule.cluster[op], device]
                if not (is_member or device in (required, rule.device[op])):
                    continue
                machine, capacity, sent_at = state.machine, topology.capacity, state.sent_at
                if len(capacity):
                    score += memory_penalty(tables, rule, machine, capacity, sent_at, op, device)
            start, sending = _preview(tables, rule, state, topology, op, device)
            score += (weights[WAIT] + weights[START]) * (start - clock[device])
            score += weights[SEND] * sending
            if score < least:
                least, choice = score, (index, device)
    return choice


@inner
def _preview(
    tables: Tables,
    rule: PriorityRule,
    state: ListSchedulerState,
    topology: TopologyState | None,
    op: int,
    device: int,
) -> tuple[float, float]:
    """Return when an op would start on a device, and the total duration of the sends it needs."""
    machine, sending = state.machine, 0.0
    if topology is not None:
        if tables.queued:
            return preview_queued(tables, machine, topology.gaps, state.sent_at, op, device)
        if is_in_order(tables, rule):
            return preview_in_order(tables, machine, state.sent_at, op, device)
    start = earliest_start(tables, machine, op, device)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        home, producer = home_of(tables, machine, tensor), tables.producer[tensor]
        if home not in (-1, device) and state.sent_at[tensor, device] == UNSENT:
            sending += transfer_time(tables, tensor, home, device)
            if not tables.overlapped:
                start = max(start, _send_start(state, home, device, machine.finish[producer]))
    return start, sending


@inner
def _send_start(state: ListSchedulerState, home: int, device: int, produced_at: float) -> float:
    """Return when to send a tensor from `home` to `device`, by the module docstring's policy."""
    free = state.machine.clock[device]
    if produced_at <= state.synced_at[home, device]:
        return float(state.synced_at[home, device])
    if produced_at >= free:
        return produced_at
    if state.machine.clock[home] <= free:
        return float(free)
    while state.op_ends[home, state.next_op_end[home, device]] < free:
        state.next_op_end[home, device] += 1
    return float(state.op_ends[home, state.next_op_end[home, device]])


@inner
def _place(
    tables: Tables,
    rule: PriorityRule,
    state: ListSchedulerState,
    topology: TopologyState | None,
    op: int,
    device: int,
) -> None:
    """Schedule an op on a device, after its lazy predecessors and the sends of its inputs."""
    machine = state.machine
    state.group_device[tables.leader[op]] = device
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        lazy = tables.producer[tables.inputs[edge]]
        if machine.placement[lazy] < 0:
            required = state.group_device[tables.leader[lazy]]
            home = device if required < 0 else required
            _run(tables, state, topology, lazy, home, machine.clock[home])
    if topology is not None:
        record_copies(tables, machine, state.sent_at, op, device)
        if tables.queued or is_in_order(tables, rule):  # This leaves no send for the loop below.
            send_inputs(tables, machine, topology, state.sent_at, op, device)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        home, producer = home_of(tables, machine, tensor), tables.producer[tensor]
        if home == device or state.sent_at[tensor, device] != UNSENT:
            continue
        time = _send_start(state, home, device, machine.finish[producer])
        state.sent_at[tensor, device] = time
        if not tables.overlapped:
            state.synced_at[home, device] = state.synced_at[device, home] = time
            for either in (home, device):
                if machine.clock[either] < time:
                    _idle_until(state, either, time)
    _run(tables, state, topology, op, device, earliest_start(tables, machine, op, device))


@inner
def _idle_until(state: ListSchedulerState, device: int, time: float) -> None:
    """Keep a device idle until a time, which becomes its latest op boundary."""
    state.machine.clock[device] = state.op_ends[device, state.num_op_ends[device] - 1] = time


@inner
def _run(
    tables: Tables,
    state: ListSchedulerState,
    topology: TopologyState | None,
    op: int,
    device: int,
    start: float,
) -> None:
    machine = state.machine
    machine.placement[op] = state.group_device[tables.leader[op]] = device
    run_at(tables, machine, op, device, start)
    state.op_ends[device, state.num_op_ends[device]] = machine.clock[device]
    state.num_op_ends[device] += 1
    if topology is not None:
        record_run(tables, machine, topology, state.sent_at, op)


@inner
def _write_keys(tables: Tables, state: ListSchedulerState, row: Floats) -> None:
    """Encode the plan. Ops are ordered by their midpoints, so a send falls between adjacent ops."""
    machine, layout = state.machine, key_layout(tables)
    latest = max(runtime_of(machine), 1e-300)
    for op in range(layout.num_ops):
        middle = machine.finish[op] - tables.cost[op, machine.placement[op]] / 2
        row[priority_key(layout, op)] = 1 - middle / latest
        for device in range(layout.num_devices):
            row[device_key(layout, op, device)] = device == machine.placement[op]
    for tensor in range(layout.num_tensors):
        for device in range(layout.num_devices):
            time = max(state.sent_at[tensor, device], 0.0)
            row[send_key(layout, tensor, device)] = 1 - time / latest
