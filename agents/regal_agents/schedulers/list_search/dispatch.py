"""A list scheduler for runtime, which sends tensors at the moments when devices already meet.

Again and again it takes the ready op and the device of least regret. Under blocking transfers a
meeting makes the earlier device wait, so an input crosses at the two devices' last meeting if it
was made by then, and otherwise at the first break between its sender's ops at which the receiver
is free. Its clocks leave out the time of blocking sends, which stops two devices alike.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.reduced_graph import Outline
from regal_env.graph.builders import ReadyQueue, Tables, is_empty, new_queue, pop, push
from regal_env.graph.rules import Machine, new_machine, release_time
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import compiled, inner

_UNSENT = -1.0


class Guide(NamedTuple):
    """What the search varies. The regret of an op on a device is a time."""

    due: Floats  # [op] the lower, the sooner it goes
    device: Ints  # [op] where it would rather run, or -1
    weights: Floats  # by the indices below


WAIT, START, DUE, SEND, LOYALTY, WINDOW = range(6)
"""The weights of a device's wait, of the start, of `due`, and of the time of sends; the regret of
leaving `device`; and how many of the ready ops that are due first are looked at."""


class Dispatcher(NamedTuple):
    """Working arrays."""

    machine: Machine
    waiting: Ints  # [op] active predecessors that haven't run
    ready: Ints  # the ready ops that are looked at, the one due first last
    backlog: ReadyQueue  # the other ready ops
    urgency: Floats  # [op] `due`, as the backlog's priority
    group_device: Ints  # [op] by its group's leader; -1 until one of them has run
    sent_at: Floats  # [tensor, device]
    met_at: Floats  # [device, device]
    breaks: Floats  # [device, op + 1] the times at which its ops ended
    num_breaks: Ints  # [device]
    next_break: Ints  # [sender, receiver] no earlier one suits the receiver


def new_dispatcher(tables: Tables) -> Dispatcher:
    ops, devices = tables.cost.shape
    return Dispatcher(
        machine=new_machine(tables),
        waiting=np.zeros(ops, dtype=np.int64),
        ready=np.zeros(ops, dtype=np.int64),
        backlog=new_queue(ops),
        urgency=np.zeros(ops),
        group_device=np.zeros(ops, dtype=np.int64),
        sent_at=np.zeros((len(tables.size), devices)),
        met_at=np.zeros((devices, devices)),
        breaks=np.zeros((devices, ops + 1)),
        num_breaks=np.zeros(devices, dtype=np.int64),
        next_break=np.zeros((devices, devices), dtype=np.int64),
    )


@compiled
def dispatch(tables: Tables, outline: Outline, guide: Guide, work: Dispatcher, row: Floats) -> None:
    """Build a plan, as a row of keys. Its ops' finish times and devices stay in the machine."""
    _reset(tables, work)
    _rank(guide, work)
    for op in outline.roots:
        _run(tables, work, op, max(work.group_device[tables.leader[op]], 0), 0.0)
    count = 0
    for op in outline.active:
        work.waiting[op] = outline.before_start[op + 1] - outline.before_start[op]
        if work.waiting[op] == 0:
            count = _enlist(guide, work, count, op)
    while count:
        index, device = _choose(tables, guide, work, count)
        op, count = work.ready[index], count - 1
        for later in range(index, count):
            work.ready[later] = work.ready[later + 1]
        if not is_empty(work.backlog):
            count = _enlist(guide, work, count, pop(work.backlog, work.urgency))
        _place(tables, work, op, device)
        for edge in range(outline.after_start[op], outline.after_start[op + 1]):
            work.waiting[outline.after[edge]] -= 1
            if work.waiting[outline.after[edge]] == 0:
                count = _enlist(guide, work, count, outline.after[edge])
    _write_keys(tables, work, row)


@inner
def _reset(tables: Tables, work: Dispatcher) -> None:
    num_ops, num_devices = tables.cost.shape
    for op in range(num_ops):
        work.machine.placement[op], work.machine.finish[op] = -1, 0.0
        work.group_device[op] = tables.pinned[op]
    for device in range(num_devices):
        work.machine.clock[device], work.num_breaks[device] = 0.0, 1
        for other in range(num_devices):
            work.met_at[device, other], work.next_break[device, other] = 0.0, 0
        for tensor in range(len(tables.size)):
            work.sent_at[tensor, device] = _UNSENT


@inner
def _rank(guide: Guide, work: Dispatcher) -> None:
    first = last = guide.due[0]
    for due in guide.due:
        first, last = min(first, due), max(last, due)
    for op in range(len(guide.due)):
        work.urgency[op] = (last - guide.due[op]) / (last - first + 1e-300)


@inner
def _enlist(guide: Guide, work: Dispatcher, count: int, op: int) -> int:
    """Add a ready op, and return how many are now looked at."""
    if count == int(guide.weights[WINDOW]):
        if guide.due[op] >= guide.due[work.ready[0]]:
            push(work.backlog, work.urgency, op)
            return count
        push(work.backlog, work.urgency, work.ready[0])
        count -= 1
        for index in range(count):
            work.ready[index] = work.ready[index + 1]
    index = count
    while index and guide.due[work.ready[index - 1]] < guide.due[op]:
        work.ready[index] = work.ready[index - 1]
        index -= 1
    work.ready[index] = op
    return count + 1


