"""Two deterministic greedy list schedulers, one for runtime and one for peak memory.

They define the `"auto"` memory limit and the order of ops in GraphPlacement, so their plans must
never change: a better heuristic belongs in an agent. Each repeatedly picks a ready op and a device,
and sends the op's inputs just before it runs. A tie between ops goes to the one that comes first in
the graph. A tie between devices goes to the one that needs fewer bytes sent, and then to the lower
index. Pins and colocation groups override the choice of device.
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
    """Schedule ops by the critical-path rule, each on the device with the earliest finish time.

    Args:
        tables: The problem's arrays.
        path_after: `[op]` The length of the longest path that starts at the op (its bottom level).

    Returns:
        The plan.
    """
    # Non-negative floats sort as their bit patterns do, so both planners can use integer ranks.
    return _plan(tables, -np.abs(path_after).view(np.int64), for_memory=False)


def plan_for_memory(tables: Tables) -> Steps:
    """Schedule the ready op that increases live memory least, on the device that uses least memory.

    Args:
        tables: The problem's arrays.

    Returns:
        The plan.
    """
    return _plan(tables, tables.output_size.copy(), for_memory=True)


def _plan(tables: Tables, rank: Ints, *, for_memory: bool) -> Steps:
    episode, (ops, devices) = new_episode(tables), tables.cost.shape
    if rank.shape != (ops,):
        raise InputError(f"there are {ops} ops, and priorities of the shape {rank.shape}")
    tree, times = np.empty(2 * ops, dtype=np.int64), np.empty((2, devices))
    _list_schedule(
        tables, episode, rank, for_memory, tree, times, np.empty(devices, dtype=np.int64)
    )
    return steps_taken(episode)


@compiled
def _list_schedule(
    tables: Tables,
    episode: Episode,
    rank: Ints,
    for_memory: bool,
    tree: Ints,
    times: Floats,
    incoming: Ints,
) -> None:
    """Place the ready op of lowest rank until all are placed.

    `tree`, `times` and `incoming` are scratch arrays. If `for_memory` is set, an op's rank starts
    as the size of its outputs, and is reduced by the size of each tensor that running it frees.
    """
    restart(tables, episode)
    for node in range(len(tree)):
        tree[node] = -1
    for tensor in range(len(tables.size) * for_memory):
        if episode.unread[tensor] == 0:
            rank[tables.producer[tensor]] -= _freed_size(tables, tensor)
        _credit_last_consumer(tables, episode, rank, tree, tensor)
    for op in range(len(rank)):
        _update_tree(episode, rank, tree, op)
    while tree[1] >= 0:
        op = tree[1]
        device = _best_device(tables, episode, op, for_memory, times[0], times[1], incoming)
        place_op(tables, episode, op, device if episode.required[op] < 0 else episode.required[op])
        _update_tree(episode, rank, tree, op)
        if for_memory:
            for edge in range(tables.input_start[op], tables.input_start[op + 1]):
                _credit_last_consumer(tables, episode, rank, tree, tables.inputs[edge])
        for edge in range(tables.successor_start[op], tables.successor_start[op + 1]):
            _update_tree(episode, rank, tree, tables.successors[edge])


@inner
def _freed_size(tables: Tables, tensor: int) -> int:
    return 0 if tables.is_final[tables.producer[tensor]] else int(tables.size[tensor])


@inner
def _credit_last_consumer(
    tables: Tables, episode: Episode, rank: Ints, tree: Ints, tensor: int
) -> None:
    """If only one consumer of a tensor is left, subtract the bytes that it frees from its rank."""
    if episode.unread[tensor] == 1:
        for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
            consumer = tables.consumers[edge]
            if episode.machine.placement[consumer] < 0:
                rank[consumer] -= _freed_size(tables, tensor)
                _update_tree(episode, rank, tree, consumer)


@inner
def _update_tree(episode: Episode, rank: Ints, tree: Ints, op: int) -> None:
    """Update an op in the tournament tree of ready ops, whose root is node 1.

    Each node holds the ready op of lowest rank in its subtree, or -1 if there is none.
    """
    if episode.waiting[op]:
        return
    node = len(rank) + op
    tree[node] = op if episode.machine.placement[op] < 0 else -1
    while node > 1:
        one, other = tree[node], tree[node ^ 1]
        node >>= 1
        other_wins = one < 0 or (other >= 0 and (rank[other], other) < (rank[one], one))
        tree[node] = other if other_wins else one


@inner
def _best_device(
    tables: Tables,
    episode: Episode,
    op: int,
    for_memory: bool,
    clock: Floats,
    cost: Floats,
    incoming: Ints,
) -> int:
    """Return the device with the op's earliest finish time, or with the least memory in use."""
    machine, best = episode.machine, 0
    preview_placement(tables, episode, op, clock, cost, incoming)
    for device in range(len(cost)):
        if for_memory:
            cost[device] = machine.held[device] + machine.persistent[device] + incoming[device]
        tied = cost[device] == cost[best]
        if cost[device] < cost[best] or (tied and incoming[device] < incoming[best]):
            best = device
    return best
