"""Placing and scheduling one graph, as a problem for agents."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regal_env.core.errors import InputError, unknown_name
from regal_env.core.files import PathLike
from regal_env.core.problem import Batch, Floats, Ints, Outcome, Parameter, Problem
from regal_env.graph import bounds
from regal_env.graph.graph import Graph
from regal_env.graph.graph_file import load_graph
from regal_env.graph.hardware import Hardware, parse_bytes
from regal_env.graph.keys import cost_keys, count_keys, decode_keys
from regal_env.graph.plan import Plan
from regal_env.graph.plan_steps import to_plan, to_steps
from regal_env.graph.planners import plan_for_memory, plan_for_runtime
from regal_env.graph.simulator import Steps, simulate
from regal_env.graph.tables import build_tables

OBJECTIVES = ("runtime", "peak_memory")


class _Greedy(NamedTuple):
    steps: Steps
    peak: int


class GraphProblem(Problem[Plan]):
    """Find the plan of least runtime or peak memory for a graph.

    Args:
        graph: a `Graph`, or a file of one.
        objective: `"runtime"` or `"peak_memory"`.
        memory_limit: per device. Bytes, text with a unit (`"16GiB"`), None, or `"auto"`: the
            smaller peak of the two greedy plans, which can therefore always be met.
        bandwidth: bytes per unit of the graph's time. By default a send's size takes no time.
        latency: the time that every send takes besides.

    Attributes:
        hardware: the devices, with the limit in bytes.
        tables: the arrays that the compiled rules read.
        runtime_bound, memory_bound: what no plan can beat.
    """

    family = "graph"

    def __init__(
        self,
        graph: Graph | PathLike,
        *,
        devices: int = 2,
        objective: str = "runtime",
        memory_limit: float | str | None = None,
        bandwidth: float | None = None,
        latency: float = 0.0,
        transfers: str = "blocking",
    ) -> None:
        if objective not in OBJECTIVES:
            raise unknown_name("objective", objective, OBJECTIVES)
        self.graph = graph if isinstance(graph, Graph) else load_graph(graph)
        self.objective = objective
        unlimited = Hardware(devices, None, bandwidth, latency, transfers)
        self.tables = build_tables(self.graph, unlimited)
        self.path_before, self.path_after = bounds.longest_paths(self.graph, self.tables)
        self.critical_path = float(self.path_after.max())
        self.runtime_bound = bounds.runtime_bound(self.tables, self.critical_path)
        self.memory_bound = bounds.memory_bound(self.tables)
        self._worst_runtime = bounds.worst_runtime(self.tables)
        self._greedy_plans: dict[str, _Greedy] = {}
        self.hardware = replace(unlimited, memory_limit=self._limit_in_bytes(memory_limit))

    def _limit_in_bytes(self, limit: float | str | None) -> int | None:
        word = str(limit).strip().lower()
        if word in ("none", "inf"):
            return None
        if word == "auto":
            return max(1, min(self._greedy(aim).peak for aim in OBJECTIVES))
        return parse_bytes(limit or 0)

    @property
    def memory_limit(self) -> int | None:
        """Bytes per device."""
        return self.hardware.memory_limit

    @property
    def lower_bound(self) -> float:
        """The objective's bound."""
        return self.runtime_bound if self.objective == "runtime" else self.memory_bound

    def greedy_plan(self, objective: str | None = None) -> Plan:
        """The frozen greedy planner's plan for an objective, by default the problem's."""
        if objective not in (None, *OBJECTIVES):
            raise unknown_name("objective", objective, OBJECTIVES)
        return self.evaluate_steps(self._greedy(objective or self.objective).steps).solution

    @cached_property
    def greedy_order(self) -> Ints:
        """Positions in `graph.ops`, in the order of the objective's greedy plan.

        If that plan is over the limit, in the order of the greedy plan with the smaller peak.
        """
        chosen = self._greedy(self.objective)
        if self.memory_limit is not None and chosen.peak > self.memory_limit:
            chosen = min(chosen, *map(self._greedy, OBJECTIVES), key=lambda plan: plan.peak)
        return chosen.steps.item[chosen.steps.item < len(self.graph.ops)]

    def _greedy(self, objective: str) -> _Greedy:
        if objective not in self._greedy_plans:
            if objective == "runtime":
                steps = plan_for_runtime(self.tables, self.path_after)
            else:
                steps = plan_for_memory(self.tables)
            self._greedy_plans[objective] = _Greedy(steps, simulate(self.tables, steps)[1])
        return self._greedy_plans[objective]

    @property
    def num_keys(self) -> int:
        return count_keys(self.tables)

    @cached_property
    def parameters(self) -> Sequence[Parameter]:
        """Each op's device, then the priorities in the order of the keys."""
        ops, devices = self.graph.ops, tuple(range(self.hardware.devices))
        return (
            *(Parameter(f"device {op.id}", devices, ordered=False) for op in ops),
            *(Parameter(f"priority {op.id}") for op in ops),
            *(Parameter(f"send {t} to {device}") for t in self.graph.tensors for device in devices),
        )

    def decode(self, keys: ArrayLike) -> Plan:
        (row,) = self.check_keys(np.asarray(keys)[None])
        return to_plan(self.graph, self.hardware, decode_keys(self.tables, row))

    def from_parameters(self, values: Mapping[str, Any]) -> Plan:
        for parameter in self.parameters:
            if parameter.name not in values:
                raise InputError(f"the parameter {parameter.name!r} has no value")
            if parameter.values and values[parameter.name] not in parameter.values:
                raise InputError(f"{parameter.name!r} must be one of {parameter.values}")
        row = np.array([values[parameter.name] for parameter in self.parameters])
        placement, priorities = np.split(row, [len(self.graph.ops)])
        device_keys = placement[:, None] == np.arange(self.hardware.devices)
        return self.decode(np.concatenate((device_keys.ravel(), priorities)))

    def is_valid(self, solution: Plan) -> bool:
        try:
            to_steps(self.graph, self.hardware, solution)
        except InputError:
            return False
        return True

    def evaluate(self, solution: Plan) -> Outcome[Plan]:
        """Cost a plan. The outcome's own plan has its start times filled in."""
        return self.evaluate_steps(to_steps(self.graph, self.hardware, solution))

    def evaluate_steps(self, steps: Steps) -> Outcome[Plan]:
        """Cost steps that are known to be a valid plan."""
        runtime, peak, simulation = simulate(self.tables, steps)
        batch = self._to_batch(np.array([runtime]), np.array([peak]))
        return Outcome(
            solution=to_plan(self.graph, self.hardware, steps, simulation.start),
            score=float(batch.scores[0]),
            cost=runtime if self.objective == "runtime" else peak,
            feasible=bool(batch.feasible[0]),
            details={
                "runtime": runtime,
                "peak_memory": peak,
                "memory_limit": self.memory_limit,
                "lower_bound": self.lower_bound,
            },
        )

    def evaluate_keys(self, keys: ArrayLike) -> Batch:
        time = self.objective == "runtime"
        memory = not time or self.memory_limit is not None
        rows = self.check_keys(keys)
        return self._to_batch(*cost_keys(self.tables, rows, time=time, memory=memory))

    def _to_batch(self, runtimes: Floats, peaks: Ints) -> Batch:
        limit = self.memory_limit or math.inf
        feasible = peaks <= limit
        costs = runtimes if self.objective == "runtime" else peaks.astype(np.float64)
        scores = self._over_bound(costs)
        if self.objective == "runtime":
            scores = np.where(
                feasible, scores, self._over_bound(self._worst_runtime) * peaks / limit
            )
        return Batch(scores, costs, feasible)

    def _over_bound(self, cost: Any) -> Any:
        """A cost as a multiple of the bound. Where the bound is zero, 1 + cost keeps 1 the best."""
        return cost / self.lower_bound if self.lower_bound else 1.0 + cost

    def explain_infeasible(self, best: Outcome[Plan]) -> str:
        hopeless = self.memory_bound > (self.memory_limit or math.inf)
        return (
            f"no feasible plan was found: the smallest peak memory reached is "
            f"{best.details['peak_memory']} bytes, over the limit of {self.memory_limit}"
            + (f". No plan can fit in less than {self.memory_bound}" if hopeless else "")
        )
