"""Running a graph on one device with evictions, as in Dynamic Tensor Rematerialization (DTR).

An op is *pending* if it is certain to run: it hasn't run yet, or an eviction has made it necessary
to run it again. Every input of a pending op is either in memory or the output of another pending
op. The time of a recomputation is therefore known at the eviction that causes it.

A tensor counts as memory in use until it is evicted, but the cost model frees it after its last
read, which can be earlier. A plan that fits here therefore also fits in the simulator.
"""

from typing import NamedTuple, Self

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import cold, inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.context import checked_order
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.rules import Machine, allocate_op, free_copy, free_temporary, new_machine
from regal_env.graph.sim.tables import Tables

THRASHING_LIMIT = 20
"""Evictions stop once an episode has this many runs per op, or this many evictions per tensor."""
_UNLIMITED = 2**62

# The entries of `EvictionEpisode.counts`.
POSITION = 0
"""The number of first runs that are done."""
DEPTH = 1
"""The number of ops on the stack."""
RUNS = 2
"""The number of runs that are done, with the recomputations."""
PENDING = 3
"""The number of pending ops."""
ACTIONS = 4
"""The number of actions that have been taken."""


class EvictionProblem(NamedTuple):
    """The data that is constant during an episode. None of the `_unit` fields is zero.

    Attributes:
        tables: The graph and its device.
        order: `[op]` The order of the ops' first runs.
        repeatable: `[op]` Whether the op may run again.
        retained: `[tensor]` Whether the tensor stays in memory when no pending op reads it.
        capacity: The memory limit less all persistent memory, in bytes.
        time_unit: The time to run every op once.
        cost_unit: The mean cost of the repeatable ops.
        size_unit: The mean size of their outputs.
        memory_unit: The capacity or, without a limit, the memory that the graph needs.
        max_chain: 0 in the environment. Any other number makes decisions faster, by leaving out the
            tensors whose `find_ancestors` lists more ops, unless no other can be recomputed. That
            search then ends at pending ops, so `recompute_time` leaves out their ancestors.
    """

    tables: Tables
    order: Ints
    repeatable: Bools
    retained: Bools
    capacity: int
    time_unit: float
    cost_unit: float
    size_unit: float
    memory_unit: float
    max_chain: int = 0

    @classmethod
    def from_problem(cls, problem: GraphProblem) -> Self:
        """Describe a problem for compiled code.

        Args:
            problem: A problem with one device and `recompute=True`.

        Returns:
            The description.
        """
        tables = problem.tables
        persistent = int(tables.persistent.sum())
        limit = min(problem.hardware.limits[0] or _UNLIMITED, _UNLIMITED)
        # Repeating a final op or one with persistent memory would only add to the memory in use.
        repeatable = problem.recomputable & ~tables.is_final & (tables.persistent == 0)
        # A tensor that can't be recomputed is retained in case its readers have to be.
        retained = np.zeros(len(tables.size), dtype=np.bool_)
        retained[tables.inputs[repeatable[tables.readers]]] = limit < problem.baseline_peak
        retained &= ~repeatable[tables.producer]
        retained |= (tables.size == 0) | tables.is_final[tables.producer]
        return cls(
            tables,
            order=checked_order(tables, problem.graph.program_order, "graph's program_order"),
            repeatable=repeatable,
            retained=retained,
            capacity=limit - persistent,
            time_unit=float(problem.runtime_bound) or 1.0,
            cost_unit=_mean_of_positive(tables.cost[repeatable]),
            size_unit=_mean_of_positive(tables.size[repeatable[tables.producer]]),
            memory_unit=float(max(min(limit, problem.baseline_peak) - persistent, 1)),
        )


def _mean_of_positive(values: Floats | Ints) -> float:
    return float(values.sum() / max(np.count_nonzero(values), 1)) or 1.0


