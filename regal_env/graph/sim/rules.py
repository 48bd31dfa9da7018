"""The rules of the cost model, a compiled step at a time. docs/cost-model.md states them.

The simulator, the environments and the planners are all made of these steps, and an agent's own
schedule builder can be too. Nothing here checks that a step is legal. An op's entry in
`Machine.placement` must be set before any step that concerns the op or its outputs.

A call from Python runs as plain Python, and raises if an index is out of range or the arrays don't
fit the tables. A call from numba code is compiled, and checks nothing.
"""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.intrinsics import choose, natural
from regal_env.graph.sim.argument_checks import checked
from regal_env.graph.sim.tables import Tables


class Machine(NamedTuple):
    """The devices, part of the way through a plan."""

    placement: Ints  # [op] its device
    finish: Floats  # [op] when it ended
    clock: Floats  # [device] when it is free
    held: Ints  # [device] bytes of tensors and temporary memory
    most_held: Ints  # [device] the most so far
    persistent: Ints  # [device] bytes, of the ops so far; held for the whole run


def new_machine(tables: Tables) -> Machine:
    """Idle devices."""
    ops, devices = tables.cost.shape
    return Machine(
        placement=np.full(ops, -1, dtype=np.int64),
        finish=np.zeros(ops),
        clock=np.zeros(devices),
        held=np.zeros(devices, dtype=np.int64),
        most_held=np.zeros(devices, dtype=np.int64),
        persistent=np.zeros(devices, dtype=np.int64),
    )


@checked
def home_of(tables: Tables, machine: Machine, tensor: int) -> int:
    """The device of a tensor's producer, or -1 if it has none yet."""
    device: int = machine.placement[natural(tables.producer[natural(tensor)])]
    return device


@checked
def release_time(tables: Tables, machine: Machine, op: int, device: int) -> float:
    """When an op could start, were the device free and its blocking sends done."""
    time = 0.0
    first, end = natural(tables.control_start[op]), natural(tables.control_start[op + 1])
    # Two are read whether the op has them or not, as a loop's end is too hard to predict.
    for edge in (first, first + 1):
        if len(tables.controls):
            control = natural(tables.controls[natural(choose(edge < end, edge, 0))])
            time = max(time, min(machine.finish[control], (0.0, np.inf)[natural(edge < end)]))
    for edge in range(first + 2, end):
        time = max(time, machine.finish[natural(tables.controls[natural(edge)])])
    if tables.overlapped:
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            made = machine.finish[tables.producer[tensor]]
            is_sent = home_of(tables, machine, tensor) != device
            time = max(time, made + tables.send_time[tensor] if is_sent else made)
    return time


@checked
def time_op(tables: Tables, machine: Machine, op: int, device: int) -> float:
    """Advance the clock over an op, and return its start. Its inputs have been sent by now."""
    start: float = max(machine.clock[device], release_time(tables, machine, op, device))
    machine.clock[device] = machine.finish[op] = start + tables.cost[op, device]
    return start


@checked
def time_send(tables: Tables, machine: Machine, tensor: int, device: int) -> float:
    """The start of a send to `device`. A blocking one advances both devices' clocks."""
    if tables.overlapped:
        return float(machine.finish[tables.producer[tensor]])
    home = natural(home_of(tables, machine, tensor))
    start: float = max(machine.clock[home], machine.clock[device])
    machine.clock[home] = machine.clock[device] = start + tables.send_time[tensor]
    return start


@checked
def allocate_op(tables: Tables, machine: Machine, op: int, device: int) -> int:
    """Allocate what an op needs, and return the bytes then in use there, persistent aside."""
    machine.persistent[device] += tables.persistent[op]
    machine.held[device] += tables.output_size[op] + tables.temporary[op]
    in_use: int = machine.held[device]
    machine.most_held[device] = max(machine.most_held[device], in_use)
    return in_use


@checked
def free_temporary(tables: Tables, machine: Machine, op: int, device: int) -> None:
    machine.held[device] -= tables.temporary[op]


@checked
def allocate_copy(tables: Tables, machine: Machine, tensor: int, device: int) -> int:
    """Allocate a sent copy, and return the bytes then in use there, persistent aside."""
    machine.held[device] += tables.sent_size[tensor]
    in_use: int = machine.held[device]
    machine.most_held[device] = max(machine.most_held[device], in_use)
    return in_use


@checked
def freed_size(tables: Tables, machine: Machine, tensor: int, device: int) -> int:
    """The bytes that a copy's last use frees: all of it, unless it is a final output there."""
    own = choose(tables.is_final[tables.producer[tensor]], 0, tables.size[tensor])
    return int(choose(device == home_of(tables, machine, tensor), own, tables.sent_size[tensor]))


@checked
def free_copy(tables: Tables, machine: Machine, tensor: int, device: int) -> None:
    """Free a tensor on a device that has no more use for it."""
    machine.held[device] -= freed_size(tables, machine, tensor, device)


@checked
def runtime_of(machine: Machine) -> float:
    """When the last op so far, or the last blocking send, ends."""
    latest = 0.0
    for device in range(len(machine.clock)):
        latest = max(latest, machine.clock[device])
    return latest


@checked
def peak_of(machine: Machine) -> int:
    """The highest total so far on any device."""
    peak = 0
    for device in range(len(machine.clock)):
        peak = max(peak, machine.most_held[device] + machine.persistent[device])
    return peak
