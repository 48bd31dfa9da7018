"""HEFT: heterogeneous earliest finish time (Topcuoglu, Hariri and Wu, 2002)."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np

from regal_agents.schedulers.reduced_graph import reduce_graph
from regal_agents.schedulers.send_times import send_times
from regal_env import Agent, Evaluator, GraphProblem, Plan
from regal_env.graph.builders import mean_transfer_times
from regal_env.toolkit import Floats

Interval = tuple[float, float]


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Schedule with insertion-based HEFT, which ignores memory and assumes overlapped transfers.

    Ranks use a send's mean time over all pairs of devices, and placement uses the actual pair's.
    Unless transfers are overlapped, it evaluates its schedule twice: with each send directly after
    its producer, and with each directly before its first consumer. A weight or an input is placed
    on its first consumer's device.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: Unused, because the algorithm is deterministic.
    """
    assert isinstance(evaluator.problem, GraphProblem)
    evaluator.evaluate_keys(list(heft_keys(evaluator.problem)))


def heft_keys(problem: GraphProblem, allowed: Sequence[int] | None = None) -> Iterator[Floats]:
    """Run HEFT, and encode its schedule as random keys.

    Args:
        problem: The problem to schedule.
        allowed: The devices that unpinned ops may use. By default they may use all.

    Yields:
        The plan with early sends and then, if their order matters, the plan with late sends.
    """
    tables, (count, devices) = problem.tables, problem.tables.cost.shape
    schedule = _HeftSchedule(problem, allowed or range(devices))
    # Zero-cost ops can tie on time. The stable sort keeps them in the order of scheduling.
    order = sorted(schedule.interval, key=schedule.interval.__getitem__)
    priority = np.empty(count)
    priority[order] = 1 - np.arange(1, count + 1) / (count + 1)
    placement = np.array(schedule.device)
    device_keys = placement[:, None] == np.arange(devices)
    yield problem.key_layout.join(device_keys, priority, 1.0)
    if tables.queued or not tables.overlapped:
        late = np.zeros((len(tables.size), devices))
        needed_at = priority[tables.readers] + 0.5 / (count + 1)
        np.maximum.at(late, (tables.inputs, placement[tables.readers]), needed_at)
        yield problem.key_layout.join(device_keys, priority, late)


class _HeftSchedule:
    """A schedule that takes ops by upward rank, and inserts each where it finishes earliest."""

    def __init__(self, problem: GraphProblem, allowed: Sequence[int]) -> None:
        self._tables = tables = problem.tables
        count, devices = tables.cost.shape
        self.device = [-1] * count
        self.interval: dict[int, Interval] = {}
        self._cost = tables.cost.tolist()
        self._timelines = [_Timeline() for _ in range(devices)]
        self._group_device: dict[int, int] = {}
        self._send_times: dict[int, list[float]] = {}
        self._edges_into: list[list[tuple[int, int, float]]] = [[] for _ in range(count)]
        delays = np.append(mean_transfer_times(tables), 0.0)[tables.carried].tolist()
        carried = tables.carried.tolist()
        rank = tables.cost.mean(axis=1).tolist()
        for op in reversed(problem.graph.topological_order):
            edges = range(tables.successor_start[op], tables.successor_start[op + 1])
            rank[op] += max((delays[e] + rank[tables.successors[e]] for e in edges), default=0)
            for edge in edges:
                self._edges_into[tables.successors[edge]].append((op, carried[edge], delays[edge]))

        reduced = reduce_graph(problem)
        by_rank = sorted(reduced.active.tolist(), key=lambda op: -rank[op])
        for op in reduced.roots.tolist() + by_rank:
            best = min(self._choices(op, allowed), key=lambda d: self._interval_on(op, d)[1])
            self._place(op, best)

    def _choices(self, op: int, wanted: Sequence[int]) -> Sequence[int]:
        device = self._group_device.get(self._tables.leader[op], int(self._tables.pinned[op]))
        return wanted if device < 0 else range(device, device + 1)

    def _place(self, op: int, device: int) -> None:
        self._group_device[self._tables.leader[op]] = device
        for lazy, _, _ in self._edges_into[op]:
            if lazy not in self.interval:
                self._place(lazy, self._choices(lazy, range(device, device + 1))[0])
        self.interval[op] = self._interval_on(op, device)
        self._timelines[device].insert(self.interval[op])
        self.device[op] = device

    def _interval_on(self, op: int, device: int) -> Interval:
        arrivals = (
            self.interval[other][1] + self._delay(tensor, mean, self.device[other], device)
            for other, tensor, mean in self._edges_into[op]
            if other in self.interval
        )
        return self._timelines[device].find(max(arrivals, default=0.0), self._cost[op][device])

    def _delay(self, tensor: int, mean: float, source: int, target: int) -> float:
        """Return the time of an edge's send between two devices, ignoring contention."""
        tables = self._tables
        if source == target:
            return 0.0
        if tensor < 0 or not (tables.staged or len(tables.pair_costs)):
            return mean
        if tensor not in self._send_times:
            self._send_times[tensor] = send_times(tables, tensor, source).tolist()
        return self._send_times[tensor][target]


class _Timeline:
    """One device's busy intervals, and a separate list of its idle ones for faster searches."""

    def __init__(self) -> None:
        self._ops: list[Interval] = [(0.0, 0.0)]
        self._gaps: list[Interval] = [(0.0, math.inf)]

    def find(self, ready: float, cost: float) -> Interval:
        """Return the earliest idle interval of length `cost` that starts no sooner than `ready`."""
        if ready + cost == ready:  # A zero-cost op also fits between two adjacent ops.
            start = max(ready, self._ops[max(bisect_left(self._ops, (ready, ready)) - 1, 0)][1])
            return start, start
        index = bisect_right(self._gaps, ready, key=itemgetter(1))
        while (start := max(ready, self._gaps[index][0])) + cost > self._gaps[index][1]:
            index += 1
        return start, start + cost

    def insert(self, interval: Interval) -> None:
        insort(self._ops, interval)
        index = bisect_right(self._gaps, interval[0], key=itemgetter(1))
        opens, closes = self._gaps[index]
        if opens <= interval[0]:
            left = [gap for gap in ((opens, interval[0]), (interval[1], closes)) if gap[0] < gap[1]]
            self._gaps[index : index + 1] = left


heft = Agent(search, ["graph"], reads_costs=True)
