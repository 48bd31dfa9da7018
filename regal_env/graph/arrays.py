"""A graph as flat arrays, whatever the hardware."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import starts_of

if TYPE_CHECKING:
    from regal_env.graph.graph import Graph, Op


class GraphArrays(NamedTuple):
    """What the ops state. `Tables` describes the fields that it shares."""

    cost: Floats  # [op, the most costs that any op lists]
    cost_counts: frozenset[int]  # how many the ops list
    temporary: Ints
    persistent: Ints
    is_final: Bools
    output_start: Ints
    input_start: Ints
    inputs: Ints
    control_start: Ints
    controls: Ints
    size: Ints
    sent_size: Ints


def arrays_of(graph: "Graph") -> GraphArrays:
    ops, index_of, tensor_index_of = graph.ops, graph.index_of, graph.tensor_index_of
    costs = [op.costs for op in ops]
    counts = frozenset(map(len, costs))
    most = max(counts)
    input_start, inputs = _flatten([[tensor_index_of[t] for t in op.inputs] for op in ops])
    control_start, controls = _flatten([[index_of[c] for c in op.control_inputs] for op in ops])
    return GraphArrays(
        cost=np.array([(own * most)[:most] for own in costs], dtype=np.float64),
        cost_counts=counts,
        temporary=_sizes(op.temporary_memory for op in ops),
        persistent=_sizes(op.persistent_memory for op in ops),
        is_final=np.array([op.is_final for op in ops], dtype=np.bool_),
        output_start=starts_of(_sizes(len(op.output_sizes) for op in ops)),
        input_start=input_start,
        inputs=inputs,
        control_start=control_start,
        controls=controls,
        size=_sizes(size for op in ops for size in op.output_sizes),
        sent_size=_sizes(size for op in ops for size in _sent_sizes(op)),
    )


def _sent_sizes(op: "Op") -> tuple[int, ...]:
    """TensorFlow records a weight as persistent memory with an empty output. It travels whole."""
    is_weight = not op.inputs and len(op.output_sizes) == 1 and op.output_sizes[0] <= 0
    return (op.persistent_memory,) if is_weight else op.output_sizes


def _sizes(sizes: Iterable[int]) -> Ints:
    return np.maximum(np.fromiter(sizes, dtype=np.int64), 0)


def _flatten(lists: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    distinct = [dict.fromkeys(entries) for entries in lists]
    entries = np.fromiter(chain.from_iterable(distinct), dtype=np.int64)
    return starts_of(_sizes(map(len, distinct))), entries
