"""Two deterministic greedy planners, one for runtime and one for memory.

They define the `"auto"` memory limit and GraphPlacement's order of ops, so their plans are frozen:
a better heuristic belongs in an agent. Each fixes an order of ops and then places them one by one,
sending an op's inputs just before it runs. Ties go to the op that comes first in the graph, and to
the device that needs fewer bytes sent, then to the lower one. Pins and groups overrule the choice.
"""

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled, inner
from regal_env.core.errors import InputError
from regal_env.graph.sim.episode import (
    Episode,
    new_episode,
    place_op,
    preview_placement,
    restart,
    steps_taken,
)
from regal_env.graph.sim.simulator import Steps
from regal_env.graph.sim.tables import Tables


def plan_for_runtime(tables: Tables, path_after: Floats) -> Steps:
    """Run the ready op that starts the costliest path, on the device where it ends soonest."""
    # Floats that aren't negative are in the order of their bits, so integer ranks serve both.
    return _plan(tables, -np.abs(path_after).view(np.int64), for_memory=False)


def plan_for_memory(tables: Tables) -> Steps:
    """Run the ready op that adds least to the live tensors, on the device that then holds least."""
    return _plan(tables, tables.output_size.copy(), for_memory=True)


def _plan(tables: Tables, rank: Ints, *, for_memory: bool) -> Steps:
    episode, (ops, devices) = new_episode(tables), tables.cost.shape
    if rank.shape != (ops,):
        raise InputError(f"there are {ops} ops, and priorities of the shape {rank.shape}")
    winners, times = np.empty(2 * ops, dtype=np.int64), np.empty((2, devices))
    _build(tables, episode, rank, for_memory, winners, times, np.empty(devices, dtype=np.int64))
    return steps_taken(episode)


@compiled
def _build(
    tables: Tables,
    episode: Episode,
    rank: Ints,
    for_memory: bool,
    winners: Ints,
    times: Floats,
    incoming: Ints,
) -> None:
    """Place the ready op of lowest rank, again and again. The last three are working space."""
    restart(tables, episode)
    for node in range(len(winners)):
        winners[node] = -1
    for tensor in range(len(tables.size) * for_memory):
        if episode.unread[tensor] == 0:
            rank[tables.producer[tensor]] -= _freed(tables, tensor)
        _credit_last_reader(tables, episode, rank, winners, tensor)
    for op in range(len(rank)):
        _enter(episode, rank, winners, op)
    while winners[1] >= 0:
        op = winners[1]
        device = _best_device(tables, episode, op, for_memory, times[0], times[1], incoming)
        place_op(tables, episode, op, device if episode.required[op] < 0 else episode.required[op])
        _enter(episode, rank, winners, op)
        if for_memory:
            for edge in range(tables.input_start[op], tables.input_start[op + 1]):
                _credit_last_reader(tables, episode, rank, winners, tables.inputs[edge])
        for edge in range(tables.successor_start[op], tables.successor_start[op + 1]):
            _enter(episode, rank, winners, tables.successors[edge])


@inner
def _freed(tables: Tables, tensor: int) -> int:
    return 0 if tables.is_final[tables.producer[tensor]] else int(tables.size[tensor])


@inner
def _credit_last_reader(
    tables: Tables, episode: Episode, rank: Ints, winners: Ints, tensor: int
) -> None:
    if episode.unread[tensor] == 1:
        for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
            reader = tables.consumers[edge]
            if episode.machine.placement[reader] < 0:
                rank[reader] -= _freed(tables, tensor)
                _enter(episode, rank, winners, reader)


@inner
def _enter(episode: Episode, rank: Ints, winners: Ints, op: int) -> None:
    """Replay an op's matches in a knock-out among the ready ops, whose final is node 1."""
    if episode.waiting[op]:
        return
    node = len(rank) + op
    winners[node] = op if episode.machine.placement[op] < 0 else -1
    while node > 1:
        one, other = winners[node], winners[node ^ 1]
        node >>= 1
        loses = one < 0 or (other >= 0 and (rank[other], other) < (rank[one], one))
        winners[node] = other if loses else one


@inner
def _best_device(
    tables: Tables,
    episode: Episode,
    op: int,
    for_memory: bool,
    clock: Floats,
    regret: Floats,
    incoming: Ints,
) -> int:
    machine, best = episode.machine, 0
    preview_placement(tables, episode, op, clock, regret, incoming)
    for device in range(len(regret)):
        if for_memory:
            regret[device] = machine.held[device] + machine.persistent[device] + incoming[device]
        tied = regret[device] == regret[best]
        if regret[device] < regret[best] or (tied and incoming[device] < incoming[best]):
            best = device
    return best
