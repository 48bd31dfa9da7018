"""Random connected subgraphs, for moves that change several related ops at once."""

from typing import NamedTuple

import numpy as np

from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import RngState, inner, random_index


class SubgraphScratch(NamedTuple):
    """The working arrays of `grow_subgraph`.

    Attributes:
        ops: The subgraph's ops, in the order in which they were visited.
        has_op: `[op]` Whether the op has been visited. It is all false between calls.
        has_tensor: `[tensor]` Whether the tensor has been visited. It is all false between calls.
    """

    ops: Ints
    has_op: Bools
    has_tensor: Bools


def new_subgraph_scratch(tables: Tables) -> SubgraphScratch:
    has_op, has_tensor = np.zeros(len(tables.cost), np.bool_), np.zeros(len(tables.size), np.bool_)
    return SubgraphScratch(np.zeros(len(has_op), np.int64), has_op, has_tensor)


@inner
def grow_subgraph(
    tables: Tables, subgraph: SubgraphScratch, rng_state: RngState, seed: int, max_ops: int
) -> int:
    """Collect up to `max_ops` ops by breadth-first search from `seed`, and return their number.

    The search follows only tensors of at least a randomly drawn size, so the edges that leave the
    subgraph tend to be cheap to send. The ops are written to `subgraph.ops`.
    """
    sizes = tables.sent_size
    min_size = sizes[random_index(rng_state, len(sizes))] if len(sizes) else 0
    count, done = _add(subgraph, 0, max_ops, seed), 0
    while done < count < max_ops:
        op = subgraph.ops[done]
        done += 1
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            count = _add_endpoints(tables, subgraph, count, max_ops, tables.inputs[edge], min_size)
        for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
            count = _add_endpoints(tables, subgraph, count, max_ops, tensor, min_size)
    for op in subgraph.ops[:count]:
        subgraph.has_op[op] = False
    for tensor in range(len(tables.size)):
        subgraph.has_tensor[tensor] = False
    return count


@inner
def _add_endpoints(
    tables: Tables, subgraph: SubgraphScratch, count: int, max_ops: int, tensor: int, min_size: int
) -> int:
    if tables.sent_size[tensor] < min_size or subgraph.has_tensor[tensor]:
        return count
    subgraph.has_tensor[tensor] = True
    count = _add(subgraph, count, max_ops, tables.producer[tensor])
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        count = _add(subgraph, count, max_ops, tables.consumers[edge])
    return count


@inner
def _add(subgraph: SubgraphScratch, count: int, max_ops: int, op: int) -> int:
    if count == max_ops or subgraph.has_op[op]:
        return count
    subgraph.ops[count], subgraph.has_op[op] = op, True
    return count + 1
