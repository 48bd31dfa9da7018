"""An exact method for small graphs on one device: a shortest path over memory states.

A state is the set of tasks that have run and the set of values in memory. An edge runs a task,
after evicting a minimal set of values to make room, and costs the task's time if it is a repeat.
Evicting earlier or more never helps, so Dijkstra's algorithm finds an optimal sequence.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from regal_agents.schedulers.recompute.tasks import TaskGraph
from regal_env.toolkit import Ints

State = tuple[int, int]
"""The tasks that have run and the values in memory, each as the bits of an integer."""


class StateLimitReached(Exception):
    """The search for a shortest path ran out of states or time before it could prove anything."""


class MemoryStates:
    """The state graph of a task graph on one device.

    Args:
        tasks: The task graph.
        max_states: The most states that all searches together may generate.
        should_stop: A function that is polled, and returns True once the time is up.

    Attributes:
        generated: The number of states generated so far.
    """

    def __init__(self, tasks: TaskGraph, max_states: int, should_stop: Callable[[], bool]) -> None:
        self._max_states, self._should_stop, self.generated = max_states, should_stop, 0
        self._tasks, self._sizes = tasks, tasks.size.tolist()
        self._reads, self._writes, self._predecessors = [], [], []
        for task in range(len(tasks.cost)):
            reads = tasks.reads[tasks.read_start[task] : tasks.read_start[task + 1]]
            writes = np.arange(tasks.write_start[task], tasks.write_start[task + 1])
            # A value of size zero is never evicted, so it only orders the first runs.
            self._reads.append(_as_bits(reads[tasks.size[reads] > 0]))
            self._writes.append(_as_bits(writes[tasks.size[writes] > 0]))
            self._predecessors.append(_as_bits(tasks.writer[reads]))
        self._predecessors[-1] = (1 << len(tasks.cost) - 1) - 1
        self._repeatable = tasks.repeatable.tolist()
        self._size_of = cache(lambda values: sum(self._sizes[each] for each in _members(values)))

    def fastest(self, capacity: int, below: float = math.inf) -> Ints | None:
        """Find the fastest sequence that fits.

        Args:
            capacity: The bytes that the sequence may use.
            below: A time of repeats that is already known to be enough.

        Returns:
            The sequence, or None if no sequence fits with repeats that take less than `below`.

        Raises:
            StateLimitReached: If the states or the time ran out.
        """
        costs, last = self._tasks.cost.tolist(), len(self._reads) - 1
        reached: dict[State, tuple[float, State, int]] = {(0, 0): (0.0, (0, 0), -1)}
        # Among equally fast states, the one with the most tasks done is expanded first.
        queue = [(0.0, 0, (0, 0))] if below > 0 else []
        while queue:
            time, _, state = heapq.heappop(queue)
            if state[0] >> last:
                sequence = []
                while state != (0, 0):
                    _, state, task = reached[state]
                    sequence.append(task)
                return np.array(sequence[::-1], dtype=np.int64)
            if time > reached[state][0]:
                continue
            for task, successor in self._successors(state, capacity):
                later = time + costs[task] * (state[0] >> task & 1)
                if later < (reached[successor][0] if successor in reached else below):
                    reached[successor] = later, state, task
                    heapq.heappush(queue, (later, -successor[0].bit_count(), successor))
        return None

    def _successors(self, state: State, capacity: int) -> Iterator[tuple[int, State]]:
        done, resident = state
        wanted = self._useful(done, resident) or 0
        for task, (reads, writes) in enumerate(zip(self._reads, self._writes, strict=True)):
            if done >> task & 1 and not (self._repeatable[task] and writes & wanted & ~resident):
                continue
            if self._predecessors[task] & ~done or reads & ~resident:
                continue
            others = resident & ~reads & ~writes
            free = capacity - int(self._tasks.allocated[task]) - self._size_of(reads)
            for evicted in self._minimal_evictions(others, self._size_of(others) - free):
                self.generated += 1
                if self.generated > self._max_states or (
                    not self.generated % 256 and self._should_stop()
                ):
                    raise StateLimitReached
                now_done, kept = done | 1 << task, resident & ~evicted | writes
                if (useful := self._useful(now_done, kept)) is not None:
                    yield task, (now_done, kept & useful)

    def _useful(self, done: int, resident: int) -> int | None:
        """Return the values that a later run might read, or None if a needed one is lost."""
        needed = useful = 0
        for task in range(len(self._reads) - 1, -1, -1):
            if not done >> task & 1:
                needed |= self._reads[task]
                useful |= self._reads[task]
                continue
            if self._writes[task] & needed & ~resident:
                if not self._repeatable[task]:
                    return None
                needed |= self._reads[task]
            if self._repeatable[task] and self._writes[task] & useful:
                useful |= self._reads[task]
        return useful

    def _minimal_evictions(self, values: int, shortfall: int) -> Iterator[int]:
        """Yield each set of values that frees the shortfall, and has no subset that does."""
        by_size = sorted(_members(values), key=self._sizes.__getitem__, reverse=True)

        def extend(evicted: int, left: int, first: int, available: int) -> Iterator[int]:
            if left <= 0:
                yield evicted
                return
            for index in range(first, len(by_size)):
                if available < left:
                    return
                size = self._sizes[by_size[index]]
                available -= size
                yield from extend(evicted | 1 << by_size[index], left - size, index + 1, available)

        return extend(0, shortfall, 0, self._size_of(values))


def _as_bits(members: Ints) -> int:
    return sum(1 << member for member in set(members.tolist()))


def _members(bits: int) -> list[int]:
    return [member for member in range(bits.bit_length()) if bits >> member & 1]
