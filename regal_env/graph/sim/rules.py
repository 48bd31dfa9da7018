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
from regal_env._jit.intrinsics import nonnegative, select, unlikely
from regal_env.core.errors import InputError, pluralize
from regal_env.graph.sim.argument_checks import checked
from regal_env.graph.sim.tables import Tables
from regal_env.graph.topology import BANDWIDTH, LATENCY

NOT_SENT = -1.0
"""The entry of `Machine.arrival` for a send that hasn't been made."""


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
        arrival: `[tensor, device]` Under queued transfers, the time at which the device received
            the tensor. Under staged transfers, the entry of the producer's device is the time at
            which the tensor reached host memory. It is empty under other transfers.
        link_clock: `[link]` Under queued transfers, the time at which the link is next free.
        link_scratch: `[link]` Working space for previewing queued sends.
    """

    placement: Ints
    finish: Floats
    clock: Floats
    held: Ints
    most_held: Ints
    persistent: Ints
    arrival: Floats = np.empty((0, 0))
    link_clock: Floats = np.empty(0)
    link_scratch: Floats = np.empty(0)

    def check_shapes(self, ops: int, devices: int) -> None:
        """Raise an `InputError` unless the arrays fit a problem of the given size.

        Args:
            ops: The number of ops. The arrays may have room for more.
            devices: The number of devices, which must match exactly.
        """
        placement, finish, clock, held, most_held, persistent = self[:6]
        if not (
            min(len(placement), len(finish)) >= ops
            and clock.shape == held.shape == most_held.shape == persistent.shape == (devices,)
        ):
            raise InputError(
                f"the machine's arrays don't fit {pluralize(ops, 'op')} on "
                f"{pluralize(devices, 'device')}; make it with new_machine(tables)"
            )

    def check_transfers(self, tables: Tables) -> None:
        """Raise an `InputError` unless the arrays fit the problem's kind of transfers.

        Args:
            tables: The problem's arrays.
        """
        (tensors, devices), links = _transfer_state_shapes(tables)
        fits = len(self.arrival) >= tensors and (not tensors or self.arrival.shape[1] == devices)
        if not (fits and min(len(self.link_clock), len(self.link_scratch)) >= links):
            raise InputError(
                "the machine was made for another kind of transfers; make it with "
                "new_machine(tables)"
            )


def _transfer_state_shapes(tables: Tables) -> tuple[tuple[int, int], int]:
    """Return the shape of `Machine.arrival`, and the number of links that need a clock."""
    devices = tables.cost.shape[1]
    tensors = len(tables.size) if tables.queued or tables.staged else 0
    return (tensors, devices), devices**2 * tables.queued


def new_machine(tables: Tables) -> Machine:
    """Create the state of idle devices on which no op has been placed.

    Args:
        tables: The problem's arrays.

    Returns:
        A machine whose clocks and memory counters are zero.
    """
    ops, devices = tables.cost.shape
    copies, links = _transfer_state_shapes(tables)
    transfers = (np.full(copies, NOT_SENT), *np.zeros((2, links))) if copies[0] or links else ()
    return Machine(
        np.full(ops, -1, dtype=np.int64),
        np.zeros(ops),
        np.zeros(devices),
        np.zeros(devices, dtype=np.int64),
        np.zeros(devices, dtype=np.int64),
        np.zeros(devices, dtype=np.int64),
        *transfers,
    )


@checked
def reset_transfers(tables: Tables, machine: Machine) -> None:
    """Forget all queued and staged sends, so that a machine can be used for another plan.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
    """
    if tables.queued or tables.staged:
        for tensor in range(len(tables.size)):
            for device in range(tables.cost.shape[1]):
                machine.arrival[tensor, device] = NOT_SENT
        for link in range(len(machine.link_clock) * tables.queued):
            machine.link_clock[link] = 0.0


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

    The time is the pair's latency, plus the size divided by the pair's bandwidth, plus any
    `Op.transfer_cost`. A staged send takes `write_time` and then `receive_time` instead.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index.
        source: The sending device.
        target: The receiving device, which differs from `source`.

    Returns:
        The duration, in the graph's unit of time.
    """
    time: float = tables.send_time[tensor]
    if unlikely(len(tables.pair_costs) > 0):
        time = tables.sent_size[tensor] / tables.pair_costs[source, target, BANDWIDTH]
        time = tables.pair_costs[source, target, LATENCY] + time + tables.transfer_cost[tensor]
    return time


@checked
def write_time(tables: Tables, tensor: int, source: int) -> float:
    """Return how long a device takes to write a tensor to host memory, under staged transfers.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index.
        source: The device that produced it.

    Returns:
        The lowest `transfer_time` from the device to any other, or 0 for a CPU.
    """
    time: float = tables.send_time[tensor] if source < tables.num_accelerators else 0.0
    for target in range(len(tables.pair_costs)):
        if target != source:
            time = min(time, transfer_time(tables, tensor, source, target))
    return time


