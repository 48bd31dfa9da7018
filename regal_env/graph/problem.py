"""The problem of placing and scheduling one graph on a set of devices."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from regal_env._io.files import PathLike
from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env.core.errors import InputError, whole_number
from regal_env.core.problem import Outcome
from regal_env.graph.constraints import Groups, Pins, separate_rules
from regal_env.graph.graph import Graph
from regal_env.graph.greedy_plans import GreedyPlan, build_greedy_plan, limit_planners
from regal_env.graph.hardware import (
    HardwareKeywords,
    HardwareLike,
    merge_hardware,
    shows_hardware_keywords,
)
from regal_env.graph.key_problem import RandomKeyProblem
from regal_env.graph.loading import as_graph
from regal_env.graph.memory_limits import baseline_peak
from regal_env.graph.objective import Objective, ObjectiveContext, Scorer, find_objective
from regal_env.graph.pipeline.model import Pipeline, with_accumulated_gradients
from regal_env.graph.plan import Plan
from regal_env.graph.problem_hardware import provisional_hardware, with_resolved_limit
from regal_env.graph.sent_weights import report_sent_weights
from regal_env.graph.sim import bounds
from regal_env.graph.sim.placement import steps_of_placement
from regal_env.graph.sim.plan_steps import to_plan, to_steps
from regal_env.graph.sim.profile import Peak, Profile
from regal_env.graph.sim.simulator import simulate
from regal_env.graph.sim.steps import Steps, is_run, num_items
from regal_env.graph.sim.tables import build_tables, protect_indices, same_structure
from regal_env.graph.sim.unrolling import unroll
from regal_env.graph.splitting.module_groups import ModuleGroups
from regal_env.graph.suite_hardware import hardware_of_suite, warn_of_other_hardware
from regal_env.graph.viz.chrome_trace import save_trace


def _same_shape(one: Floats, other: Floats) -> bool:
    return np.shape(one) == np.shape(other)


# Compiled code relies on the shapes of these attributes, so a replacement must match the old value.
_MAY_REPLACE: dict[str, Callable[[Any, Any], bool]] = {
    "hardware": lambda one, other: one.devices == other.devices,
    "tables": same_structure,
    "path_before": _same_shape,
    "path_after": _same_shape,
    "pipeline": lambda one, other: one is other,
}


class GraphProblem(RandomKeyProblem):
    """The problem of finding the plan with the best runtime, peak memory or throughput for a graph.

    Args:
        graph: A `Graph`, or the path of a graph file.
        objective: What to optimise: `"runtime"`, `"peak_memory"`, `"throughput"` or an `Objective`.
            The cost under `"throughput"` is the time per sample of a full pipeline.
        hardware: A `Hardware`, or a mapping or a file of the hardware keywords below. It overrides
            any `Graph.hardware`, and keywords that are passed individually override both.
        pins: A mapping from ops to the devices that they must run on. An op is given as an id, a
            name or a glob pattern for names.
        groups: Lists of ops that must run on the same device. A single pattern is also a group.
            `ModuleGroups` and `WeightGroups` can be entries, or stand in place of the list.
        recompute: Whether a plan may run an op more than once, so that its outputs needn't stay in
            memory in between. This is also called rematerialization or activation checkpointing.
        contiguous: For throughput, whether the devices must be pipeline stages, which no path of
            forward ops leaves and comes back to.
        microbatches: For throughput, the number of microbatches in a training step. By default
            there are enough to fill the pipeline.
        schedule: For throughput, `"1f1b"` or `"gpipe"`. It decides how many microbatches'
            activations a stage holds.
        threads: The number of threads that evaluate a batch of keys. It doesn't affect results.
        **keywords: Any of the following hardware keywords.

    Keyword Args:
        devices (int | None): The number of devices. By default it is the number of speeds, memory
            limits or op costs if those are listed per device, and otherwise 2.
        memory_limit (Limits): Each device's memory: bytes, a string such as `"16GiB"`, None for no
            limit (the default), or a list of those with one entry per device. `"auto"` is the lower
            peak of the two greedy plans, which is a limit that can always be met. `"50%"` is the
            persistent memory plus half of the rest of `baseline_peak`, divided among the devices.
        bandwidth (Bandwidths): Bytes per unit of the graph's time, a string such as `"16GB/s"`, or
            a `[source][target]` matrix. By default a send's size doesn't affect its duration.
        latency (Latencies): The fixed time of a send, such as `"5us"`, or a matrix. By default 0.
        transfers (str): `"blocking"` (the default), `"overlapped"`, `"queued"` or `"staged"`, as
            `Hardware` describes them.
        speeds (Speeds): Each device's relative speed. An op's time is its cost divided by this.
        hosts (Hosts): `"2x4"` for two hosts of four devices, or the number of devices on each host.
        network_bandwidth (float | str | None): The bandwidth between hosts.
        network_latency (float | str | None): The latency between hosts.
        cpus (int): How many of the devices, counting from the last, work in host memory.

    Attributes:
        graph: The graph, with anything that `ModuleGroups` or `WeightGroups` added to it.
        grouped_by_module: Whether `groups` has `ModuleGroups`, so that another tool runs the plan.
        objective: The objective's name.
        objective_definition: The `Objective` of that name.
        hardware: The devices, with any `"auto"` or percentage limit resolved to bytes.
        tables: The arrays that compiled code reads. Those that hold indices are read-only.
        pipeline: The model of loads, stages and microbatches, or None unless the objective is
            throughput.
        runtime_bound: A lower bound on any plan's runtime.
        memory_bound: A lower bound on any plan's peak memory, in bytes.
        critical_path: The length of the graph's longest path, ignoring transfers.
        path_before: `[op]` The longest path that leads to each op, without the op's own cost.
        path_after: `[op]` The longest path that starts with each op, including its cost.

    Raises:
        InputError: If an argument is invalid, or the graph can't be loaded.

    Warns:
        SuiteHardwareWarning: If the graph comes from a suite that has its own bandwidth and
            latency, and none of `bandwidth`, `latency` and `hardware` is given. `Suite.problem`
            applies the suite's hardware.

    Examples:
        >>> from regal_env import Graph, Op
        >>> graph = Graph([Op(0, cost=6), Op(1, cost=6), Op(2, cost=6)])
        >>> problem = GraphProblem(graph, hardware={"speeds": (1, 2)}, memory_limit="1GiB")
        >>> problem.lower_bound, problem.evaluate(problem.greedy_plan()).cost
        (6.0, 6.0)
    """

    family = "graph"
    recompute = grouped_by_module = False

    @shows_hardware_keywords
    def __init__(
        self,
        graph: Graph | PathLike,
        *,
        objective: str | Objective = "runtime",
        hardware: HardwareLike = None,
        pins: Pins = None,
        groups: Groups = None,
        recompute: bool = False,
        contiguous: bool = False,
        microbatches: int | None = None,
        schedule: str = "1f1b",
        threads: int = 1,
        **keywords: Unpack[HardwareKeywords],
    ) -> None:
        settings = merge_hardware(hardware, keywords)
        self.objective_definition = find_objective(objective)
        self.objective = self.objective_definition.name
        self.graph = as_graph(graph)
        if self.graph.hardware:
            settings = merge_hardware(self.graph.hardware, settings)
        for name, flag in (("recompute", recompute), ("contiguous", contiguous)):
            if not isinstance(flag, bool | np.bool_):
                raise InputError(f"{name} is true or false, not {flag!r}")
        rules, groups = separate_rules(groups)
        for rule in rules:
            self.graph = rule.apply(self.graph, contiguous=bool(contiguous))
        self.grouped_by_module = any(isinstance(rule, ModuleGroups) for rule in rules)
        self.recompute = bool(recompute)
        self.threads = whole_number("threads", threads)
        has_links = hardware is not None or "bandwidth" in keywords or "latency" in keywords
        if not has_links and (intended := hardware_of_suite(self.graph)):
            warn_of_other_hardware([(self.graph.name, intended)], {}, ["memory_limit"])
        self.hardware, limit = provisional_hardware(self.graph, settings)
        tables = build_tables(self.graph, self.hardware, pins, groups)
        if self.objective_definition.needs_loads and microbatches != 1:
            tables = with_accumulated_gradients(self.graph, tables)
        self.tables = tables
        self.pipeline = self._build_pipeline(bool(contiguous), microbatches, schedule)
        self.path_before, self.path_after = bounds.longest_paths(tables)
        self.critical_path = float(self.path_after.max())
        self.runtime_bound = bounds.runtime_bound(tables, self.critical_path, self.hardware.speeds)
        is_timed = self.objective_definition.needs_time or self.pipeline
        if is_timed and not math.isfinite(self.runtime_bound):
            raise InputError("the costs over the devices' speeds add up to more than a float holds")
        self.memory_bound = bounds.memory_bound(tables)
        self._idle_evaluators = []
        self._greedy_plans: dict[str, GreedyPlan] = {}
        self.hardware = with_resolved_limit(
            self.hardware, limit, self.graph, tables, self._lowest_greedy_peak
        )
        context = ObjectiveContext(
            tables, self.hardware, self.runtime_bound, self.memory_bound, self.recompute
        )
        self._scorer = Scorer(self.objective_definition, context)

    def _lowest_greedy_peak(self) -> int:
        return min(int(self._greedy(name).peaks.max()) for name in limit_planners(self.pipeline))

    def _build_pipeline(
        self, contiguous: bool, microbatches: int | None, schedule: str
    ) -> Pipeline | None:
        if not self.objective_definition.needs_loads:
            if contiguous or microbatches is not None or schedule != "1f1b":
                raise InputError(
                    "contiguous, microbatches and schedule describe a pipeline, so they need the "
                    f"objective 'throughput', not {self.objective!r}"
                )
            return None
        if self.recompute:
            raise InputError(f"the objective {self.objective!r} doesn't support recompute")
        return Pipeline(self.graph, self.tables, contiguous, microbatches, schedule)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "recompute" and name in vars(self):
            raise InputError("recompute can't be changed; make a new GraphProblem instead")
        if name in _MAY_REPLACE and hasattr(self, name):
            if not _MAY_REPLACE[name](getattr(self, name), value):
                raise InputError(
                    f"the new {name} doesn't match this problem's graph and devices; "
                    "make a new GraphProblem instead"
                )
            if name == "tables":
                protect_indices(value)
                self._idle_evaluators = []  # They refer to the old tables.
                vars(self).pop("tight_lower_bound", None)
                vars(self)["pipeline"] = self.pipeline and self.pipeline.with_tables(value)
        object.__setattr__(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Drop working arrays and protect indices again, as copying can change writability."""
        vars(self).update(state, _idle_evaluators=[])
        protect_indices(self.tables)

    @property
    def memory_limit(self) -> int | tuple[int | None, ...] | None:
        """The bytes per device, or None for no limit. It is a tuple only if the limits differ."""
        return self.hardware.memory_limit

    @property
    def limits(self) -> Floats:
        """Each device's memory limit in bytes, infinite for a device without one."""
        return self._scorer.limits

    @property
    def lower_bound(self) -> float:
        """A cost that no plan can beat. Scores are costs divided by this."""
        return self._scorer.bound

    @cached_property
    def tight_lower_bound(self) -> float:
        """A cost that no feasible plan can beat, which is never below `lower_bound`.

        It accounts for transfers, live tensors and memory limits, so it gives a plan's smallest
        proved optimality gap. It doesn't affect scores, and is computed on first use, in up to
        about a second for 5,000 ops. For a custom objective it equals `lower_bound`.
        """
        from regal_env.graph.bounds.tight import BoundContext, tight_bound  # Most runs need none.

        order = np.array(self.graph.program_order, dtype=np.int64)
        limits = self._scorer.whole_limits
        context = BoundContext(self.tables, order, limits, self.recomputable, self.recompute)
        return max(self.lower_bound, tight_bound(self.objective, context) or self.lower_bound)

    @property
    def contiguous(self) -> bool:
        """Whether no path of forward ops may leave a device and come back to it."""
        return bool(self.pipeline and self.pipeline.contiguous)

    @property
    def optional_features(self) -> Collection[str]:
        """`("recompute",)` if plans may recompute ops, and otherwise empty."""
        return ("recompute",) if self.recompute else ()

    def features_of(self, solution: Plan) -> Collection[str]:
        """Return the optional features that a plan uses.

        Args:
            solution: A plan.

        Returns:
            `("recompute",)` if `Plan.recomputes` is true, and otherwise nothing.
        """
        return ("recompute",) if solution.recomputes else ()

    @cached_property
    def recomputable(self) -> Bools:
        """`[op]` Whether a plan may run the op more than once. None may without `recompute`."""
        return np.array([self.recompute and op.may_repeat for op in self.graph.ops])

    @cached_property
    def baseline_peak(self) -> int:
        """The peak memory in bytes of one device that runs each op once, in the graph's order."""
        return baseline_peak(self.graph, self.tables)

    def greedy_plan(self, objective: str | Objective | None = None) -> Plan:
        """Return the plan of a greedy list scheduler, which is the same in every release.

        Args:
            objective: The objective to plan for. By default it is the problem's. A contiguous
                problem has only the plan for throughput.

        Returns:
            The plan, with start times. It may exceed the memory limit.
        """
        chosen = self.objective_definition if objective is None else find_objective(objective)
        planner = "throughput" if self.contiguous else chosen.greedy_planner
        return self.evaluate_steps(self._greedy(planner).steps).solution

    def greedy_steps(self) -> Steps:
        """Return the greedy plan that best suits both the objective and the memory limit.

        Returns:
            The objective's greedy plan if it meets the limit, and otherwise the greedy plan whose
            ratio of peak memory to limit is lowest.
        """
        planner = "throughput" if self.contiguous else self.objective_definition.greedy_planner
        chosen = self._greedy(planner)
        if not self._scorer.fits(chosen.peaks):
            plans = (chosen, *map(self._greedy, limit_planners(self.pipeline)))
            fitting = [plan for plan in plans if self._scorer.fits(plan.peaks)]
            chosen = min(fitting or plans, key=lambda plan: (plan.peaks / self.limits).max())
        return Steps(chosen.steps.item.copy(), chosen.steps.device.copy())

    @cached_property
    def greedy_order(self) -> Ints:
        """The indices of `graph.ops`, in the order in which `greedy_steps` runs them."""
        items = self.greedy_steps().item
        return items.compress(is_run(self.tables, items))

    def _greedy(self, planner: str) -> GreedyPlan:
        if planner not in self._greedy_plans:
            self._greedy_plans[planner] = build_greedy_plan(
                planner, self.graph, self.tables, self.path_after, self.pipeline
            )
        return self._greedy_plans[planner]

    def plan_from_placement(self, placement: ArrayLike) -> Plan:
        """Build the plan that runs the ops on given devices, in the graph's own order.

        Each tensor is sent just before the first op that needs it.

        Args:
            placement: `[op]` The device of each of `graph.ops`.

        Returns:
            The plan. `evaluate` checks it against the pins, the groups and `contiguous`.
        """
        steps = steps_of_placement(self.graph, self.tables, placement)
        return to_plan(self.graph, self.hardware, steps)

    def steps_of(self, plan: Plan) -> Steps:
        """Validate a plan, and convert it to the arrays that the simulator reads.

        Args:
            plan: The plan.

        Returns:
            The plan's steps.

        Raises:
            InputError: If the plan violates a dependency, a pin, a group or `contiguous`.
        """
        steps = to_steps(self.graph, self.tables, plan, recompute=self.recompute)
        if self.pipeline:
            self.pipeline.check(steps)
        if self.recompute and steps.item.max() >= num_items(self.tables) and not plan.recomputes:
            return to_steps(self.graph, self.tables, plan)  # It names only the default sources.
        return steps

    def is_valid(self, solution: Plan) -> bool:
        """Check a plan's dependencies, pins and groups. Memory limits don't affect validity.

        Args:
            solution: The plan.

        Returns:
            Whether `evaluate` would accept the plan.
        """
        try:
            self.steps_of(solution)
        except InputError:
            return False
        return True

    def evaluate(self, solution: Plan) -> Outcome[Plan]:
        """Validate and simulate a plan.

        Args:
            solution: The plan.

        Returns:
            The plan's cost, score and feasibility, and a copy of it with start times filled in.

        Raises:
            InputError: If the plan is invalid. The message names the first invalid step.
        """
        steps = to_steps(self.graph, self.tables, solution, recompute=self.recompute)
        return self.evaluate_steps(steps)

    def evaluate_steps(self, steps: Steps) -> Outcome[Plan]:
        """Simulate the array form of a plan, without checking its dependencies.

        Args:
            steps: The steps of a valid plan.

        Returns:
            The outcome that `evaluate` gives for that plan.
        """
        if self.recompute:
            return self._evaluate_unrolled(steps)
        runtime, peaks, simulation = simulate(self.tables, steps)
        plan = to_plan(self.graph, self.hardware, steps, simulation.times[::2])
        if not self.pipeline:
            return self.outcome(plan, runtime, peaks.tolist())
        self.pipeline.check(steps)
        loads = self.pipeline.loads(steps)
        peaks += loads.in_flight_bytes
        return self._outcome(plan, runtime, peaks.tolist(), loads.time_per_sample)

    def _evaluate_unrolled(self, steps: Steps) -> Outcome[Plan]:
        unrolled = unroll(self.graph, self.tables, steps)
        runtime, peaks, simulation = simulate(unrolled.tables, unrolled.steps)
        starts = simulation.times[::2][unrolled.original_steps]
        plan = to_plan(self.graph, self.hardware, steps, starts)
        outcome = self.outcome(plan, runtime, peaks.tolist())
        return replace(outcome, details={**outcome.details, **unrolled.summary()})

    def outcome(self, plan: Plan, runtime: float, peaks: Sequence[int]) -> Outcome[Plan]:
        """Score a plan that has already been simulated.

        Args:
            plan: The plan.
            runtime: Its runtime.
            peaks: Each device's peak memory in bytes.

        Returns:
            The plan with its cost, score and feasibility.
        """
        return self.evaluate(plan) if self.pipeline else self._outcome(plan, runtime, peaks)

    def _outcome(
        self, plan: Plan, runtime: float, peaks: Sequence[int], load: float | None = None
    ) -> Outcome[Plan]:
        details = {
            "runtime": runtime,
            "peak_memory": max(peaks),
            "memory_limit": self.hardware.memory_limit,
            "lower_bound": self._scorer.bound,
        }
        if load is not None:
            details = {"time_per_sample": load, **details}
        return Outcome(plan, *self._scorer.score_plan(runtime, peaks, load), details)

    def profile(self, plan: Plan) -> Profile:
        """Simulate a plan in detail.

        Args:
            plan: A valid plan.

        Returns:
            Each step's start and end times, and each device's memory over time.
        """
        return self.profile_steps(self.steps_of(plan))

    def profile_steps(self, steps: Steps) -> Profile:
        """Simulate the array form of a plan, or of a prefix of one, in detail.

        Args:
            steps: The steps.

        Returns:
            The profile that `profile` gives for those steps.
        """
        if self.recompute:
            return Profile(*unroll(self.graph, self.tables, steps), self.limits)
        in_flight = self.pipeline.loads(steps).in_flight_copies if self.pipeline else None
        return Profile(self.graph, self.tables, steps, self.limits, in_flight)

    def peak(self, plan: Plan, device: int | None = None) -> Peak:
        """Find what is in a device's memory when its usage peaks.

        Args:
            plan: A valid plan.
            device: The device's index. By default it is the device nearest its memory limit or,
                without limits, the one with the highest peak.

        Returns:
            The peak's time, size and live allocations.
        """
        return self.profile(plan).peak(device)

    def save_plot(self, plan: Plan, path: PathLike) -> None:
        """Write a Gantt chart of a plan, with each device's memory over time.

        For throughput, the plot shows each stage's load and memory instead.

        Args:
            plan: A valid plan.
            path: The image file to write, ending in `.png`, `.svg` or `.pdf`.
        """
        from regal_env.graph.viz.plot import save_plot  # Importing matplotlib is slow.

        save_plot(self, self.steps_of(plan), path)

    def save_trace(self, plan: Plan, path: PathLike) -> None:
        """Write a plan in the Chrome trace format, which Perfetto opens.

        Args:
            plan: A valid plan.
            path: The JSON file to write.
        """
        save_trace(self.profile(plan), path, self.hardware)

    def confirm(self, ranked: Sequence[Outcome[Plan]]) -> Outcome[Plan]:
        """Choose the outcome that `solve` reports, and add details of its memory use.

        Args:
            ranked: A run's outcomes, best first.

        Returns:
            The best outcome, with the bytes that it sends in all and as weights, each device's
            peak, the allocations that `peak` lists and, for throughput, the load of each device
            and link.

        Warns:
            WeightTransferWarning: If weights are most of what the plan sends.
        """
        profile = self.profile(ranked[0].solution)
        loads = self.pipeline.loads(profile.steps).details(self.hardware) if self.pipeline else {}
        sent = report_sent_weights(self.graph, ranked[0].solution)
        return replace(
            ranked[0], details={**ranked[0].details, **loads, **sent, **profile.memory_details()}
        )

    def explain_infeasible(self, best: Outcome[Plan]) -> str:
        """Describe how far a run was from meeting the memory limit.

        Args:
            best: The best outcome of a run that found no feasible plan.

        Returns:
            A message for the user.
        """
        peaks = self.profile(best.solution).peaks
        device = (peaks / self.limits).argmax()
        where = f" on device {device}" * isinstance(self.memory_limit, tuple)
        advice = ""
        if self.memory_bound > self.limits.max():
            advice = f". No plan can fit in less than {self.memory_bound}"
        elif not (self.recompute or self.pipeline):
            advice = (
                ". Recomputing ops may make it fit: pass recompute=True or --recompute, and use "
                "the agent 'auto'"
            )
        return (
            f"no feasible plan was found: the smallest peak memory reached is {peaks[device]} "
            f"bytes{where}, over the limit of {self.hardware.limits[device]}{advice}"
        )