class EvictionEpisode(NamedTuple):
    """One episode's mutable arrays, which are reused from one episode to the next.

    Attributes:
        machine: The device's memory.
        counts: The numbers of first runs done, ops on the stack, runs, pending ops and actions.
        extra_time: `[1]` The time of all recomputations, including the pending ones.
        runs: The ops that have run, in order.
        actions: The actions that have been taken, in order.
        stack: The op whose first run is next, and above it those that recompute its inputs.
        pending: `[op]` Whether the op is certain to run, for the first time or again.
        demand: `[tensor]` The number of pending ops that read the tensor.
        locks: `[tensor]` The number of ops on the stack that read it.
        resident: `[tensor]` Whether it is in memory.
        evictable: `[tensor]` Whether evicting it is a legal action.
        recompute_time: `[tensor]` The time to recompute an evictable tensor right now.
        added_time: `[tensor]` The part of that time whose ops aren't pending already.
        next_use: `[tensor]` Scratch space for observations.
        ancestors: `[op]` The queue of `find_ancestors`, and its result.
        visited: `[op]` Marks that are all False between calls of `find_ancestors`.
    """

    machine: Machine
    counts: Ints
    extra_time: Floats
    runs: Ints
    actions: Ints
    stack: Ints
    pending: Bools
    demand: Ints
    locks: Ints
    resident: Bools
    evictable: Bools
    recompute_time: Floats
    added_time: Floats
    next_use: Ints
    ancestors: Ints
    visited: Bools

    @classmethod
    def new(cls, largest: Tables) -> Self:
        """Allocate the arrays.

        Args:
            largest: The tables of the largest problem that the arrays will be used for.

        Returns:
            An episode that must be started before it is used.
        """
        ops, tensors = len(largest.cost), len(largest.size)
        return cls(
            machine=new_machine(largest),
            counts=np.zeros(ACTIONS + 1, dtype=np.int64),
            extra_time=np.zeros(1),
            # The last eviction below the limit can make every op pending.
            runs=np.zeros((THRASHING_LIMIT + 1) * ops, dtype=np.int64),
            actions=np.zeros(THRASHING_LIMIT * tensors + 1, dtype=np.int64),
            stack=np.zeros(ops, dtype=np.int64),
            pending=np.zeros(ops, dtype=np.bool_),
            demand=np.zeros(tensors, dtype=np.int64),
            locks=np.zeros(tensors, dtype=np.int64),
            resident=np.zeros(tensors, dtype=np.bool_),
            evictable=np.zeros(tensors, dtype=np.bool_),
            recompute_time=np.zeros(tensors),
            added_time=np.zeros(tensors),
            next_use=np.zeros(tensors, dtype=np.int64),
            ancestors=np.zeros(ops, dtype=np.int64),
            visited=np.zeros(ops, dtype=np.bool_),
        )


@inner
def start_episode(problem: EvictionProblem, episode: EvictionEpisode) -> None:
    """Start an episode, and run ops up to its first decision.

    Args:
        problem: The problem.
        episode: The episode.
    """
    tables, machine = problem.tables, episode.machine
    machine.held[0] = machine.most_held[0] = machine.persistent[0] = 0
    clear(machine.placement)
    clear(episode.counts)
    clear(episode.locks)
    clear(episode.resident)
    clear(episode.visited)
    episode.counts[PENDING], episode.extra_time[0] = len(tables.cost), 0.0
    for op in range(len(tables.cost)):
        episode.pending[op] = True
    for tensor in range(len(tables.size)):
        episode.demand[tensor] = tables.consumer_start[tensor + 1] - tables.consumer_start[tensor]
    _run_until_decision(problem, episode)


@inner
def all_have_run(episode: EvictionEpisode) -> bool:
    """Tell whether an episode has no decision left.

    Args:
        episode: The episode.

    Returns:
        True if no op is pending.
    """
    return bool(episode.counts[PENDING] == 0)


@inner
def has_ended(episode: EvictionEpisode) -> bool:
    """Return whether the episode is over. Even one without a decision takes one action."""
    return all_have_run(episode) and bool(episode.counts[ACTIONS] > 0)


@inner
def take_action(problem: EvictionProblem, episode: EvictionEpisode, action: int) -> int:
    """Evict the first evictable tensor at or after `action`, and run ops up to the next decision.

    Args:
        problem: The problem.
        episode: The episode.
        action: A tensor's index, which isn't negative.

    Returns:
        The tensor, or 0 if the episode has no decision.
    """
    tensor, count = 0, len(problem.tables.size)
    if not all_have_run(episode):
        tensor = action if action < count else 0
        while not episode.evictable[tensor]:
            tensor = (tensor + 1) % count
        _evict(problem, episode, tensor)
    episode.actions[episode.counts[ACTIONS]] = tensor
    episode.counts[ACTIONS] += 1
    _run_until_decision(problem, episode)
    return tensor


@inner
def shortfall(problem: EvictionProblem, episode: EvictionEpisode) -> int:
    """Measure how far the op on top of the stack is from fitting.

    Args:
        problem: The problem.
        episode: The episode.

    Returns:
        The bytes that must be freed.
    """
    if not episode.counts[DEPTH]:
        return 0
    tables, op = problem.tables, episode.stack[episode.counts[DEPTH] - 1]
    needed = episode.machine.held[0] + tables.temporary[op]
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        if not episode.resident[tensor]:  # A new copy takes the place of a resident one.
            needed += tables.size[tensor]
    return int(max(needed - problem.capacity, 0))


@cold
def _run_until_decision(problem: EvictionProblem, episode: EvictionEpisode) -> None:
    """Run ops until all have run, or one doesn't fit and some tensor can be evicted."""
    tables, counts = problem.tables, episode.counts
    clear(episode.evictable)
    while counts[POSITION] < len(problem.order):
        if not counts[DEPTH]:
            _push(tables, episode, problem.order[counts[POSITION]])
        op = episode.stack[counts[DEPTH] - 1]
        missing = _first_missing_input(tables, episode, op)
        if missing >= 0:
            _push(tables, episode, tables.producer[missing])
        elif shortfall(problem, episode) and _mark_evictable(problem, episode, op):
            return
        else:
            _run(problem, episode, op)


