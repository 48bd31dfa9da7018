"""A graph as schedule builders see it: without the ops that aren't worth a decision."""

from typing import NamedTuple

import numpy as np

from regal_env import GraphProblem
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import invert_lists, owners, sum_lists


class Outline(NamedTuple):
    """Every op is a root, is lazy, or is active. Builders order and place the active ones.

    A root, such as `_SOURCE`, needs nothing, makes nothing and takes no time, so it goes first.
    A lazy op, a weight or an input, waits for roots at most. It runs just before its first
    consumer, on that one's device.
    """

    roots: Ints
    is_lazy: Bools  # [op]
    active: Ints  # ops, each after its predecessors
    before_start: Ints  # [op + 1]
    before: Ints  # an active op's active predecessors
    after_start: Ints  # [op + 1]
    after: Ints  # and its successors


def outline_of(problem: GraphProblem) -> Outline:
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
    after_start, after = np.searchsorted(edges // count, np.arange(count + 1)), edges % count
    order = np.array(problem.graph.topological_order)
    return Outline(
        np.flatnonzero(is_root),
        is_lazy,
        order[is_active[order]],
        *invert_lists(after_start, after, count),
        after_start,
        after,
    )
