"""Lower bounds on the time between ops of the critical path, with transfers.

The ops that descend from an op `s` and lead to an op `t` all run between the end of `s` and the
start of `t`, as do the sends among them. Such a segment is bounded on its own, and the result
becomes the lag of an edge from `s` to `t`. Equal segments, as in repeated layers, are bounded once.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env.graph.bounds.branch_and_bound import bound_segment
from regal_env.graph.bounds.relaxation import Segment
from regal_env.graph.bounds.task_graph import NO_TENSOR, TaskGraph, send_times
from regal_env.graph.sim.tables import Tables

# Segments aren't bounded beyond these sizes.
_MAX_DEVICES = 16
_MAX_NODES = 20_000

_SEGMENT_SIZES = (12, 32, 80, 200)
# Effort counts iterations of inner loops, which take a nanosecond or two each.
_EFFORT_PER_NODE = 700_000
_EFFORT_PER_NODE_WITH_FREE_SENDS = 30_000
_MAX_EFFORT = 350_000_000


class _CriticalPath(NamedTuple):
    """A critical path, and the place of every node along it."""

    nodes: Ints
    after: Ints  # [node] the last position on the path of a proper ancestor
    before: Ints  # [node] the first position on the path of the node itself or a descendant


def with_segment_lags(graph: TaskGraph, tables: Tables) -> TaskGraph:
    """Return the graph with an edge across each segment, whose lag bounds the segment's runtime."""
    if not 1 < graph.cost.shape[1] <= _MAX_DEVICES or len(graph.cost) > _MAX_NODES:
        return graph
    path, resources = _find_critical_path(graph), _send_resources(tables)
    spans = {span for size in _SEGMENT_SIZES for span in _partition(graph, path, size)}
    spans.add((0, len(path.nodes) - 1))
    distinct: dict[tuple[bytes, ...], tuple[Segment, list[tuple[int, int]]]] = {}
    for span in sorted(spans):
        segment = _extract(graph, tables, path, span, resources)
        key = tuple(array.tobytes() for array in segment)
        distinct.setdefault(key, (segment, []))[1].append(span)
    # Small segments come first, so that the larger ones get the effort that those don't need.
    groups = sorted(distinct.values(), key=lambda group: len(group[0].cost))
    shares = np.array([_importance(segment) * len(own) for segment, own in groups])
    has_delays = any(segment.delay.any() for segment, _ in groups)
    per_node = _EFFORT_PER_NODE if has_delays else _EFFORT_PER_NODE_WITH_FREE_SENDS
    effort = min(per_node * len(graph.cost), _MAX_EFFORT)
    found, lags = [], []
    for index, (segment, own) in enumerate(groups):
        share = int(max(effort, 0) * shares[index] / (shares[index:].sum() or 1))
        lag, spent = bound_segment(segment, _find_twins(segment), share)
        effort -= spent
        found += own
        lags += [lag] * len(own)
    source, target = path.nodes[np.array(found, dtype=np.int64).reshape(-1, 2).T]
    return graph.with_edges(source, target, np.array(lags))


def _importance(segment: Segment) -> float:
    """Return a segment's total cost, discounted if it is too large for branching to gain much."""
    discount = min(1.0, _SEGMENT_SIZES[1] / len(segment.cost))
    return float(segment.cost.min(axis=1).sum()) * discount


def _find_critical_path(graph: TaskGraph) -> _CriticalPath:
    count, shortest = len(graph.cost), graph.cost.min(axis=1).tolist()
    edges = np.stack((graph.source, graph.target), axis=1)[graph.target.argsort(kind="stable")]
    pairs, start, parent = edges.tolist(), [0.0] * count, [0] * count
    for source, target in pairs:
        if (end := start[source] + shortest[source]) >= start[target]:
            start[target], parent[target] = end, source
    path = [count - 1]
    while path[-1]:
        path.append(parent[path[-1]])
    position = {node: index for index, node in enumerate(reversed(path))}
    after, before = [-1] * count, [position.get(node, count) for node in range(count)]
    for source, target in pairs:
        after[target] = max(after[target], position.get(source, after[source]))
    for source, target in reversed(pairs):
        before[source] = min(before[source], before[target])
    return _CriticalPath(np.array(path[::-1]), np.array(after), np.array(before))


