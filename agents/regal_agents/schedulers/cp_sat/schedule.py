"""The model's variables for the times at which ops run and tensors are sent."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from ortools.sat.python.cp_model import IntervalVar, IntVar, LinearExpr

from regal_agents.schedulers.cp_sat.hint import new_bool, new_int
from regal_agents.schedulers.cp_sat.placement import PlacementVariables
from regal_agents.schedulers.cp_sat.scaling import IntegerProblem
from regal_env.graph.builders import bounds


@dataclass(frozen=True)
class OptionalSend:
    """A possible send of a tensor between two devices, in either direction if those are alike."""

    start: IntVar
    end: LinearExpr
    present: IntVar
    routes: dict[tuple[int, int], IntVar]  # the literal for each (sender, receiver) direction
    hinted_start: int


class ScheduleVariables:
    """The start times and precedence constraints of ops, and of the sends that a placement needs.

    Sends that no op needs aren't modelled, since they can't reduce runtime or memory.

    Attributes:
        start: Each op's start time.
        end: Each op's end time.
        runs: For each op, its optional interval on each device that it may use.
        sends: For each tensor passed to `add_sends`, its possible sends. Overlapped sends over
            identical links need no variables, and aren't listed.
    """

    def __init__(self, scaled: IntegerProblem, placement: PlacementVariables, horizon: int) -> None:
        model, hint, tables = placement.model, placement.hint, scaled.tables
        self.model, self.tables, self.placement = model, tables, placement
        self.scaled, self.hint, self.horizon = scaled, hint, horizon
        # The solver could derive these time windows, but only with a propagation pass per edge.
        before, after = bounds.longest_paths(tables)
        self.start = [
            new_int(model, int(earliest), horizon - int(rest), hinted)
            for earliest, rest, hinted in zip(before, after, hint.start, strict=True)
        ]
        self.end: list[LinearExpr] = []
        self.runs: list[dict[int, IntervalVar]] = []
        self.sends: dict[int, list[OptionalSend]] = {}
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
        """Make a tensor's consumers on other devices wait for its transfer."""
        tables, on = self.tables, self.placement.on
        producer, length = int(tables.producer[tensor]), int(tables.send_time[tensor])
        if (pair_times := self.scaled.pair_times) is not None:
            is_pair = ~np.eye(len(self.scaled.limits), dtype=np.bool_)
            length = int(pair_times[tensor][is_pair].min(initial=length))
        readers: dict[int, list[int]] = defaultdict(list)
        for op in self.consumers(tensor):
            if tables.leader[op] == tables.leader[producer]:
                continue
            if length:
                arrived = self.model.add(self.start[op] >= self.end[producer] + length)
                arrived.only_enforce_if(self.placement.apart(producer, op))
            for device in on[op]:
                readers[device].append(op)
        if pair_times is not None or not tables.overlapped:
            pairs = {(a, b) for a in on[producer] for b in readers if a != b}
            if pair_times is None:
                pairs = {(min(pair), max(pair)) for pair in pairs}
            self.sends[tensor] = [self._add_send(tensor, pair, readers) for pair in sorted(pairs)]

    def add_device_constraints(self, finish: LinearExpr) -> None:
        """Require each device and link to take one step at a time, and all ops to end by `finish`.

        `add_no_overlap` doesn't let a zero-length interval fall inside another interval, which
        matches the cost model.
        """
        for resource, intervals in self._intervals.items():
            self.model.add_no_overlap(intervals)
            # This is implied by the other constraints, but it helps the solver to prune.
            self.model.add(LinearExpr.sum(self._work[resource]) <= finish)
        for op, end in enumerate(self.end):
            if self.tables.successor_start[op] == self.tables.successor_start[op + 1]:
                self.model.add(end <= finish)

    def _add_run(self, op: int) -> None:
        on, start = self.placement.on[op], self.start[op]
        costs = {device: int(self.tables.cost[op, device]) for device in on}
        self.runs.append({d: self._add_interval((d,), start, costs[d], on[d]) for d in on})
        least = min(costs.values())
        if least == max(costs.values()):
            self.end.append(start + least)
            return
        end = new_int(self.model, least, self.horizon, self.hint.end[op])
        self.model.add(end >= start + least)
        for device, cost in costs.items():
            self.model.add(end == start + cost).only_enforce_if(on[device])
        self.end.append(end)

    def _add_send(
        self, tensor: int, pair: tuple[int, int], readers: dict[int, list[int]]
    ) -> OptionalSend:
        model, hint, on = self.model, self.hint, self.placement.on
        producer, length = int(self.tables.producer[tensor]), self.scaled.send_length(tensor, *pair)
        ways = (pair, pair[::-1]) if self.scaled.pair_times is None else (pair,)
        directions = [(a, b) for a, b in ways if a in on[producer] and b in readers]
        source = hint.device[producer]
        taken = [(a, b) for a, b in directions if a == source and (tensor, b) in hint.sends]
        hinted_start = hint.sends[tensor, taken[0][1]] if taken else hint.end[producer]
        start = new_int(model, 0, self.horizon, hinted_start)
        model.add(start >= self.end[producer])
        routes = {direction: new_bool(model, direction in taken) for direction in directions}
        for (sender, receiver), route in routes.items():
            produced_here = on[producer][sender]
            model.add_implication(route, produced_here)
            model.add_bool_or(~route, *(on[op][receiver] for op in readers[receiver]))
            for op in readers[receiver]:
                model.add_bool_or(route, ~produced_here, ~on[op][receiver])
                arrived = model.add(self.start[op] >= start + length)
                arrived.only_enforce_if(produced_here, on[op][receiver])
        present = new_bool(model, bool(taken))
        model.add_exactly_one(~present, *routes.values())
        self._add_interval(self.scaled.resources(*pair), start, length, present)
        return OptionalSend(start, start + length, present, routes, hinted_start)

    def _add_interval(
        self, resources: tuple[int, ...], start: IntVar, length: int, present: IntVar
    ) -> IntervalVar:
        interval = self.model.new_optional_fixed_size_interval_var(start, length, present, "")
        for resource in resources:
            self._intervals[resource].append(interval)
            self._work[resource].append(length * present)
        return interval