@checked
def receive_time(tables: Tables, tensor: int, source: int, target: int) -> float:
    """Return the time from the start of a send step, as `time_send` gives it, to its arrival.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index.
        source: The sending device.
        target: The receiving device, which differs from `source`.

    Returns:
        The `transfer_time`, or 0 if transfers are staged and the receiver is a CPU.
    """
    if unlikely(tables.staged) and target >= tables.num_accelerators:
        return 0.0
    return transfer_time(tables, tensor, source, target)


def mean_transfer_times(tables: Tables) -> Floats:
    """Return each tensor's `transfer_time` averaged over all pairs, for scheduling priorities.

    A staged send counts twice, for its write and its read.

    Args:
        tables: The problem's arrays.

    Returns:
        The durations, `[tensor]`. Don't modify the array.
    """
    times = tables.send_time
    if len(tables.pair_costs):
        pairs = tables.pair_costs[~np.eye(len(tables.pair_costs), dtype=np.bool_)]
        times = tables.sent_size * (1 / pairs[:, BANDWIDTH]).mean() + tables.transfer_cost
        times += pairs[:, LATENCY].mean()
    return 2 * times if tables.staged else times


def max_transfer_times(tables: Tables) -> Floats:
    """Return each tensor's `transfer_time` between the slowest pair, for upper bounds.

    A staged send counts twice, for its write and its read.

    Args:
        tables: The problem's arrays.

    Returns:
        The durations, `[tensor]`. Don't modify the array.
    """
    return 2 * tables.send_time if tables.staged else tables.send_time


@checked
def release_time(tables: Tables, machine: Machine, op: int, device: int) -> float:
    """Return the earliest time at which an op's dependencies allow it to start on a device.

    This covers control inputs and, under overlapped transfers, the arrival of data inputs. It
    ignores whether the device is free, and whether the link is for a queued send that hasn't been
    made yet. Blocking and staged sends are covered by the device's clock instead.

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
            if source < 0:  # A producer that isn't placed yet counts as remote.
                ready += tables.send_time[tensor]
            elif source != device:
                ready += transfer_time(tables, tensor, source, device)
                if unlikely(tables.queued):
                    ready = max(ready, machine.arrival[tensor, device])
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
    """Send a tensor as early as possible. It advances the clocks of whatever it occupies.

    A blocking send occupies both devices, a queued send the links on its route, and an overlapped
    send nothing. A staged send occupies the receiver, and also the sender if it is the tensor's
    first.

    Args:
        tables: The problem's arrays.
        machine: The state of the devices, which is updated.
        tensor: The tensor's index.
        device: The receiving device.

    Returns:
        The send's start time. For a staged send, this is when the receiver starts to read.
    """
    if unlikely(tables.queued):
        return _time_queued_send(tables, machine, tensor, device)
    if unlikely(tables.staged):
        return _time_staged_send(tables, machine, tensor, device)
    if tables.overlapped:
        return float(machine.finish[tables.producer[tensor]])
    source = nonnegative(home_of(tables, machine, tensor))
    start: float = max(machine.clock[source], machine.clock[device])
    machine.clock[source] = machine.clock[device] = start + transfer_time(
        tables, tensor, source, device
    )
    return start


@inner
def _time_queued_send(tables: Tables, machine: Machine, tensor: int, device: int) -> float:
    source = home_of(tables, machine, tensor)
    start: float = machine.finish[tables.producer[tensor]]
    for hop in range(tables.routes.shape[2]):
        link = tables.routes[source, device, hop]
        if link >= 0:
            start = max(start, machine.link_clock[link])
    machine.arrival[tensor, device] = end = start + transfer_time(tables, tensor, source, device)
    for hop in range(tables.routes.shape[2]):
        link = tables.routes[source, device, hop]
        if link >= 0:
            machine.link_clock[link] = end
    return start


@inner
def _time_staged_send(tables: Tables, machine: Machine, tensor: int, device: int) -> float:
    source = home_of(tables, machine, tensor)
    if machine.arrival[tensor, source] == NOT_SENT:
        machine.arrival[tensor, source] = machine.finish[tables.producer[tensor]]
        if source < tables.num_accelerators:
            machine.clock[source] += write_time(tables, tensor, source)
            machine.arrival[tensor, source] = machine.clock[source]
    start: float = max(machine.clock[device], machine.arrival[tensor, source])
    machine.clock[device] = start + receive_time(tables, tensor, source, device)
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
        The time at which the last op, or the last send that occupies a device, ends.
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
