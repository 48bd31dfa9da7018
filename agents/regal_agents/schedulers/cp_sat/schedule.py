"""The model's variables for when ops run and tensors are sent."""

from collections import defaultdict
from dataclasses import dataclass

from ortools.sat.python.cp_model import CpModel, IntervalVar, IntVar, LinearExpr

from regal_agents.schedulers.cp_sat.hint import Hint, new_bool, new_int
from regal_agents.schedulers.cp_sat.placement import Placement
from regal_agents.schedulers.cp_sat.scaling import Scaled
from regal_env.graph.builders import bounds


@dataclass(frozen=True)
class Crossing:
    """A blocking send of one tensor between two devices. Either way round, it holds both."""

    start: IntVar
    end: LinearExpr
    happens: IntVar
    routes: dict[tuple[int, int], IntVar]  # (sender, receiver): whether it goes that way
    hinted_start: int


class Schedule:
    """Ops in the order of their edges, and the sends that a placement needs.

    A send that no op needs makes no plan faster or smaller, so there are none.

    Attributes:
        start, end: of each op.
        runs: for each op, its interval on each device that it may run on.
        crossings: for each tensor whose sends were added, those that may block devices.
    """

    def __init__(
        self, model: CpModel, scaled: Scaled, placement: Placement, hint: Hint, horizon: int
    ) -> None:
        tables = scaled.tables
        self.model, self.tables, self.placement = model, tables, placement
        self.hint, self.horizon = hint, horizon
        # The solver would find these windows itself, but by a pass over the model for each edge.
        before, after = bounds.longest_paths(tables)
        self.start = [
            new_int(model, int(earliest), horizon - int(rest), hinted)
            for earliest, rest, hinted in zip(before, after, hint.start, strict=True)
        ]
        self.end: list[LinearExpr] = []
        self.runs: list[dict[int, IntervalVar]] = []
        self.crossings: dict[int, list[Crossing]] = {}
        self._intervals: dict[int, list[IntervalVar]] = defaultdict(list)
        self._work: dict[int, list[LinearExpr]] = defaultdict(list)
        for op in range(len(tables.cost)):
            self._add_run(op)
        for op, end in enumerate(self.end):
            later = tables.successors[tables.successor_start[op] : tables.successor_start[op + 1]]
            for successor in dict.fromkeys(later.tolist()):
                model.add(self.start[successor] >= end)

    def consumers(self, tensor: int) -> list[int]:
        first, last = self.tables.consumer_start[tensor : tensor + 2]
        ops: list[int] = self.tables.consumers[first:last].tolist()
        return ops

    def add_sends(self, tensor: int) -> None:
        tables, on = self.tables, self.placement.on
        producer, length = int(tables.producer[tensor]), int(tables.send_time[tensor])
        readers: dict[int, list[int]] = defaultdict(list)
        for op in self.consumers(tensor):
            if tables.leader[op] == tables.leader[producer]:
                continue
            if length:
                arrived = self.model.add(self.start[op] >= self.end[producer] + length)
                arrived.only_enforce_if(self.placement.apart(producer, op))
            for device in on[op]:
                readers[device].append(op)
        if not tables.overlapped:
            pairs = {(min(a, b), max(a, b)) for a in on[producer] for b in readers if a != b}
            self.crossings[tensor] = [self._cross(tensor, pair, readers) for pair in sorted(pairs)]

    def take_turns(self, finish: LinearExpr) -> None:
        """Have each device do one step at a time, and be done by `finish`.

        `add_no_overlap` keeps an interval of no length out of the others too, as the rules do.
        """
        for device, intervals in self._intervals.items():
            self.model.add_no_overlap(intervals)
            self.model.add(LinearExpr.sum(self._work[device]) <= finish)  # Implied, but it prunes.
        for op, end in enumerate(self.end):
            if self.tables.successor_start[op] == self.tables.successor_start[op + 1]:
                self.model.add(end <= finish)

    def _add_run(self, op: int) -> None:
        on, start = self.placement.on[op], self.start[op]
        costs = {device: int(self.tables.cost[op, device]) for device in on}
        self.runs.append(
            {device: self._occupy((device,), start, costs[device], on[device]) for device in on}
        )
        least, most = min(costs.values()), max(costs.values())
        if least == most:
            self.end.append(start + least)
            return
        end = new_int(self.model, least, self.horizon, self.hint.end[op])
        self.model.add(end >= start + least)
        for device, cost in costs.items():
            self.model.add(end == start + cost).only_enforce_if(on[device])
        self.end.append(end)

    def _cross(self, tensor: int, pair: tuple[int, int], readers: dict[int, list[int]]) -> Crossing:
        model, hint, on = self.model, self.hint, self.placement.on
        producer, length = int(self.tables.producer[tensor]), int(self.tables.send_time[tensor])
        ways = [(a, b) for a, b in (pair, pair[::-1]) if a in on[producer] and b in readers]
        taken = [
            (a, b) for a, b in ways if hint.device[producer] == a and (tensor, b) in hint.sends
        ]
        hinted_start = hint.sends[tensor, taken[0][1]] if taken else hint.end[producer]
        start = new_int(model, 0, self.horizon, hinted_start)
        model.add(start >= self.end[producer])
        routes = {way: new_bool(model, way in taken) for way in ways}
        for (sender, receiver), route in routes.items():
            made_here = on[producer][sender]
            model.add_implication(route, made_here)
            model.add_bool_or(~route, *(on[op][receiver] for op in readers[receiver]))
            for op in readers[receiver]:
                model.add_bool_or(route, ~made_here, ~on[op][receiver])
                arrived = model.add(self.start[op] >= start + length)
                arrived.only_enforce_if(made_here, on[op][receiver])
        happens = new_bool(model, bool(taken))
        model.add_exactly_one(~happens, *routes.values())
        self._occupy(pair, start, length, happens)
        return Crossing(start, start + length, happens, routes, hinted_start)

    def _occupy(
        self, devices: tuple[int, ...], start: IntVar, length: int, happens: IntVar
    ) -> IntervalVar:
        interval = self.model.new_optional_fixed_size_interval_var(start, length, happens, "")
        for device in devices:
            self._intervals[device].append(interval)
            self._work[device].append(length * happens)
        return interval
