"""HEFT: heterogeneous earliest finish time (Topcuoglu, Hariri and Wu, 2002)."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from regal_agents.schedulers.reduced_graph import outline_of
from regal_env import Agent, Evaluator, GraphProblem, Plan
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import owners

Span = tuple[float, float]


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """HEFT, with insertion. It ignores memory, and plans as if transfers were overlapped.

    Under blocking transfers it tries its schedule twice: with each send as its producer ends, and
    with each as its first consumer starts. A weight goes where its first consumer does.
    """
    assert isinstance(evaluator.problem, GraphProblem)
    evaluator.evaluate_keys(list(heft_keys(evaluator.problem)))


def heft_keys(problem: GraphProblem) -> Iterator[Floats]:
    """The keys of HEFT's plan, or of its two."""
    tables, schedule = problem.tables, _Schedule(problem)
    count, devices = tables.cost.shape
    # Ops of no cost share their times with others, and then go in the order of scheduling.
    order = sorted(schedule.span, key=schedule.span.__getitem__)
    priority = np.empty(count)
    priority[order] = 1 - np.arange(1, count + 1) / (count + 1)
    placement = np.array(schedule.device)
    device_keys = (placement[:, None] == np.arange(devices)).ravel()
    yield np.concatenate((device_keys, priority, np.ones(len(tables.size) * devices)))
    if not tables.overlapped:
        late = np.zeros((len(tables.size), devices))
        consumers = owners(tables.input_start)
        needed_at = priority[consumers] + 0.5 / (count + 1)
        np.maximum.at(late, (tables.inputs, placement[consumers]), needed_at)
        yield np.concatenate((device_keys, priority, late.ravel()))


class _Schedule:
    """Takes the ops by upward rank, and puts each in the gap where it ends soonest."""

    def __init__(self, problem: GraphProblem) -> None:
        self._tables = tables = problem.tables
        count, devices = tables.cost.shape
        self.device = [-1] * count
        self.span: dict[int, Span] = {}
        self._cost = tables.cost.tolist()
        self._timelines = [_Timeline() for _ in range(devices)]
        self._group_device: dict[int, int] = {}
        self._edges_into: list[list[tuple[int, float]]] = [[] for _ in range(count)]
        delays = np.append(tables.send_time, 0.0)[tables.carried].tolist()
        rank = tables.cost.mean(axis=1).tolist()
        for op in reversed(problem.graph.topological_order):
            edges = range(tables.successor_start[op], tables.successor_start[op + 1])
            rank[op] += max((delays[e] + rank[tables.successors[e]] for e in edges), default=0)
            for edge in edges:
                self._edges_into[tables.successors[edge]].append((op, delays[edge]))

        outline = outline_of(problem)
        by_rank = sorted(outline.active.tolist(), key=lambda op: -rank[op])
        for op in outline.roots.tolist() + by_rank:
            best = min(self._choices(op, range(devices)), key=lambda d: self._span_on(op, d)[1])
            self._place(op, best)

    def _choices(self, op: int, wanted: range) -> range:
        device = self._group_device.get(self._tables.leader[op], int(self._tables.pinned[op]))
        return wanted if device < 0 else range(device, device + 1)

    def _place(self, op: int, device: int) -> None:
        self._group_device[self._tables.leader[op]] = device
        for lazy, _ in self._edges_into[op]:
            if lazy not in self.span:
                self._place(lazy, self._choices(lazy, range(device, device + 1))[0])
        self.span[op] = self._span_on(op, device)
        self._timelines[device].take(self.span[op])
        self.device[op] = device

    def _span_on(self, op: int, device: int) -> Span:
        arrivals = (
            self.span[other][1] + delay * (self.device[other] != device)
            for other, delay in self._edges_into[op]
            if other in self.span
        )
        return self._timelines[device].find(max(arrivals, default=0.0), self._cost[op][device])


class _Timeline:
    """One device's ops. The gaps are listed apart, so that a search skips ops that touch."""

    def __init__(self) -> None:
        self._ops: list[Span] = [(0.0, 0.0)]
        self._gaps: list[Span] = [(0.0, math.inf)]

    def find(self, ready: float, cost: float) -> Span:
        """The first free span of this length from `ready` on."""
        if ready + cost == ready:  # It fits between any two ops.
            start = max(ready, self._ops[max(bisect_left(self._ops, (ready, ready)) - 1, 0)][1])
            return start, start
        index = bisect_right(self._gaps, ready, key=itemgetter(1))
        while (start := max(ready, self._gaps[index][0])) + cost > self._gaps[index][1]:
            index += 1
        return start, start + cost

    def take(self, span: Span) -> None:
        insort(self._ops, span)
        index = bisect_right(self._gaps, span[0], key=itemgetter(1))
        opens, closes = self._gaps[index]
        if opens <= span[0]:
            left = [gap for gap in ((opens, span[0]), (span[1], closes)) if gap[0] < gap[1]]
            self._gaps[index : index + 1] = left


heft = Agent(search, ["graph"], reads_costs=True)
