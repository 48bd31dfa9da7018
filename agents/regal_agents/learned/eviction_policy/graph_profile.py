"""What the eviction policy knows of a graph before an episode: its memory use without evictions.

A *position* is an index into the order of the ops' first runs. Nothing here depends on the limit.
"""

from typing import NamedTuple

import numpy as np

from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.eviction import EvictionProblem


class GraphProfile(NamedTuple):
    """The lifetimes and the memory use of the plan that runs each op once.

    Attributes:
        position: `[op]` The position of the op's first run.
        last_read: `[tensor]` The position of the tensor's last reader, or else of its producer.
        last_needed: `[tensor]` The last position at which a recomputation might read the tensor.
        memory: `[position]` The bytes in use.
        unevictable: `[position]` The bytes of the tensors in memory that can't be recomputed.
        input_bytes: `[op]` The bytes of the op's inputs that can be recomputed.
        working_set: `[op]` Those bytes, with the op's outputs and temporary memory.
        cut_share: `[tensor]` The tensor's share of the bytes that the rest of the forward pass
            reads from the ops up to its producer. It is 1 for an ideal checkpoint.
        is_backward: `[tensor]` Whether the tensor is produced after the memory peak.
    """

    position: Ints
    last_read: Ints
    last_needed: Ints
    memory: Floats
    unevictable: Floats
    input_bytes: Floats
    working_set: Floats
    cut_share: Floats
    is_backward: Bools


def profile_graph(problem: EvictionProblem) -> GraphProfile:
    """Compute the profile, in time linear in the size of the graph."""
    tables, count = problem.tables, len(problem.order)
    position = np.argsort(problem.order)
    size, born = tables.size.astype(np.float64), position[tables.producer]
    read_at, recomputable = position[tables.readers], problem.repeatable[tables.producer]

    def last_of(reads: Bools | slice) -> Ints:
        last: Ints = born.copy()
        np.maximum.at(last, tables.inputs[reads], read_at[reads])
        return last

    def live_bytes(sizes: Floats, end: Ints) -> Floats:
        changes = np.bincount(born, sizes, count + 1) - np.bincount(end, sizes, count + 1)
        return changes.cumsum(dtype=np.float64)[:count]

    last_read = last_of(slice(None))
    freed = np.where(tables.is_final[tables.producer], count, last_read + 1)
    memory = live_bytes(size, freed) + tables.temporary[problem.order]
    peak = memory.argmax()
    last_forward = last_of(read_at <= peak)
    crossing = live_bytes(size, last_forward)[born]
    input_bytes = np.zeros(count)
    np.add.at(input_bytes, tables.readers, (size * recomputable)[tables.inputs])
    return GraphProfile(
        position,
        last_read,
        _last_needed(problem, last_read),
        memory,
        unevictable=live_bytes(size * ~recomputable, freed),
        input_bytes=input_bytes,
        working_set=input_bytes + tables.output_size * problem.repeatable + tables.temporary,
        cut_share=(last_forward > born) * size / np.maximum(crossing, size).clip(min=1),
        is_backward=born > peak,
    )


def _last_needed(problem: EvictionProblem, last_read: Ints) -> Ints:
    tables, last = problem.tables, last_read.tolist()
    outputs, starts = tables.output_start.tolist(), tables.input_start.tolist()
    inputs, backwards = tables.inputs.tolist(), problem.order[::-1]
    for op in backwards[problem.repeatable[backwards]].tolist():
        needed = max(last[outputs[op] : outputs[op + 1]], default=0)
        for tensor in inputs[starts[op] : starts[op + 1]]:
            last[tensor] = max(last[tensor], needed)
    return np.array(last, dtype=np.int64)
