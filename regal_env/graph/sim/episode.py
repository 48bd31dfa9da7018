"""Incremental construction of a plan, one legal step at a time.

Times are exact at every step. Memory is an estimate, because a copy's last use on a device isn't
known yet: every copy of a tensor is kept until the tensor's last consumer has run, and persistent
memory counts from when its op is placed. Under blocking transfers, a finished plan's estimated peak
is never below its true peak. Under overlapped transfers it can be, since the estimate follows the
order of steps rather than their times.

As in `rules`, indices and array sizes are checked in a call from Python, but not from numba code.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear, unlikely
from regal_env.core.errors import InputError, pluralize
from regal_env.graph.sim.argument_checks import checked
from regal_env.graph.sim.rules import (
    NOT_SENT,
    Machine,
    allocate_copy,
    allocate_op,
    free_copy,
    free_temporary,
    home_of,
    new_machine,
    reset_transfers,
    time_op,
    time_send,
)
from regal_env.graph.sim.steps import Steps, new_steps, send_item
from regal_env.graph.sim.tables import Tables


class Episode(NamedTuple):
    """A partial plan, with the state that determines which steps are legal next.

    Attributes:
        machine: The state of the devices.
        steps: A buffer whose first `num_steps[0]` entries are the steps taken so far.
        num_steps: `[1]` The number of steps taken.
        num_run: `[1]` The number of ops that have run.
        waiting: `[op]` The number of the op's data and control inputs whose producer hasn't run.
        lacking: `[op, device]` The number of the op's data inputs that aren't on the device, plus
            its control inputs that haven't run.
        unread: `[tensor]` The number of the tensor's consumers that haven't run.
        required: `[op]` The device that the op's pin or colocation group requires, or -1 for any.
        holds: `[tensor, device]` Whether the device has a copy of the tensor.
        can_run: `[op, device]` Whether running the op on the device is legal now.
        can_send: `[tensor, device]` Whether sending the tensor to the device is legal now.
    """

    machine: Machine
    steps: Steps
    num_steps: Ints
    num_run: Ints
    waiting: Ints
    lacking: Ints
    unread: Ints
    required: Ints
    holds: Bools
    can_run: Bools
    can_send: Bools

    def check_shapes(self, ops: int, tensors: int, devices: int) -> None:
        """Raise an `InputError` unless the arrays fit a problem of the given size.

        Args:
            ops: The number of ops. The arrays may have room for more.
            tensors: The number of tensors. The arrays may have room for more.
            devices: The number of devices, which must match exactly.
        """
        lacking, can_run, holds, can_send = self.lacking, self.can_run, self.holds, self.can_send
        if not (
            min(len(self.waiting), len(self.required), len(lacking), len(can_run)) >= ops
            and min(len(self.unread), len(holds), len(can_send)) >= tensors
            and {each.shape[1] for each in (lacking, can_run, holds, can_send)} == {devices}
        ):
            raise InputError(
                f"the episode's arrays don't fit {pluralize(ops, 'op')} and "
                f"{pluralize(tensors, 'tensor')} on {pluralize(devices, 'device')}; "
                "make it with new_episode(tables)"
            )
        self.machine.check_shapes(ops, devices)


def new_episode(tables: Tables) -> Episode:
    """Allocate an episode's arrays. Call `restart` before taking the first step.

    Args:
        tables: The problem's arrays.

    Returns:
        An episode that is large enough for this problem, or a smaller one with as many devices.

    Examples:
        >>> from regal_env import Graph, GraphProblem, Op
        >>> tables = GraphProblem(Graph([Op(0, cost=3), Op(1, cost=5)])).tables
        >>> episode = new_episode(tables)
        >>> restart(tables, episode)
        >>> place_op(tables, episode, 0, 0)
        >>> place_op(tables, episode, 1, 1)
        >>> episode.machine.clock.tolist()
        [3.0, 5.0]
    """
    (ops, devices), tensors = tables.cost.shape, len(tables.size)
    return Episode(
        machine=new_machine(tables),
        steps=new_steps(tables),
        num_steps=np.zeros(1, dtype=np.int64),
        num_run=np.zeros(1, dtype=np.int64),
        waiting=np.zeros(ops, dtype=np.int64),
        lacking=np.zeros((ops, devices), dtype=np.int64),
        unread=np.zeros(tensors, dtype=np.int64),
        required=np.zeros(ops, dtype=np.int64),
        holds=np.zeros((tensors, devices), dtype=np.bool_),
        can_run=np.zeros((ops, devices), dtype=np.bool_),
        can_send=np.zeros((tensors, devices), dtype=np.bool_),
    )


def copy_episode(source: Episode, target: Episode) -> None:
    """Overwrite one episode's state with another's.

    Args:
        source: The episode to copy.
        target: The episode to overwrite. It needs the same number of devices and room for the
            problem, but its arrays may be larger or smaller than the source's.
    """
    if len(source.machine.clock) != len(target.machine.clock):
        raise InputError("an episode can't be copied to one with another number of devices")
    for original, copy in zip(_arrays(source), _arrays(target), strict=True):
        if original.size and copy.size:
            copy[: len(original)] = original[: len(copy)]


def _arrays(episode: Episode) -> list[NDArray[Any]]:
    return [*episode.machine, *episode.steps, *episode[2:]]


@checked
def restart(tables: Tables, episode: Episode) -> None:
    """Reset an episode to the empty plan.

    Args:
        tables: The problem's arrays.
        episode: The episode to reset.
    """
    machine = episode.machine
    episode.num_steps[0] = episode.num_run[0] = 0
    for device in range(len(machine.clock)):
        machine.clock[device] = machine.held[device] = 0
        machine.most_held[device] = machine.persistent[device] = 0
    for op in range(len(tables.cost)):
        count, pinned = tables.num_predecessors[op], tables.pinned[op]
        machine.placement[op], machine.finish[op] = -1, 0.0
        episode.waiting[op], episode.required[op] = count, pinned
        for device in range(len(machine.clock)):
            episode.lacking[op, device] = count
            episode.can_run[op, device] = (count == 0) & ((pinned < 0) | (pinned == device))
    for tensor in range(len(tables.size)):
        episode.unread[tensor] = tables.consumer_start[tensor + 1] - tables.consumer_start[tensor]
    reset_transfers(tables, machine)
    clear(episode.holds)
    clear(episode.can_send)


def steps_taken(episode: Episode) -> Steps:
    """Return the steps that an episode has taken so far.

    Args:
        episode: The episode.

    Returns:
        Views of the episode's buffer, which later episodes overwrite.
    """
    count = episode.num_steps[0]
    return Steps(episode.steps.item[:count], episode.steps.device[:count])


@checked
def run_op(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """Append a step that runs an op. `episode.can_run[op, device]` must be true.

    Args:
        tables: The problem's arrays.
        episode: The partial plan, which is updated.
        op: The op's index.
        device: The device on which the op runs.
    """
    machine, num_devices = episode.machine, tables.cost.shape[1]
    _append(episode, op, device)
    episode.num_run[0] += 1
    machine.placement[op] = device
    time_op(tables, machine, op, device)
    allocate_op(tables, machine, op, device)
    free_temporary(tables, machine, op, device)
    _assign_group(tables, episode, op, device)
    episode.can_run[op, device] = False
    for edge in range(tables.successor_start[op], tables.successor_start[op + 1]):
        episode.waiting[tables.successors[edge]] -= 1
        if tables.carried[edge] < 0:
            for other in range(num_devices):
                _satisfy_dependency(episode, tables.successors[edge], other)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        episode.unread[tables.inputs[edge]] -= 1
        _free_if_dead(tables, episode, tables.inputs[edge])
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        for other in range(num_devices):
            episode.can_send[tensor, other] = True
        _mark_available(tables, episode, tensor, device)
        _free_if_dead(tables, episode, tensor)


@checked
def send_tensor(tables: Tables, episode: Episode, tensor: int, device: int) -> None:
    """Append a step that sends a tensor. `episode.can_send[tensor, device]` must be true.

    Args:
        tables: The problem's arrays.
        episode: The partial plan, which is updated.
        tensor: The tensor's index.
        device: The receiving device.
    """
    _append(episode, send_item(tables, tensor), device)
    time_send(tables, episode.machine, tensor, device)
    allocate_copy(tables, episode.machine, tensor, device)
    _mark_available(tables, episode, tensor, device)


@checked
def place_op(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """Send the inputs that a device doesn't have yet, in input order, and then run the op there.

    Args:
        tables: The problem's arrays.
        episode: The partial plan, which is updated.
        op: The index of an op whose predecessors have all run.
        device: The device on which the op runs.
    """
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        if not episode.holds[tables.inputs[edge], device]:
            send_tensor(tables, episode, tables.inputs[edge], device)
    run_op(tables, episode, op, device)


@checked
def preview_placement(
    tables: Tables, episode: Episode, op: int, clock: Floats, finish: Floats, incoming: Ints
) -> None:
    """Compute what `place_op` would cost on each device, without changing the episode.

    Args:
        tables: The problem's arrays.
        episode: The partial plan.
        op: The index of an op whose predecessors have all run.
        clock: `[device]` Working space.
        finish: `[device]` Receives the time at which the op would finish on each device.
        incoming: `[device]` Receives the bytes that would have to be sent to each device.
    """
    current = episode.machine
    trial = Machine(
        current.placement,
        current.finish,
        clock,
        current.held,
        current.most_held,
        current.persistent,
        current.arrival,
        current.link_scratch,
        current.link_scratch,
    )
    for device in range(len(clock)):
        for other in range(len(clock)):
            clock[other] = current.clock[other]
        if unlikely(tables.queued):
            _copy_link_clocks(tables, episode, op, device)
        incoming[device] = 0
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            if not episode.holds[tensor, device]:
                time_send(tables, trial, tensor, device)
                incoming[device] += tables.sent_size[tensor]
        time_op(tables, trial, op, device)
        finish[device] = clock[device]
        if unlikely(tables.queued or tables.staged):
            _undo_arrivals(tables, episode, op, device)
    current.finish[op] = 0.0


@inner
def _copy_link_clocks(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """Copy to `link_scratch` the clocks of the links that bring an op's inputs to a device."""
    machine = episode.machine
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        source = home_of(tables, machine, tables.inputs[edge])
        for hop in range(tables.routes.shape[2]):
            link = tables.routes[source, device, hop]
            if link >= 0:
                machine.link_scratch[link] = machine.link_clock[link]


