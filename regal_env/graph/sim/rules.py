"""The rules of the cost model, as one compiled function each. docs/cost-model.md states them.

The simulator, the environments and the planners are all built from these functions, and an agent's
own scheduler can be too. Nothing here checks that a step is legal. An op's entry in
`Machine.placement` must be set before any call that concerns the op or its outputs.

A call from Python runs as plain Python, and raises an error if an index is out of range or the
arrays don't match the tables. A call from numba code is compiled, and checks nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import nonnegative, select
from regal_env.core.errors import InputError, pluralize
from regal_env.graph.sim.argument_checks import checked
from regal_env.graph.sim.tables import Tables


class Machine(NamedTuple):
    """The simulated state of all devices, part of the way through a plan.

    Attributes:
        placement: `[op]` The op's device, or -1 if it hasn't been placed.
        finish: `[op]` The time at which the op finished.
        clock: `[device]` The time at which the device is next free.
        held: `[device]` The bytes of tensors and temporary memory in use now.
        most_held: `[device]` The highest value of `held` so far.
        persistent: `[device]` The persistent bytes of the ops placed so far. They count for the
            whole run, so a device's peak is `most_held + persistent`.
    """

    placement: Ints
    finish: Floats
    clock: Floats
    held: Ints
    most_held: Ints
    persistent: Ints

    def check_shapes(self, ops: int, devices: int) -> None:
        """Raise an `InputError` unless the arrays fit a problem of the given size.

        Args:
            ops: The number of ops. The arrays may have room for more.
            devices: The number of devices, which must match exactly.
        """
        placement, finish, clock, held, most_held, persistent = self
        if not (
            min(len(placement), len(finish)) >= ops
            and clock.shape == held.shape == most_held.shape == persistent.shape == (devices,)
        ):
            raise InputError(
                f"the machine's arrays don't fit {pluralize(ops, 'op')} on "
                f"{pluralize(devices, 'device')}; make it with new_machine(tables)"
            )


def new_machine(tables: Tables) -> Machine:
    """Create the state of idle devices on which no op has been placed.

    Args:
        tables: The problem's arrays.

    Returns:
        A machine whose clocks and memory counters are zero.
    """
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
    """Return the device on which a tensor is produced.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices.
        tensor: The tensor's index.

    Returns:
        The producer's device, or -1 if the producer hasn't been placed.
    """
    device: int = machine.placement[nonnegative(tables.producer[nonnegative(tensor)])]
    return device


@checked
def transfer_time(tables: Tables, tensor: int, source: int, target: int) -> float:
    """Return how long it takes to send a tensor from one device to another.

    The time is the latency plus the size divided by the bandwidth. All links are currently alike.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index.
        source: The sending device.
        target: The receiving device, which differs from `source`.

    Returns:
        The duration, in the graph's unit of time.
    """
    time: float = tables.send_time[tensor]
    return time


def mean_transfer_times(tables: Tables) -> Floats:
    """Return each tensor's `transfer_time` averaged over all links, for scheduling priorities.

    Args:
        tables: The problem's arrays.

    Returns:
        The durations, `[tensor]`. Don't modify the array.
    """
    return tables.send_time


def max_transfer_times(tables: Tables) -> Floats:
    """Return each tensor's `transfer_time` on the slowest link, for upper bounds.

    Args:
        tables: The problem's arrays.

    Returns:
        The durations, `[tensor]`. Don't modify the array.
    """
    return tables.send_time


@checked
def release_time(tables: Tables, machine: Machine, op: int, device: int) -> float:
    """Return the earliest time at which an op's dependencies allow it to start on a device.

    This covers control inputs and, under overlapped transfers, the arrival of data inputs. It
    ignores whether the device is free. Blocking sends are covered by the device's clock instead.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices.
        op: The op's index.
        device: The device on which the op would run.

    Returns:
        The time.
    """
    time = 0.0
    first, end = nonnegative(tables.control_start[op]), nonnegative(tables.control_start[op + 1])
    # The first two control edges are read without branching, even if the op has fewer, because the
    # exit of a short loop is often mispredicted.
    for edge in (first, first + 1):
        if len(tables.controls):
            control = nonnegative(tables.controls[nonnegative(select(edge < end, edge, 0))])
            time = max(time, min(machine.finish[control], (0.0, np.inf)[nonnegative(edge < end)]))
    for edge in range(first + 2, end):
        time = max(time, machine.finish[nonnegative(tables.controls[nonnegative(edge)])])
    if tables.overlapped:
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            ready, source = (
                machine.finish[tables.producer[tensor]],
                home_of(tables, machine, tensor),
            )
            if source != device:  # A producer that isn't placed yet counts as remote.
                ready += transfer_time(tables, tensor, max(source, 0), device)
            time = max(time, ready)
    return time


@checked
def earliest_start(tables: Tables, machine: Machine, op: int, device: int) -> float:
    """Return the time at which `time_op` would start an op, without changing the machine.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices.
        op: The op's index.
        device: The device on which the op would run.

    Returns:
        The later of the op's `release_time` and the time at which the device is free.
    """
    start: float = max(machine.clock[device], release_time(tables, machine, op, device))
    return start


@checked
def run_at(tables: Tables, machine: Machine, op: int, device: int, start: float) -> None:
    """Run an op at a given time, advancing its device's clock and recording its finish time.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        op: The op's index.
        device: The device on which the op runs.
        start: The start time, which must not be before `earliest_start`.
    """
    machine.clock[device] = machine.finish[op] = start + tables.cost[op, device]


@checked
def time_op(tables: Tables, machine: Machine, op: int, device: int) -> float:
    """Run an op as early as possible, advancing its device's clock and recording its finish time.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        op: The op's index. Its inputs must already have been sent to the device.
        device: The device on which the op runs.

    Returns:
        The op's start time.
    """
    start = earliest_start(tables, machine, op, device)
    run_at(tables, machine, op, device, start)
    return start


@checked
def time_send(tables: Tables, machine: Machine, tensor: int, device: int) -> float:
    """Send a tensor as early as possible. A blocking send advances both devices' clocks.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        tensor: The tensor's index.
        device: The receiving device.

    Returns:
        The send's start time.
    """
    if tables.overlapped:
        return float(machine.finish[tables.producer[tensor]])
    source = nonnegative(home_of(tables, machine, tensor))
    start: float = max(machine.clock[source], machine.clock[device])
    machine.clock[source] = machine.clock[device] = start + transfer_time(
        tables, tensor, source, device
    )
    return start


@checked
def allocate_op(tables: Tables, machine: Machine, op: int, device: int) -> int:
    """Allocate an op's outputs, temporary memory and persistent memory.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        op: The op's index.
        device: The device on which the op runs.

    Returns:
        The bytes now in use on the device, not counting persistent memory.
    """
    machine.persistent[device] += tables.persistent[op]
    machine.held[device] += tables.output_size[op] + tables.temporary[op]
    in_use: int = machine.held[device]
    machine.most_held[device] = max(machine.most_held[device], in_use)
    return in_use


@checked
def free_temporary(tables: Tables, machine: Machine, op: int, device: int) -> None:
    """Free an op's temporary memory, once the op has finished.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        op: The op's index.
        device: The device on which the op ran.
    """
    machine.held[device] -= tables.temporary[op]


@checked
def allocate_copy(tables: Tables, machine: Machine, tensor: int, device: int) -> int:
    """Allocate the receiver's copy of a tensor that is being sent.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        tensor: The tensor's index.
        device: The receiving device.

    Returns:
        The bytes now in use on the device, not counting persistent memory.
    """
    machine.held[device] += tables.sent_size[tensor]
    in_use: int = machine.held[device]
    machine.most_held[device] = max(machine.most_held[device], in_use)
    return in_use


@inner
def is_final_output(tables: Tables, tensor: int | Ints) -> Any:
    """Return whether a tensor stays on its producer's device until the end of the run.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index or, in a call from Python, an array of indices.

    Returns:
        True if its producer is marked `is_final`. An array gives a Boolean array.
    """
    return tables.is_final[tables.producer[tensor]]


@checked
def freed_size(tables: Tables, machine: Machine, tensor: int, device: int) -> int:
    """Return how much memory a device frees after its last use of a tensor.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices.
        tensor: The tensor's index.
        device: A device that has a copy of the tensor.

    Returns:
        The copy's size in bytes, or 0 for a final output on its producer's device.
    """
    local = select(is_final_output(tables, tensor), 0, tables.size[tensor])
    return int(select(device == home_of(tables, machine, tensor), local, tables.sent_size[tensor]))


@checked
def free_copy(tables: Tables, machine: Machine, tensor: int, device: int) -> None:
    """Free a device's copy of a tensor after its last use there.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        tensor: The tensor's index.
        device: The device that has the copy.
    """
    machine.held[device] -= freed_size(tables, machine, tensor, device)


@checked
def runtime_of(machine: Machine) -> float:
    """Return the runtime (makespan) of the steps taken so far.

    Args:
        machine: The state of the devices.

    Returns:
        The time at which the last op or blocking send ends.
    """
    latest = 0.0
    for device in range(len(machine.clock)):
        latest = max(latest, machine.clock[device])
    return latest


@checked
def peak_of(machine: Machine) -> int:
    """Return the peak memory of the steps taken so far.

    Args:
        machine: The state of the devices.

    Returns:
        The highest peak of any device in bytes, including persistent memory.
    """
    peak = 0
    for device in range(len(machine.clock)):
        peak = max(peak, machine.most_held[device] + machine.persistent[device])
    return peak
