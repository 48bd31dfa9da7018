"""The dependency graph without the ops that need no scheduling decision, such as weights."""

from typing import NamedTuple

import numpy as np

from regal_env import GraphProblem
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import invert_lists, owners, sum_lists


class ReducedGraph(NamedTuple):
    """A classification of ops as root, lazy or active, with the edges among the active ones.

    Schedulers order and place only the active ops.

    Attributes:
        roots: The ops with no predecessor, memory or cost, such as `_SOURCE`. They run first.
        is_lazy: `[op]` Whether the op is a weight or an input, which depends on roots at most. It
            runs just before its first consumer, on that consumer's device.
        active: All other ops, in a topological order.
        predecessor_start: `[op + 1]` CSR offsets into `predecessors`.
        predecessors: The active predecessors of each active op.
        successor_start: `[op + 1]` CSR offsets into `successors`.
        successors: The successors of each active op, which are all active.
    """

    roots: Ints
    is_lazy: Bools
    active: Ints
    predecessor_start: Ints
    predecessors: Ints
    successor_start: Ints
    successors: Ints


def reduce_graph(problem: GraphProblem) -> ReducedGraph:
    """Find the ops that need a scheduling decision, and build the adjacency lists among them.

    The others are free source ops, which run first, and weights and inputs, which run just before
    their first consumer.
    """
    tables, count = problem.tables, len(problem.graph.ops)
    is_free = ~tables.cost.any(axis=1)
    needs = tables.output_size + tables.temporary + tables.persistent
    sent = sum_lists(tables.output_start, tables.sent_size)
    is_root = (tables.num_predecessors == 0) & is_free & (needs == 0)
    sources, targets = owners(tables.successor_start), tables.successors
    is_lazy = (
        ~is_root
        & (is_free | (sent > tables.output_size))
        & (np.diff(tables.input_start) == 0)
        & (np.diff(tables.successor_start) > 0)
    )
    is_lazy[targets[~is_root[sources]]] = is_lazy[sources[tables.carried < 0]] = False
    is_active = ~(is_root | is_lazy)

    edges = np.unique((sources * count + targets)[is_active[sources]])
    start, successors = np.searchsorted(edges // count, np.arange(count + 1)), edges % count
    order = np.array(problem.graph.topological_order)
    roots, active = np.flatnonzero(is_root), order[is_active[order]]
    predecessors = invert_lists(start, successors, count)
    return ReducedGraph(roots, is_lazy, active, *predecessors, start, successors)
