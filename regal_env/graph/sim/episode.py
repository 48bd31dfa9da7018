"""Building a plan one legal step at a time.

Time is exact at every step. Memory is an estimate, because a copy's last use on a device lies in
the future: here every copy of a tensor is held until its last consumer has run, and persistent
memory counts once its op is placed. Under blocking transfers, a finished plan's estimated peak is
never below its true one. Under overlapped ones it can be, as it ignores the clock.

As in `rules`, indices and array sizes are checked in a call from Python, and not from numba code.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear
from regal_env.core.errors import InputError
from regal_env.graph.sim.argument_checks import checked
from regal_env.graph.sim.rules import (
    Machine,
    allocate_copy,
    allocate_op,
    free_copy,
    free_temporary,
    new_machine,
    time_op,
    time_send,
)
from regal_env.graph.sim.simulator import Steps, new_steps
from regal_env.graph.sim.tables import Tables


class Episode(NamedTuple):
    """A partial plan."""

    machine: Machine
    steps: Steps
    num_steps: Ints  # [1]
    num_run: Ints  # [1] ops
    waiting: Ints  # [op] inputs not yet made, and control inputs that haven't run
    lacking: Ints  # [op, device] inputs that aren't there, and control inputs that haven't run
    unread: Ints  # [tensor] consumers that haven't run
    required: Ints  # [op] the device that its pin or its group gives it, or -1
    holds: Bools  # [tensor, device]
    can_run: Bools  # [op, device]
    can_send: Bools  # [tensor, device]


def new_episode(tables: Tables) -> Episode:
    """Room for an episode of these tables, or of smaller ones, which `restart` then begins."""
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
    """Each has room for the episode, and one may have more."""
    if len(source.machine.clock) != len(target.machine.clock):
        raise InputError("an episode can't be copied to one with another number of devices")
    for own, other in zip(_arrays(source), _arrays(target), strict=True):
        other[: len(own)] = own[: len(other)]


def _arrays(episode: Episode) -> list[NDArray[Any]]:
    return [*episode.machine, *episode.steps, *episode[2:]]


@checked
def restart(tables: Tables, episode: Episode) -> None:
    """Make it an empty plan."""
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
    clear(episode.holds)
    clear(episode.can_send)


def steps_taken(episode: Episode) -> Steps:
    count = episode.num_steps[0]
    return Steps(episode.steps.item[:count], episode.steps.device[:count])


@checked
def run_op(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """Take a step that `episode.can_run` allows."""
    machine, num_devices = episode.machine, tables.cost.shape[1]
    _append(episode, op, device)
    episode.num_run[0] += 1
    machine.placement[op] = device
    time_op(tables, machine, op, device)
    allocate_op(tables, machine, op, device)
    free_temporary(tables, machine, op, device)
    _bind_group(tables, episode, op, device)
    episode.can_run[op, device] = False
    for edge in range(tables.successor_start[op], tables.successor_start[op + 1]):
        episode.waiting[tables.successors[edge]] -= 1
        if tables.carried[edge] < 0:
            for other in range(num_devices):
                _satisfy(episode, tables.successors[edge], other)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        episode.unread[tables.inputs[edge]] -= 1
        _free_if_read(tables, episode, tables.inputs[edge])
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        for other in range(num_devices):
            episode.can_send[tensor, other] = True
        _arrive(tables, episode, tensor, device)
        _free_if_read(tables, episode, tensor)


@checked
def send_tensor(tables: Tables, episode: Episode, tensor: int, device: int) -> None:
    """Take a step that `episode.can_send` allows."""
    _append(episode, len(tables.cost) + tensor, device)
    time_send(tables, episode.machine, tensor, device)
    allocate_copy(tables, episode.machine, tensor, device)
    _arrive(tables, episode, tensor, device)


@checked
def place_op(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """Send the inputs that a device lacks, in the op's order, and run the op there."""
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        if not episode.holds[tables.inputs[edge], device]:
            send_tensor(tables, episode, tables.inputs[edge], device)
    run_op(tables, episode, op, device)


@checked
def preview_placement(
    tables: Tables, episode: Episode, op: int, clock: Floats, finish: Floats, incoming: Ints
) -> None:
    """For each device, when `place_op` would end the op there and how many bytes it would send.

    The episode is left as it was. `clock` is working space; all three arrays are [device].
    """
    now = episode.machine
    trial = Machine(now.placement, now.finish, clock, now.held, now.most_held, now.persistent)
    for device in range(len(clock)):
        for other in range(len(clock)):
            clock[other] = now.clock[other]
        incoming[device] = 0
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            if not episode.holds[tensor, device]:
                time_send(tables, trial, tensor, device)
                incoming[device] += tables.sent_size[tensor]
        time_op(tables, trial, op, device)
        finish[device] = clock[device]
    now.finish[op] = 0.0


@inner
def _append(episode: Episode, item: int, device: int) -> None:
    step = episode.num_steps[0]
    episode.steps.item[step], episode.steps.device[step] = item, device
    episode.num_steps[0] = step + 1


@inner
def _bind_group(tables: Tables, episode: Episode, op: int, device: int) -> None:
    """The first op of a group to run decides for them all."""
    while episode.required[op] < 0:
        episode.required[op] = device
        for other in range(tables.cost.shape[1]):
            episode.can_run[op, other] &= other == device
        op = tables.next_member[op]


@inner
def _satisfy(episode: Episode, op: int, device: int) -> None:
    episode.lacking[op, device] -= 1
    if episode.lacking[op, device] == 0 and episode.machine.placement[op] < 0:
        episode.can_run[op, device] = episode.required[op] in (-1, device)


@inner
def _arrive(tables: Tables, episode: Episode, tensor: int, device: int) -> None:
    episode.holds[tensor, device] = True
    episode.can_send[tensor, device] = False
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        _satisfy(episode, tables.consumers[edge], device)


@inner
def _free_if_read(tables: Tables, episode: Episode, tensor: int) -> None:
    if episode.unread[tensor] > 0:
        return
    for device in range(tables.cost.shape[1]):
        episode.can_send[tensor, device] = False
        if episode.holds[tensor, device]:
            episode.holds[tensor, device] = False
            free_copy(tables, episode.machine, tensor, device)
