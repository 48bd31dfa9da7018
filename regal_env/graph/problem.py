"""Placing and scheduling one graph, as a problem for agents."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regal_env._io.files import PathLike
from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.threads import run_in_parts
from regal_env.core.errors import InputError, unknown_name, whole_number
from regal_env.core.problem import Batch, Outcome, Parameter, Problem
from regal_env.graph.builders.greedy import plan_for_memory, plan_for_runtime
from regal_env.graph.constraints import Groups, Pins
from regal_env.graph.decoding.adjacency import Wiring, wire
from regal_env.graph.decoding.keys import (
    KeyCoster,
    count_keys,
    decode_keys,
    encode_steps,
    new_decoder,
)
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware, Limits, Speeds
from regal_env.graph.io.graph_file import load_graph
from regal_env.graph.objective import OBJECTIVES, Scoring
from regal_env.graph.plan import Plan
from regal_env.graph.sim import bounds
from regal_env.graph.sim.plan_steps import to_plan, to_steps
from regal_env.graph.sim.profile import Peak, Profile
from regal_env.graph.sim.simulator import Steps, simulate
from regal_env.graph.sim.tables import build_tables, protect_indices, same_structure
from regal_env.graph.suites import SUITES
from regal_env.graph.viz.chrome_trace import save_trace


def _same_shape(one: Floats, other: Floats) -> bool:
    return np.shape(one) == np.shape(other)


# Compiled code relies on the sizes of these attributes, so a new value must match the old one.
_MAY_REPLACE: dict[str, Callable[[Any, Any], bool]] = {
    "hardware": lambda one, other: one.devices == other.devices,
    "tables": same_structure,
    "path_before": _same_shape,
    "path_after": _same_shape,
}


class _Greedy(NamedTuple):
    steps: Steps
    peaks: Ints


class GraphProblem(Problem[Plan]):
    """Find the plan of least runtime or peak memory for a graph.

    Args:
        graph: a `Graph`, or a file of one.
        devices: by default as many as there are speeds, limits or costs of an op, or else 2.
        objective: `"runtime"` or `"peak_memory"`.
        memory_limit: per device. Bytes, text with a unit (`"16GiB"`), None, a list of those with
            one for each device, or `"auto"`: the smaller peak of the two greedy plans, which can
            therefore always be met.
        bandwidth: bytes per unit of the graph's time, or text such as `"16GB/s"`. By default a
            send's size takes no time.
        latency: the time that every send takes besides, or text such as `"5us"`.
        transfers: `"blocking"` or `"overlapped"`.
        speeds: what each device divides an op's cost by.
        pins: the devices that ops must run on. An op is an id, a name or a pattern for names.
        groups: lists of ops that must run on one device. A pattern alone is a group too.
        threads: how many cost a batch of keys. Results are the same for any number.

    Attributes:
        hardware: the devices, with the limit in bytes.
        tables: the arrays that the compiled rules read. Those that hold indices are read-only.
        runtime_bound, memory_bound: what no plan can beat.
    """

    family = "graph"

    def __init__(
        self,
        graph: Graph | PathLike,
        *,
        devices: int | None = None,
        objective: str = "runtime",
        memory_limit: Limits = None,
        bandwidth: float | str | None = None,
        latency: float | str = 0.0,
        transfers: str = "blocking",
        speeds: Speeds = None,
        pins: Pins = None,
        groups: Groups = None,
        threads: int = 1,
    ) -> None:
        if objective not in OBJECTIVES:
            raise unknown_name("objective", objective, OBJECTIVES)
        self.graph = graph if isinstance(graph, Graph) else _load(graph)
        self.objective = objective
        self.threads = whole_number("threads", threads)
        if devices is None and (listed := max(self.graph.arrays.cost_counts)) > 1:
            devices = listed
        is_auto = isinstance(memory_limit, str) and memory_limit.strip().lower() == "auto"
        limit = None if is_auto else memory_limit
        self.hardware = Hardware(devices, limit, bandwidth, latency, transfers, speeds)
        self.tables = build_tables(self.graph, self.hardware, pins, groups)
        self.path_before, self.path_after = bounds.longest_paths(self.tables)
        self.critical_path = float(self.path_after.max())
        self.runtime_bound = bounds.runtime_bound(
            self.tables, self.critical_path, self.hardware.speeds
        )
        if objective == "runtime" and not math.isfinite(self.runtime_bound):
            raise InputError("the costs over the devices' speeds add up to more than a float holds")
        self.memory_bound = bounds.memory_bound(self.tables)
        self._idle_costers: list[KeyCoster] = []
        self._greedy_plans: dict[str, _Greedy] = {}
        if is_auto:
            least = min(int(self._greedy(aim).peaks.max()) for aim in OBJECTIVES)
            self.hardware = replace(self.hardware, memory_limit=max(1, least))
        self._scoring = Scoring(self.tables, self.hardware, objective, self.lower_bound)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MAY_REPLACE and hasattr(self, name):
            if not _MAY_REPLACE[name](getattr(self, name), value):
                raise InputError(
                    f"the new {name} doesn't match this problem's graph and devices; "
                    "make a new GraphProblem instead"
                )
            if name == "tables":
                protect_indices(value)
        object.__setattr__(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copying an array can change whether it is writable, so working arrays are made anew."""
        vars(self).update(state, _idle_costers=[])
        protect_indices(self.tables)

    @property
    def memory_limit(self) -> int | tuple[int | None, ...] | None:
        """Bytes per device: a tuple only where the devices differ."""
        return self.hardware.memory_limit

    @property
    def limits(self) -> Floats:
        """Each device's limit, infinite for none."""
        return self._scoring.limits

    @property
    def lower_bound(self) -> float:
        """The objective's bound."""
        return self.runtime_bound if self.objective == "runtime" else self.memory_bound

    def greedy_plan(self, objective: str | None = None) -> Plan:
        """The frozen greedy planner's plan for an objective, by default the problem's."""
        if objective not in (None, *OBJECTIVES):
            raise unknown_name("objective", objective, OBJECTIVES)
        return self.evaluate_steps(self._greedy(objective or self.objective).steps).solution

    def greedy_steps(self) -> Steps:
        """The objective's greedy plan or, if that is over the limit, the one that comes nearer."""
        chosen = self._greedy(self.objective)
        if not self._scoring.fits(chosen.peaks):
            plans = (chosen, *map(self._greedy, OBJECTIVES))
            fitting = [plan for plan in plans if self._scoring.fits(plan.peaks)]
            chosen = min(fitting or plans, key=lambda plan: (plan.peaks / self.limits).max())
        return Steps(chosen.steps.item.copy(), chosen.steps.device.copy())

    @cached_property
    def greedy_order(self) -> Ints:
        """Positions in `graph.ops`, in the order of `greedy_steps`."""
        items = self.greedy_steps().item
        return items[items < len(self.tables.cost)]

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
    def free_ops(self) -> Ints:
        """Positions of the ops whose device is an agent's to choose, each for its whole group."""
        tables = self.tables
        return np.flatnonzero((tables.pinned < 0) & (tables.leader == np.arange(len(tables.cost))))

    @cached_property
    def parameters(self) -> Sequence[Parameter]:
        """Each free op's device, then the priorities in the order of the keys."""
        ops, devices = self.graph.ops, tuple(range(self.hardware.devices))
        return (
            *(Parameter(f"device {ops[op].id}", devices, ordered=False) for op in self.free_ops),
            *(Parameter(f"priority {op.id}") for op in ops),
            *(Parameter(f"send {t} to {device}") for t in self.graph.tensors for device in devices),
        )

    @cached_property
    def _wiring(self) -> Wiring:
        return wire(self.tables)

    def steps_of_keys(self, keys: ArrayLike) -> Steps:
        """`decode`, as arrays."""
        (row,) = self.check_keys(np.asarray(keys)[None])
        return decode_keys(self.tables, new_decoder(self.tables, self._wiring), row)

    def decode(self, keys: ArrayLike) -> Plan:
        return to_plan(self.graph, self.hardware, self.steps_of_keys(keys))

    def evaluate_row(self, keys: ArrayLike) -> Outcome[Plan]:
        return self.evaluate_steps(self.steps_of_keys(keys))

    def encode(self, solution: Plan) -> Floats:
        """Keys that decode to a plan, less any send that no consumer needs."""
        return self.encode_steps(self.steps_of(solution))

    def encode_steps(self, steps: Steps) -> Floats:
        """`encode`, for steps that are known to be a valid plan."""
        row = np.empty(self.num_keys)
        encode_steps(self.tables, steps, row)
        return row

    def from_parameters(self, values: Mapping[str, Any]) -> Plan:
        for parameter in self.parameters:
            if parameter.name not in values:
                raise InputError(f"the parameter {parameter.name!r} has no value")
            if parameter.values and values[parameter.name] not in parameter.values:
                raise InputError(f"{parameter.name!r} must be one of {parameter.values}")
        row = np.array([values[parameter.name] for parameter in self.parameters])
        placement, priorities = np.split(row, [len(self.free_ops)])
        device_keys = np.zeros(self.tables.cost.shape)
        device_keys[self.free_ops, placement.astype(np.int64)] = 1
        return self.decode(np.concatenate((device_keys.ravel(), priorities)))

    def to_parameters(self, solution: Plan) -> dict[str, Any]:
        device_keys, priorities = np.split(self.encode(solution), [self.tables.cost.size])
        placement = device_keys.reshape(self.tables.cost.shape)[self.free_ops].argmax(axis=1)
        names = [parameter.name for parameter in self.parameters]
        return dict(zip(names, placement.tolist() + priorities.tolist(), strict=True))

    def steps_of(self, plan: Plan) -> Steps:
        """A plan as arrays. One that breaks a rule, a pin or a group is refused."""
        return to_steps(self.graph, self.tables, plan)

    def is_valid(self, solution: Plan) -> bool:
        try:
            self.steps_of(solution)
        except InputError:
            return False
        return True

    def evaluate(self, solution: Plan) -> Outcome[Plan]:
        """Cost a plan. The outcome's own plan has its start times filled in."""
        return self.evaluate_steps(self.steps_of(solution))

    def evaluate_steps(self, steps: Steps) -> Outcome[Plan]:
        """Cost steps that are known to be a valid plan."""
        runtime, peaks, simulation = simulate(self.tables, steps)
        plan = to_plan(self.graph, self.hardware, steps, simulation.times[::2])
        return self.outcome(plan, runtime, peaks.tolist())

    def outcome(self, plan: Plan, runtime: float, peaks: Sequence[int]) -> Outcome[Plan]:
        """Of a plan that the simulator has costed, with each device's peak."""
        (score, feasible), peak = self._scoring.of_one(runtime, peaks), max(peaks)
        return Outcome(
            solution=plan,
            score=score,
            cost=runtime if self.objective == "runtime" else peak,
            feasible=feasible,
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
        rows = self.key_rows(keys)
        runtimes = np.zeros(len(rows))
        peaks = np.zeros((len(rows), self.hardware.devices), dtype=np.int64)

        def cost_part(first: int, end: int) -> None:
            own = self.check_keys(rows[first:end])
            try:
                coster = self._idle_costers.pop()
            except IndexError:
                coster = KeyCoster(self.tables, self._wiring)
            coster.cost(own, runtimes[first:end], peaks[first:end], time=time, memory=memory)
            self._idle_costers.append(coster)

        run_in_parts(cost_part, len(rows), self.threads)
        return self._scoring(runtimes, peaks)

    def profile(self, plan: Plan) -> Profile:
        """A plan's times, and its memory over time."""
        return Profile(self.graph, self.tables, self.steps_of(plan), self.limits)

    def peak(self, plan: Plan, device: int | None = None) -> Peak:
        """What is alive at a device's peak of memory, by default the fullest device's."""
        if device is not None and device not in range(self.hardware.devices):
            raise InputError(f"the devices are 0 to {self.hardware.devices - 1}, not {device!r}")
        return self.profile(plan).peak(device)

    def save_plot(self, plan: Plan, path: PathLike) -> None:
        """Draw a plan to a .png, .svg or .pdf file."""
        from regal_env.graph.viz.plot import save_plot

        save_plot(self, plan, path)

    def save_trace(self, plan: Plan, path: PathLike) -> None:
        """Write a plan as a Chrome trace, which Perfetto opens."""
        save_trace(self, plan, path)

    def confirm(self, ranked: Sequence[Outcome[Plan]]) -> Outcome[Plan]:
        """The best outcome, with each device's peak, and what is alive at the fullest's."""
        profile = self.profile(ranked[0].solution)
        peak = profile.peak()
        memory = {
            "device_peaks": profile.peaks.tolist(),
            "peak_device": peak.device,
            "peak_time": peak.time,
            "peak_tensors": [dict(vars(holding)) for holding in peak.holdings],
        }
        return replace(ranked[0], details={**ranked[0].details, **memory})

    def explain_infeasible(self, best: Outcome[Plan]) -> str:
        peaks = self.profile(best.solution).peaks
        device = (peaks / self.limits).argmax()
        where = f" on device {device}" * isinstance(self.memory_limit, tuple)
        hopeless = self.memory_bound > self.limits.max()
        return (
            f"no feasible plan was found: the smallest peak memory reached is {peaks[device]} "
            f"bytes{where}, over the limit of {self.hardware.limits[device]}"
            + (f". No plan can fit in less than {self.memory_bound}" if hopeless else "")
        )


def _load(path: object) -> Graph:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"a problem takes a Graph or a file, not a {type(path).__name__}. "
            "from_networkx, from_torch and from_onnx make a Graph"
        )
    if str(path).partition("/")[0] in SUITES and not Path(path).exists():
        raise InputError(f"{path}: no such file. For a suite's graph, use load_suite(...).problem")
    return load_graph(path)