def _partition(graph: TaskGraph, path: _CriticalPath, size: int) -> Iterator[tuple[int, int]]:
    """Cut the path into spans whose segments have at most `size` nodes, and yield those that fork.

    Each node off the path and each edge that skips part of it needs a span to be in one piece.
    These requests are granted from the shortest up, as long as the segment stays small enough.
    """
    is_off_path = np.ones(len(graph.cost), dtype=np.bool_)
    is_off_path[path.nodes] = False
    skips = ~is_off_path[graph.source] & ~is_off_path[graph.target]
    firsts = np.concatenate((path.after[is_off_path], path.before[graph.source[skips]]))
    lasts = np.concatenate((path.before[is_off_path], path.before[graph.target[skips]]))
    is_wanted = (lasts - firsts > 1) & (lasts - firsts <= size)
    is_wanted[: is_off_path.sum()] |= (lasts - firsts == 1)[: is_off_path.sum()]
    requests = set(
        zip((lasts - firsts)[is_wanted].tolist(), firsts[is_wanted].tolist(), strict=True)
    )
    by_end = path.before.argsort()
    ends, afters = path.before[by_end].tolist(), path.after[by_end]
    cuts, granted = list(range(len(path.nodes))), set()
    for length, first in sorted(requests):
        left, right = bisect_right(cuts, first) - 1, bisect_left(cuts, first + length)
        inside = afters[bisect_right(ends, cuts[left]) : bisect_right(ends, cuts[right])]
        if np.count_nonzero(inside >= cuts[left]) <= size:
            granted.add((cuts[left], cuts[right]))
            del cuts[left + 1 : right]
    return (span for span in pairwise(cuts) if span in granted)


def _extract(
    graph: TaskGraph, tables: Tables, path: _CriticalPath, span: tuple[int, int], resources: Ints
) -> Segment:
    """Build the segment between two positions of the path, in which the two ends cost nothing."""
    is_member = (path.after >= span[0]) & (path.before <= span[1])
    is_member[path.nodes[span[0]]] = True
    node, cost = is_member.cumsum() - 1, graph.cost[is_member]
    cost[[0, -1]] = np.where(np.isfinite(cost[[0, -1]]), 0.0, np.inf)
    edges = np.flatnonzero(is_member[graph.source] & is_member[graph.target])
    edges = edges[graph.target[edges].argsort(kind="stable")]
    tensors, tensor = np.unique(np.append(graph.tensor[edges], NO_TENSOR), return_inverse=True)
    write, duration = (np.insert(each, 0, 0.0, axis=0) for each in send_times(tables, tensors[1:]))
    delay = (write[..., None] + duration) * ~np.eye(cost.shape[1], dtype=np.bool_)
    source, target = node[graph.source[edges]], node[graph.target[edges]]
    return Segment(cost, source, target, tensor[:-1], write, duration, delay, resources)


def _send_resources(tables: Tables) -> Ints:
    """Return `Segment.resources`. Of a queued send's route, only the first link is counted."""
    devices = tables.cost.shape[1]
    resources = np.full((devices, devices, 2), -1, dtype=np.int64)
    source, target = np.nonzero(~np.eye(devices, dtype=np.bool_))
    if tables.queued:
        links = np.unique(tables.routes[source, target, 0], return_inverse=True)[1]
        resources[source, target, 0] = devices + links
    elif not tables.overlapped:
        resources[source, target, 0] = target
        resources[source, target, 1] = -1 if tables.staged else source
    return resources


def _find_twins(segment: Segment) -> Ints:
    """Return `[device]` the nearest earlier device that can be swapped with it, or -1."""
    devices = segment.cost.shape[1]
    twin = np.full(devices, -1, dtype=np.int64)
    for device in range(devices):
        earlier = (other for other in reversed(range(device)) if _can_swap(segment, other, device))
        twin[device] = next(earlier, -1)
    return twin


def _can_swap(segment: Segment, one: int, other: int) -> bool:
    """Return whether swapping two devices leaves all times, and the sharing of links, unchanged."""
    if not np.array_equal(segment.cost[:, one], segment.cost[:, other]):
        return False
    swap = np.arange(segment.cost.shape[1])
    swap[[one, other]] = other, one
    before, after = segment.resources.ravel(), segment.resources[swap][:, swap].ravel()
    return (
        np.array_equal(segment.write, segment.write[:, swap])
        and np.array_equal(segment.duration, segment.duration[:, swap][:, :, swap])
        and len(set(zip(before.tolist(), after.tolist(), strict=True))) == len(set(before.tolist()))
    )