@inner
def _push(tables: Tables, episode: EvictionEpisode, op: int) -> None:
    episode.stack[episode.counts[DEPTH]] = op
    episode.counts[DEPTH] += 1
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        episode.locks[tables.inputs[edge]] += 1


@inner
def _first_missing_input(tables: Tables, episode: EvictionEpisode, op: int) -> int:
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        if not episode.resident[tables.inputs[edge]]:
            return int(tables.inputs[edge])
    return -1


@inner
def _run(problem: EvictionProblem, episode: EvictionEpisode, op: int) -> None:
    """Run the op on top of the stack, and free the tensors that no pending op reads."""
    tables, counts = problem.tables, episode.counts
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        if episode.resident[tensor]:
            free_copy(tables, episode.machine, tensor, 0)
        episode.resident[tensor] = True
    allocate_op(tables, episode.machine, op, 0)
    free_temporary(tables, episode.machine, op, 0)
    episode.runs[counts[RUNS]], episode.pending[op] = op, False
    counts[RUNS] += 1
    counts[PENDING] -= 1
    counts[DEPTH] -= 1
    if not counts[DEPTH]:
        counts[POSITION] += 1
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        episode.locks[tensor] -= 1
        episode.demand[tensor] -= 1
        _free_if_unused(problem, episode, tensor)
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        _free_if_unused(problem, episode, tensor)


@inner
def _free_if_unused(problem: EvictionProblem, episode: EvictionEpisode, tensor: int) -> None:
    if not (episode.demand[tensor] or problem.retained[tensor]):
        free_copy(problem.tables, episode.machine, tensor, 0)
        episode.resident[tensor] = False


@inner
def _evict(problem: EvictionProblem, episode: EvictionEpisode, tensor: int) -> None:
    """Free an evictable tensor, and make the ops that will recompute it pending."""
    tables = problem.tables
    free_copy(tables, episode.machine, tensor, 0)
    episode.resident[tensor] = False
    if not episode.demand[tensor]:
        return
    episode.extra_time[0] += episode.added_time[tensor]
    for index in range(find_ancestors(problem, episode, tensor, 0)):
        op = episode.ancestors[index]
        if not episode.pending[op]:
            episode.pending[op] = True
            episode.counts[PENDING] += 1
            for edge in range(tables.input_start[op], tables.input_start[op + 1]):
                episode.demand[tables.inputs[edge]] += 1


@inner
def _mark_evictable(problem: EvictionProblem, episode: EvictionEpisode, next_op: int) -> bool:
    """Find the tensors that may be evicted and their costs, and return whether there are any."""
    tables, counts = problem.tables, episode.counts
    if counts[RUNS] + counts[PENDING] >= THRASHING_LIMIT * len(tables.cost):
        return False
    if counts[ACTIONS] >= THRASHING_LIMIT * len(tables.size):
        return False
    limit = problem.max_chain
    while not _mark_within(problem, episode, next_op, limit):
        if not limit:
            return False
        limit = 0
    return True


@inner
def _mark_within(
    problem: EvictionProblem, episode: EvictionEpisode, next_op: int, limit: int
) -> bool:
    tables, found = problem.tables, False
    for tensor in range(len(tables.size)):
        if not episode.resident[tensor] or episode.locks[tensor] or not tables.size[tensor]:
            continue
        if tables.producer[tensor] == next_op or tables.is_final[tables.producer[tensor]]:
            continue
        count = find_ancestors(problem, episode, tensor, limit) if episode.demand[tensor] else 0
        if count >= 0:
            total = added = 0.0
            for index in range(count):
                op = episode.ancestors[index]
                total += tables.cost[op, 0]
                added += 0.0 if episode.pending[op] else tables.cost[op, 0]
            episode.recompute_time[tensor], episode.added_time[tensor] = total, added
            episode.evictable[tensor] = True
            # Dropping a tensor that can't be recomputed may be worse than evicting any other.
            found |= count > 0 or not limit
    return found


@inner
def find_ancestors(
    problem: EvictionProblem, episode: EvictionEpisode, tensor: int, limit: int
) -> int:
    """List the ops that recompute a tensor from resident ones, by breadth-first search.

    Args:
        problem: The problem.
        episode: The episode.
        tensor: The tensor's index.
        limit: The most ops to list, or 0 for any number.

    Returns:
        The number of ops in `episode.ancestors`, or -1 if there are too many or one of them isn't
            repeatable.
    """
    tables, queue, visited = problem.tables, episode.ancestors, episode.visited
    queue[0], done, count = tables.producer[tensor], 0, 1
    most = limit if limit else len(queue)
    while done < count <= most and problem.repeatable[queue[done]]:
        op, done = queue[done], done + 1
        if problem.max_chain and episode.pending[op]:
            continue
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            producer = tables.producer[tables.inputs[edge]]
            if not (episode.resident[tables.inputs[edge]] or visited[producer]):
                queue[count], visited[producer], count = producer, True, count + 1
    for index in range(count):
        visited[queue[index]] = False
    return count if done == count else -1