@inner
def _undo_arrivals(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """Remove from `Machine.arrival` the sends that a preview of an op on a device has recorded."""
    machine = episode.machine
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor, copies = tables.inputs[edge], 0
        for holder in range(len(machine.clock)):
            copies += episode.holds[tensor, holder]
        if tables.queued and not episode.holds[tensor, device]:
            machine.arrival[tensor, device] = NOT_SENT
        elif tables.staged and copies == 1:
            machine.arrival[tensor, home_of(tables, machine, tensor)] = NOT_SENT


@inner
def _append(episode: Episode, item: int, device: int) -> None:
    step = episode.num_steps[0]
    episode.steps.item[step], episode.steps.device[step] = item, device
    episode.num_steps[0] = step + 1


@inner
def _assign_group(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """Restrict every op of a colocation group to the device of the first one that runs."""
    while episode.required[op] < 0:
        episode.required[op] = device
        for other in range(tables.cost.shape[1]):
            episode.can_run[op, other] &= other == device
        op = tables.next_member[op]


@inner
def _satisfy_dependency(episode: Episode, op: int, device: int) -> None:
    episode.lacking[op, device] -= 1
    if episode.lacking[op, device] == 0 and episode.machine.placement[op] < 0:
        episode.can_run[op, device] = episode.required[op] in (-1, device)


@inner
def _mark_available(tables: Tables, episode: Episode, tensor: int, device: int) -> None:
    episode.holds[tensor, device] = True
    episode.can_send[tensor, device] = False
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        _satisfy_dependency(episode, tables.consumers[edge], device)


@inner
def _free_if_dead(tables: Tables, episode: Episode, tensor: int) -> None:
    if episode.unread[tensor] > 0:
        return
    for device in range(tables.cost.shape[1]):
        episode.can_send[tensor, device] = False
        if episode.holds[tensor, device]:
            episode.holds[tensor, device] = False
            free_copy(tables, episode.machine, tensor, device)
