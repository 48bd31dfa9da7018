"""The ideals of the forward graph: the sets of nodes that include all of their predecessors.

The first stages of a pipeline always hold an ideal, so a stage is the difference of two ideals.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import Hypergraph
from regal_env.toolkit import Bools, Ints

# A long linearisation is cut at fewer positions, as the work grows with nodes times positions.
_MAX_NODES_TIMES_CUTS, _MIN_CUTS = 10_000_000, 200


class Lattice(NamedTuple):
    """Ideals in order of size, from the empty set to all nodes, with the edges that add one node.

    Attributes:
        edge_start: `[ideal + 1]` CSR offsets into the other arrays.
        added: `[edge]` The node that the edge adds.
        rank: `[edge]` That node's position in a topological order. An ideal's edges are listed by
            decreasing rank, and one path of increasing ranks leads to each of its supersets.
        larger: `[edge]` The resulting ideal.
        is_cut: `[ideal]` Whether a stage may end with the ideal.
    """

    edge_start: Ints
    added: Ints
    rank: Ints
    larger: Ints
    is_cut: Bools


def all_ideals(graph: Hypergraph, most: int, check_time: Callable[[], None]) -> Lattice | None:
    """Enumerate the ideals of topologically numbered nodes, unless there are more than `most`."""
    successors = _lists(graph.successor_start, graph.successors)
    predecessors = _lists(graph.predecessor_start, graph.predecessors)
    if len(successors) >= most:
        return None
    # An ideal is identified by the nodes that could be added next, which are its ready nodes.
    roots = tuple(node for node in reversed(range(len(successors))) if not predecessors[node])
    level, count, edge_start = {roots: (0, 0)}, 1, [0]
    added: list[int] = []
    larger: list[int] = []
    while level:
        check_time()
        following: dict[tuple[int, ...], tuple[int, int]] = {}
        for ready, (_, members) in level.items():
            if count > most or 2 ** len(ready) > most:
                return None
            for node in ready:
                grown, then = members | 1 << node, [each for each in ready if each != node]
                for successor in successors[node]:
                    if all(grown >> each & 1 for each in predecessors[successor]):
                        then.append(successor)
                key = tuple(sorted(then, reverse=True))
                if key not in following:
                    following[key], count = (count, grown), count + 1
                larger.append(following[key][0])
            added += ready
            edge_start.append(len(added))
        level = following
    starts, nodes, targets = (np.array(each, np.int64) for each in (edge_start, added, larger))
    return Lattice(starts, nodes, nodes, targets, np.ones(count, dtype=np.bool_))


def prefixes(order: Ints) -> Lattice:
    """Return the ideals that are prefixes of one topological order."""
    count = len(order)
    cuts = min(count, max(_MAX_NODES_TIMES_CUTS // count, _MIN_CUTS))
    is_cut = np.zeros(count + 1, dtype=np.bool_)
    is_cut[np.arange(cuts + 1) * count // cuts] = True
    positions = np.arange(count, dtype=np.int64)
    return Lattice(np.append(positions, (count, count)), order, positions, positions + 1, is_cut)


def depth_first_order(graph: Hypergraph, rng: np.random.Generator) -> Ints:
    """Draw a topological order in which each node closely follows the nodes that it needs."""
    predecessors = _lists(graph.predecessor_start, graph.predecessors)
    priority = rng.random(len(predecessors)).tolist()
    stack = rng.permutation(np.flatnonzero(np.diff(graph.successor_start) == 0)).tolist()
    order: dict[int, None] = {}
    while stack:
        if missing := [each for each in predecessors[stack[-1]] if each not in order]:
            stack += sorted(missing, key=priority.__getitem__)
        else:
            order[stack.pop()] = None
    return np.array(list(order), dtype=np.int64)


def _lists(start: Ints, entries: Ints) -> list[list[int]]:
    values = entries.tolist()
    return [values[first:end] for first, end in pairwise(start.tolist())]
