"""Heads, which are lower bounds on each op's start time, and the energetic bound that uses them.

A tail, the least time from an op's end to the end of the plan, is a head of the mirrored graph.
"""

import heapq
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import group_by
from regal_env._jit.decorators import compiled
from regal_env.graph.bounds.loads import Work, measure_work
from regal_env.graph.bounds.task_graph import NO_TENSOR, TaskGraph

_MAX_SWEPT_EDGES = 20_000_000
_NUM_TAIL_THRESHOLDS = 48


class _Events(NamedTuple):
    """The earliest start and end of the work of each node so far, in order of time."""

    time: Floats
    item: Ints  # twice the node, plus 1 for its end
    edge_start: Ints  # [node + 1] CSR offsets into `sources`
    sources: Ints
    is_ancestor: Bools


def compute_heads(graph: TaskGraph, least_send: Floats) -> Floats:
    """Return `[node]` a time before which no schedule starts the node.

    A head is the largest of the node's longest path, `_join_bound` and `_ancestor_energy_bound`.
    The last takes linear time, so in a large graph only evenly spaced nodes get it.
    """
    count, work = len(graph.cost), measure_work(graph.cost)
    shortest, amounts = graph.cost.min(axis=1).tolist(), work.amounts.tolist()
    edge_start, by_target = group_by(graph.target, count)
    events = _Events(
        np.empty(2 * count),
        np.empty(2 * count, dtype=np.int64),
        edge_start,
        graph.source[by_target],
        np.zeros(count, dtype=np.bool_),
    )
    delays = _delays_by_predecessor(graph, least_send)
    successors: list[list[int]] = [[] for _ in range(count)]
    for node, own in enumerate(delays):
        for predecessor in own:
            successors[predecessor].append(node)
    stride = 1 + count * len(graph.source) // _MAX_SWEPT_EDGES
    heads, waiting, queue = [0.0] * count, list(map(len, delays)), [(0.0, 0)]
    for position in range(2 * count):
        time, item = heapq.heappop(queue)
        events.time[position], events.item[position] = time, item
        if item % 2 == 0:
            heapq.heappush(queue, (time + amounts[item // 2], item + 1))
            continue
        for node in successors[item // 2]:
            waiting[node] -= 1
            if waiting[node]:
                continue
            inputs = [(heads[at], shortest[at], *delay) for at, delay in delays[node].items()]
            head = max(time, _join_bound(inputs))
            if len(inputs) > 1 and (count - 1 - node) % stride == 0:
                head = max(head, _ancestor_energy_bound(events, position + 1, node, work.rate))
            heads[node] = head
            heapq.heappush(queue, (head, 2 * node))
    return np.array(heads)


def _delays_by_predecessor(
    graph: TaskGraph, least_send: Floats
) -> list[dict[int, tuple[float, float]]]:
    """Map each node's predecessors to the lag after them, and to the time of a send from them."""
    sends = np.append(least_send, 0.0)[graph.tensor] * (graph.tensor != NO_TENSOR)
    delays: list[dict[int, tuple[float, float]]] = [{} for _ in graph.cost]
    columns = (each.tolist() for each in (graph.source, graph.target, graph.lag, sends))
    for source, target, lag, send in zip(*columns, strict=True):
        other_lag, other_send = delays[target].get(source, (0.0, 0.0))
        delays[target][source] = max(lag, other_lag), max(send, other_send)
    return delays


def _join_bound(inputs: list[tuple[float, float, float, float]]) -> float:
    """Bound a node's start, given the head, cost, lag and send time of each of its predecessors.

    Sort the predecessors by the time at which they could arrive from another device, latest first.
    For some `k`, the first `k` run on the node's device, one at a time, and the next one doesn't.
    """
    path = max(head + cost + lag for head, cost, lag, _ in inputs)
    arrivals = sorted(((head + cost + send, head, cost) for head, cost, _, send in inputs))
    best, serial, earliest, total = np.inf, 0.0, np.inf, 0.0
    for arrival, head, cost in reversed(arrivals):
        best = min(best, max(serial, arrival))
        earliest, total = min(earliest, head), total + cost
        serial = max(max(serial, head + cost), earliest + total)
    return max(path, min(best, serial))


@compiled
def _ancestor_energy_bound(events: _Events, count: int, node: int, rate: float) -> float:
    """Return the most that a time, plus the ancestors' work that must follow it over the rate, is.

    An op does at most `t - head` of its work before a time `t`. The events are swept backwards,
    which also meets each node after its successors, so the ancestors are marked on the way.
    """
    is_ancestor = events.is_ancestor
    for edge in range(events.edge_start[node], events.edge_start[node + 1]):
        is_ancestor[events.sources[edge]] = True
    bound, remaining, running, previous = 0.0, 0.0, 0, 0.0
    for position in range(count - 1, -1, -1):
        other, time = events.item[position] >> 1, events.time[position]
        if is_ancestor[other]:
            remaining += running * (previous - time)
            previous = time
            if events.item[position] & 1:
                running += 1
            else:
                running -= 1
                bound = max(bound, time + remaining / rate)
                is_ancestor[other] = False
                for edge in range(events.edge_start[other], events.edge_start[other + 1]):
                    is_ancestor[events.sources[edge]] = True
    return bound


def energetic_bound(heads: Floats, tails: Floats, work: Work) -> float:
    """Bound the runtime by the work that must be done after a time `r`, and `q` before the end.

    An op does at most `r - head` of its work before that window and at most `q - tail` after it. If
    any work remains, the runtime is at least `r + q` plus that work over the rate.
    """
    bound, ranks = 0.0, np.linspace(0, len(tails) - 1, _NUM_TAIL_THRESHOLDS).astype(np.int64)
    for q in np.unique(np.sort(tails)[ranks]).tolist():
        amounts = work.amounts - np.maximum(q - tails, 0)
        starts, amounts = heads[amounts > 0], amounts[amounts > 0]
        times = np.concatenate((starts + amounts, starts))
        order = (-times).argsort(kind="stable")
        running = np.where(order < len(starts), 1, -1).cumsum()
        remaining = (running[:-1] * -np.diff(times[order])).cumsum()
        bounds = times[order[1:]] + q + remaining / work.rate
        bound = max(bound, float(bounds.max(where=remaining > 0, initial=0.0)))
    return bound
