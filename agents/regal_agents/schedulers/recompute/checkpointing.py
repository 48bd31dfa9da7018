"""Segment checkpointing, after Chen et al., "Training Deep Nets with Sublinear Memory Cost".

The forward pass is taken to be the tasks up to the peak of the plain sequence. It is divided into
segments that hold about equally many bytes for the backward pass. Values that cross from one
segment into another are the checkpoints. The others are dropped, and are recomputed once, when they
are first needed after the peak.

The rule is tuned to the limit, so that it is a fair baseline. Segment counts around the square root
of the number of tasks are tried, each boundary moves to the narrowest cut nearby, and only as many
of the first segments are recomputed as the limit requires.
"""

from bisect import bisect_left
from functools import partial

import numpy as np

from regal_agents.schedulers.recompute.tasks import PlacedGraph, TaskGraph
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import owners

_SEGMENT_COUNTS = 16


def checkpoint_segments(placed: PlacedGraph, capacity: Ints) -> Ints:
    """Choose the segments with which the plain sequence fits in the least time.

    Args:
        placed: The task graph.
        capacity: `[device]` The bytes that the sequence may use.

    Returns:
        The fastest sequence that fits or, if none does, the one that is closest to fitting.
    """
    tasks, rank = placed.tasks, partial(placed.rank, capacity=capacity)
    peak = int(placed.memory(placed.plain).sum(axis=0).argmax())
    forward = _ForwardPass(tasks, peak)
    sequences = [placed.plain]
    for count in np.unique(np.geomspace(2, 4 * (peak + 1) ** 0.5, _SEGMENT_COUNTS).round()):
        ends = forward.segment_ends(int(count))

        def build(segments: int, ends: Ints = ends) -> Ints:
            return _with_repeats(tasks, peak, forward.dropped(ends[:segments]))

        # Recomputing the last segment saves nothing, because all of it is live at the peak.
        enough = bisect_left(range(len(ends)), True, key=lambda n: not rank(build(n))[0])
        sequences.append(build(min(enough, len(ends) - 1)))
    return min(sequences, key=rank)


class _ForwardPass:
    """The lifetimes of the values that the tasks up to `peak` write."""

    def __init__(self, tasks: TaskGraph, peak: int) -> None:
        self._tasks, self._peak = tasks, peak
        readers = owners(tasks.read_start)
        self._last_read = tasks.writer.copy()  # The last read in the forward pass.
        np.maximum.at(self._last_read, tasks.reads[readers <= peak], readers[readers <= peak])
        is_saved = np.isin(np.arange(len(tasks.size)), tasks.reads[readers > peak])

        def by_task(task: Ints, sizes: Ints) -> Ints:
            return np.bincount(task, sizes, len(tasks.cost))[: peak + 1].cumsum()

        self._saved = by_task(tasks.writer, tasks.size * is_saved)
        self._cut = by_task(tasks.writer, tasks.size) - by_task(self._last_read, tasks.size)

    def segment_ends(self, count: int) -> Ints:
        """Return the last task of each of at most `count` segments."""
        ends, share = {self._peak}, self._saved[-1] / count
        for boundary in range(1, count):
            distance = abs(self._saved - boundary * share)
            near = np.flatnonzero(distance <= max(share / 2, distance.min()))
            ends.add(int(near[np.lexsort((distance[near], self._cut[near]))[0]]))
        return np.array(sorted(ends))

    def dropped(self, ends: Ints) -> Bools:
        """Return `[value]` whether a value is internal to one of the segments with these ends."""
        tasks = self._tasks
        segment = np.searchsorted(ends, tasks.writer)
        is_internal = (segment < len(ends)) & (segment == np.searchsorted(ends, self._last_read))
        is_dropped: Bools = is_internal & tasks.repeatable[tasks.writer] & (tasks.size > 0)
        return is_dropped


def _with_repeats(tasks: TaskGraph, peak: int, dropped: Bools) -> Ints:
    """Repeat the writer of each dropped value before its first read after the peak."""
    readers, is_missing = owners(tasks.read_start), dropped[tasks.reads]
    needs: dict[int, list[int]] = {}
    writers = tasks.writer[tasks.reads[is_missing]]
    for reader, writer in zip(readers[is_missing].tolist(), writers.tolist(), strict=True):
        needs.setdefault(reader, []).append(writer)
    sequence, repeated = list(range(peak + 1)), set()
    for task in range(peak + 1, len(tasks.cost)):
        pending = [task]
        for reader in pending:
            for writer in needs.get(reader, ()):
                if writer not in repeated:
                    repeated.add(writer)
                    pending.append(writer)
        sequence += sorted(pending)
    return np.array(sequence, dtype=np.int64)
