"""Greedy eviction, after Dynamic Tensor Rematerialization (Kirisame et al., ICLR 2021).

The tasks run in their own order. When one doesn't fit, the value with the lowest recomputation cost
divided by its size and by the distance to its next use is evicted. Before a task runs, its missing
inputs are recomputed, together with their missing ancestors.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.recompute.tasks import PlacedGraph, TaskGraph
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import compiled, inner, invert_lists

# Eviction stops once the sequence is this many times as long as the graph, which bounds thrashing.
_MAX_GROWTH = 20


class _EvictionState(NamedTuple):
    """The working arrays of `_run_with_evictions`.

    Attributes:
        reader_start: `[value + 1]` CSR offsets into `readers`.
        readers: The tasks that read each value, in order.
        release: `[value]` The task after which the value is freed.
        evictable: `[value]` Whether the value can be recomputed at any time until its release.
        resident: `[value]` Whether the value is in memory.
        locks: `[value]` The number of pending tasks that read the value.
        free: `[device]` The unused bytes.
        pending: The tasks that must run for the current task to run, including itself.
        visited: `[task]` Marks for a search of ancestors, which are all false between searches.
        found: The tasks that a search of ancestors has found.
    """

    reader_start: Ints
    readers: Ints
    release: Ints
    evictable: Bools
    resident: Bools
    locks: Ints
    free: Ints
    pending: Ints
    visited: Bools
    found: Ints


def evict_greedily(placed: PlacedGraph, capacity: Ints) -> Ints:
    """Insert repeats into the plain sequence so that it fits, if greedy eviction can.

    A value that can't be recomputed, such as an input, may be needed to recompute others. One pass
    keeps such values for as long as that is possible, and another frees them after their last use.

    Args:
        placed: The task graph.
        capacity: `[device]` The bytes that the sequence may use.

    Returns:
        The fastest sequence that fits or, if none does, the one that is closest to fitting.
    """
    sequences = [placed.plain]
    if placed.rank(placed.plain, capacity)[0]:
        sequences += [_evict(placed.tasks, capacity, keep) for keep in (True, False)]
    return min(sequences, key=lambda sequence: placed.rank(sequence, capacity))


def _evict(tasks: TaskGraph, capacity: Ints, keep_sources: bool) -> Ints:
    count, values = len(tasks.cost), len(tasks.size)
    reader_start, readers = invert_lists(tasks.read_start, tasks.reads, values)
    release = tasks.writer.copy()
    np.maximum.at(release, np.arange(values).repeat(np.diff(reader_start)), readers)
    evictable = np.zeros(values, dtype=np.bool_)
    _find_evictable(tasks, keep_sources, release, release.copy(), evictable)
    state = _EvictionState(
        reader_start,
        readers,
        release,
        evictable,
        resident=np.zeros(values, dtype=np.bool_),
        locks=np.zeros(values, dtype=np.int64),
        free=capacity.copy(),
        pending=np.zeros(count, dtype=np.int64),
        visited=np.zeros(count, dtype=np.bool_),
        found=np.zeros(count, dtype=np.int64),
    )
    sequence = np.zeros((_MAX_GROWTH + 3) * count, dtype=np.int64)
    return sequence[: _run_with_evictions(tasks, state, sequence)].copy()


@compiled
def _find_evictable(
    tasks: TaskGraph, keep_sources: bool, release: Ints, until: Ints, evictable: Bools
) -> None:
    """Fill `evictable`, and delay the `release` of sources. `until` starts as a copy of that."""
    count = len(tasks.cost)
    for task in range(count - 1 if keep_sources else -1, -1, -1):
        needed = 0  # The last task for which this one might be repeated.
        for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
            if not tasks.repeatable[task]:
                release[value] = until[value]
            elif tasks.size[value]:
                needed = max(needed, until[value])
        for edge in range(tasks.read_start[task], tasks.read_start[task + 1]):
            until[tasks.reads[edge]] = max(until[tasks.reads[edge]], needed)
    # From here on, `until` is the last task at which a value is resident or can be recomputed.
    for task in range(count):
        possible = count if tasks.repeatable[task] else -1
        for edge in range(tasks.read_start[task], tasks.read_start[task + 1]):
            possible = min(possible, until[tasks.reads[edge]])
        for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
            if not tasks.size[value]:
                release[value] = count
            evictable[value] = tasks.size[value] > 0 and possible >= release[value]
            until[value] = max(release[value], possible)


@compiled
def _run_with_evictions(tasks: TaskGraph, state: _EvictionState, sequence: Ints) -> int:
    """Fill the sequence, and return its length."""
    length = 0
    for now in range(len(tasks.cost)):
        # Without evictions or releases, no task is repeated more than once more.
        may_free = length < _MAX_GROWTH * len(tasks.cost)
        count, _ = _find_missing_ancestors(tasks, state, now, -1, np.inf)
        for index in range(count):
            task, slot = state.found[index], index
            while slot and state.pending[slot - 1] > task:
                state.pending[slot], slot = state.pending[slot - 1], slot - 1
            state.pending[slot] = task
            for edge in range(tasks.read_start[task], tasks.read_start[task + 1]):
                state.locks[tasks.reads[edge]] += 1
        for index in range(count):
            task = sequence[length] = state.pending[index]
            length += 1
            _run_task(tasks, state, task, now, may_free)
    return length


@inner
def _run_task(tasks: TaskGraph, state: _EvictionState, task: int, now: int, may_free: bool) -> None:
    for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
        _set_resident(tasks, state, value, False)  # An older copy is never read again.
    for device in range(len(state.free) * may_free):
        needed = tasks.allocated[task]
        if device != tasks.device[task]:
            needed = 0
            for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
                needed += tasks.size[value] * (tasks.location[value] == device)
        while state.free[device] < needed:
            victim = _choose_victim(tasks, state, device, now)
            if victim < 0:  # The peak is now this high, so evicting to stay lower is of no use.
                state.free[device] = needed
            else:
                _set_resident(tasks, state, victim, False)
    for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
        is_needed = state.locks[value] > 0 or state.release[value] > now
        _set_resident(tasks, state, value, is_needed or not may_free)
    for edge in range(tasks.read_start[task], tasks.read_start[task + 1]):
        value = tasks.reads[edge]
        state.locks[value] -= 1
        if may_free and not state.locks[value] and state.release[value] <= now:
            _set_resident(tasks, state, value, False)


@inner
def _set_resident(tasks: TaskGraph, state: _EvictionState, value: int, resident: bool) -> None:
    if state.resident[value] != resident:
        state.resident[value] = resident
        size = tasks.size[value]
        state.free[tasks.location[value]] += -size if resident else size


@inner
def _choose_victim(tasks: TaskGraph, state: _EvictionState, device: int, now: int) -> int:
    """Return the value to evict from a device, or -1 if none can be."""
    victim, least = -1, np.inf
    for value in range(tasks.write_start[now]):
        if not state.resident[value] or state.locks[value] or tasks.location[value] != device:
            continue
        writer = tasks.writer[value]
        if state.release[value] < now:  # It was kept for a recomputation that never came.
            return value
        if not state.evictable[value]:
            continue
        next_use = state.release[value]
        for edge in range(state.reader_start[value + 1] - 1, state.reader_start[value] - 1, -1):
            if state.readers[edge] > now:
                next_use = state.readers[edge]
        benefit = float(tasks.size[value]) * (next_use - now + 1)
        if tasks.cost[writer] < least * benefit:
            _, cost = _find_missing_ancestors(tasks, state, writer, next_use, least * benefit)
            if cost < least * benefit:
                victim, least = value, cost / benefit
    return victim


@inner
def _find_missing_ancestors(
    tasks: TaskGraph, state: _EvictionState, root: int, when: int, max_cost: float
) -> tuple[int, float]:
    """List a task, and those that must be repeated for it to run at task `when`, in `found`.

    Returns:
        The number of tasks and their total cost. The search ends early at `max_cost`.
    """
    state.found[0], count, index, cost = root, 1, 0, 0.0
    while index < count and cost < max_cost:
        task = state.found[index]
        index, cost = index + 1, cost + tasks.cost[task]
        for edge in range(tasks.read_start[task], tasks.read_start[task + 1]):
            value = tasks.reads[edge]
            writer = tasks.writer[value]
            is_missing = not state.resident[value] or state.release[value] < when
            if is_missing and not state.visited[writer]:
                state.visited[writer], state.found[count] = True, writer
                count += 1
    for index in range(count):
        state.visited[state.found[index]] = False
    return count, cost