@inner
def _choose(tables: Tables, guide: Guide, work: Dispatcher, count: int) -> tuple[int, int]:
    """The place in the ready list, and the device, of least regret."""
    weights, clock = guide.weights, work.machine.clock
    least, choice, earliest = np.inf, (0, 0), np.inf
    for device in range(len(clock)):
        earliest = min(earliest, clock[device])
    for index in range(count - 1, -1, -1):
        op = work.ready[index]
        base = weights[DUE] * guide.due[op]
        if base + weights[START] * earliest >= least:
            break
        required, quickest = work.group_device[tables.leader[op]], np.inf
        for device in range(len(clock)):
            quickest = min(quickest, tables.cost[op, device])
        for device in range(len(clock)):
            regret = base + tables.cost[op, device] - quickest + weights[START] * clock[device]
            if required < 0 and guide.device[op] not in (-1, device):
                regret += weights[LOYALTY]
            if regret >= least or required not in (-1, device):
                continue
            start, sending = _preview(tables, work, op, device)
            regret += (weights[WAIT] + weights[START]) * (start - clock[device])
            regret += weights[SEND] * sending
            if regret < least:
                least, choice = regret, (index, device)
    return choice


@inner
def _preview(tables: Tables, work: Dispatcher, op: int, device: int) -> tuple[float, float]:
    """When an op would start on a device, and how long the sends for it would take."""
    machine, sending = work.machine, 0.0
    start = max(machine.clock[device], release_time(tables, machine, op, device))
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        producer = tables.producer[tensor]
        home = machine.placement[producer]
        if home not in (-1, device) and work.sent_at[tensor, device] == _UNSENT:
            sending += tables.send_time[tensor]
            if not tables.overlapped:
                start = max(start, _meeting(work, home, device, machine.finish[producer]))
    return start, sending


@inner
def _meeting(work: Dispatcher, home: int, device: int, made: float) -> float:
    """When a tensor that was made at that time can cross."""
    free = work.machine.clock[device]
    if made <= work.met_at[home, device]:
        return float(work.met_at[home, device])
    if made >= free:
        return made
    if work.machine.clock[home] <= free:
        return float(free)
    while work.breaks[home, work.next_break[home, device]] < free:
        work.next_break[home, device] += 1
    return float(work.breaks[home, work.next_break[home, device]])


@inner
def _place(tables: Tables, work: Dispatcher, op: int, device: int) -> None:
    """Run an op, after its lazy predecessors and the sends that it needs."""
    machine = work.machine
    work.group_device[tables.leader[op]] = device
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        lazy = tables.producer[tables.inputs[edge]]
        if machine.placement[lazy] < 0:
            required = work.group_device[tables.leader[lazy]]
            home = device if required < 0 else required
            _run(tables, work, lazy, home, machine.clock[home])
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        producer = tables.producer[tensor]
        home, made = machine.placement[producer], machine.finish[producer]
        if home == device or work.sent_at[tensor, device] != _UNSENT:
            continue
        time = work.sent_at[tensor, device] = _meeting(work, home, device, made)
        if not tables.overlapped:
            work.met_at[home, device] = work.met_at[device, home] = time
            for either in (home, device):
                if machine.clock[either] < time:
                    _pause(work, either, time)
    start = max(machine.clock[device], release_time(tables, machine, op, device))
    _run(tables, work, op, device, start)


@inner
def _pause(work: Dispatcher, device: int, time: float) -> None:
    """A wait lengthens a device's last break. Until its next op, any time suits it."""
    work.machine.clock[device] = work.breaks[device, work.num_breaks[device] - 1] = time


@inner
def _run(tables: Tables, work: Dispatcher, op: int, device: int, start: float) -> None:
    machine = work.machine
    machine.placement[op] = work.group_device[tables.leader[op]] = device
    machine.clock[device] = machine.finish[op] = start + tables.cost[op, device]
    work.breaks[device, work.num_breaks[device]] = machine.clock[device]
    work.num_breaks[device] += 1


@inner
def _write_keys(tables: Tables, work: Dispatcher, row: Floats) -> None:
    """Steps go in the order of their middles, which puts a send between the ops around it."""
    machine, (num_ops, num_devices) = work.machine, tables.cost.shape
    priorities, latest = row[num_ops * num_devices :], 1e-300
    for device in range(num_devices):
        latest = max(latest, machine.clock[device])
    for op in range(num_ops):
        middle = machine.finish[op] - tables.cost[op, machine.placement[op]] / 2
        priorities[op] = 1 - middle / latest
        for device in range(num_devices):
            row[op * num_devices + device] = device == machine.placement[op]
    for tensor in range(len(tables.size)):
        for device in range(num_devices):
            time = max(work.sent_at[tensor, device], 0.0)
            priorities[num_ops + tensor * num_devices + device] = 1 - time / latest
