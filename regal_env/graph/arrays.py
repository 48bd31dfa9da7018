"""The array form of a graph, which doesn't depend on the hardware."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import starts_of
from regal_env.graph.op import Op, Tensor


class GraphArrays(NamedTuple):
    """The ops' attributes as arrays. `Tables` documents the fields that have the same names."""

    cost: Floats  # [op, 1], or [op, device] if any op has a cost per device
    cost_counts: frozenset[int]  # the distinct lengths of `Op.costs`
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
    transfer_cost: Floats | None = None  # [tensor], or None if no op has an `Op.transfer_cost`


def build_arrays(
    ops: Sequence[Op], index_of: Mapping[int, int], tensor_index_of: Mapping[Tensor, int]
) -> GraphArrays:
    """Convert ops to arrays, given the index of each op id and of each tensor."""
    costs = [op.costs for op in ops]
    counts = frozenset(map(len, costs))
    width = max(counts)
    input_start, inputs = _to_csr([[tensor_index_of[t] for t in op.inputs] for op in ops])
    control_start, controls = _to_csr([[index_of[c] for c in op.control_inputs] for op in ops])
    return GraphArrays(
        cost=np.array([(listed * width)[:width] for listed in costs], dtype=np.float64),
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
        transfer_cost=_transfer_costs(ops),
    )


def _transfer_costs(ops: Sequence[Op]) -> Floats | None:
    if not any(op.transfer_cost for op in ops):
        return None
    return np.array([op.transfer_cost or 0 for op in ops for _ in op.output_sizes], np.float64)


def _sent_sizes(op: Op) -> tuple[int, ...]:
    """Return the size of each output when it is sent to another device.

    TensorFlow records a weight as persistent memory with an empty output, but sending the weight
    transfers all of it.
    """
    is_weight = not op.inputs and len(op.output_sizes) == 1 and op.output_sizes[0] <= 0
    return (op.persistent_memory,) if is_weight and op.transfer_cost is None else op.output_sizes


def _sizes(sizes: Iterable[int]) -> Ints:
    return np.maximum(np.fromiter(sizes, dtype=np.int64), 0)


def _to_csr(lists: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    distinct = [dict.fromkeys(entries) for entries in lists]
    entries = np.fromiter(chain.from_iterable(distinct), dtype=np.int64)
    return starts_of(_sizes(map(len, distinct))), entries
