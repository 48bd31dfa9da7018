"""Finding a plan for each distinct call of a model, and caching it."""

import math
import time
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field

import torch

from regal_env.core.errors import InputError, prefix_errors
from regal_env.core.problem import Outcome
from regal_env.core.solve import InfeasibleWarning, solve
from regal_env.graph.hardware import Limits
from regal_env.graph.importers.machine_load import warn_if_busy
from regal_env.graph.memory_limits import has_percentage
from regal_env.graph.plan import Plan, Run
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sent_weights import WeightTransferWarning
from regal_env.runtime import op_costs
from regal_env.runtime.devices import DevicePool, resolve_devices
from regal_env.runtime.errors import MemoryLimitWarning, ReplanningWarning
from regal_env.runtime.probing import Probe
from regal_env.runtime.program import Program
from regal_env.runtime.settings import CompileSettings
from regal_env.runtime.snapshot import Snapshot, differing_names
from regal_env.runtime.step_graph import StepGraph
from regal_env.runtime.tracing import Arguments, Differentiated, home_device, trace_model

_DEFAULT_SECONDS = 3.0
# The first search only has to find a plan that fits, which is then run to time the ops.
_FIRST_SEARCH_SHARE = 0.3
_MANY_TRACES = 8


class _DoesNotFit(InputError):
    """No plan was found that meets the memory limit."""


@dataclass
class _TracedCall:
    """A traced call, with a program for each set of leaves that already have a `.grad`."""

    step: StepGraph
    costs: list[int]
    needs_timing: bool
    entries: dict[str, Hashable]
    programs: dict[frozenset[int], Program] = field(default_factory=dict)


class Planner:
    """The cache of a model's programs, which traces and plans a call that it hasn't seen.

    The first call that it plans is the example, which a saved plan and a percentage refer to.

    Attributes:
        programs: Every program so far, starting with the example's.
    """

    def __init__(self, model: torch.nn.Module, settings: CompileSettings) -> None:
        self.model, self.settings = model, settings
        self.programs: list[Program] = []
        self._pools: dict[torch.device, DevicePool] = {}
        self._probes: dict[Hashable, dict[Hashable, Probe]] = {}
        self._traced: dict[Hashable, _TracedCall] = {}

    def with_settings(self, settings: CompileSettings) -> "Planner":
        """Return a planner that reuses this one's devices, traces and op costs, but no plan."""
        other = Planner(self.model, settings)
        other._pools, other._probes = self._pools, self._probes
        other._traced = {
            key: _TracedCall(traced.step, traced.costs, traced.needs_timing, traced.entries)
            for key, traced in self._traced.items()
        }
        return other

    def program_for(
        self, arguments: Arguments, *, accumulate: bool | None = None
    ) -> tuple[Program, list[torch.Tensor]]:
        """Return the program for a call in PyTorch's current modes, and the tensors that it reads.

        Args:
            arguments: The call's arguments.
            accumulate: Whether to assume that all leaves have a `.grad`, or that none has. By
                default they are inspected.
        """
        start = time.perf_counter()
        snapshot = Snapshot(self.model, arguments.named())
        traced, tensors = self._traced.get(snapshot.key), snapshot.tensors
        seconds = time.perf_counter() - start
        if traced is None:
            traced = self._trace(arguments, snapshot)
            # Tracing sets the attributes that the model's first call would, and so changes the key.
            traced = self._traced.setdefault(Snapshot(self.model, arguments.named()).key, traced)
        accumulated = frozenset(
            leaf
            for leaf in traced.step.trace.gradients
            if tensors[leaf].is_leaf
            and (tensors[leaf].grad is not None if accumulate is None else accumulate)
        )
        if accumulated not in traced.programs:
            with warn_if_busy(traced.step.trace.name):
                program = self._plan_within_limit(traced, accumulated, tensors, seconds)
            traced.programs[accumulated] = program
            self.programs.append(program)
        return traced.programs[accumulated], tensors

    def _pool(self, home: torch.device) -> DevicePool:
        if home not in self._pools:
            devices, plan = self.settings.devices, self.settings.plan
            if devices is None:
                devices = _devices_of(plan) if plan else 1
            self._pools[home] = DevicePool(resolve_devices(devices, home))
        return self._pools[home]

    def _trace(self, arguments: Arguments, snapshot: Snapshot) -> _TracedCall:
        settings, entries = self.settings, snapshot.entries
        if len(self._traced) == _MANY_TRACES:
            changes = differing_names([*self._traced.values()][-1].entries, entries)
            warnings.warn(
                f"{type(self.model).__name__} has been planned for {_MANY_TRACES} different calls, "
                f"and is planned again because of a change in {', '.join(changes[:3])}. Pad the "
                "inputs to a few shapes, and pass numbers that vary as tensors",
                ReplanningWarning,
                stacklevel=2,
            )
        pool = self._pool(home_device(snapshot.tensors))
        probes = self._probes.setdefault(snapshot.kernel_modes, {})
        trace = trace_model(self.model, arguments, pool, probes, self._differentiated())
        if torch.is_grad_enabled() and not (self._traced or trace.gradients):
            raise InputError("backward=True, but no output depends on a tensor that requires grad")
        step = StepGraph(trace, pool.devices, keep_outputs=settings.keep_outputs)
        costs = op_costs.initial_costs(step, settings.costs)
        return _TracedCall(step, costs, settings.costs == "timed", entries)

    def _differentiated(self) -> Differentiated:
        """Return the outputs to differentiate. A later batch of one sample doesn't make a loss."""
        if self.settings.backward == "all":
            return "all"
        if not self.programs:
            return "losses"
        trace = self.programs[0].trace
        shapes = (trace.outputs[index].layout.shape for index in trace.seeds)
        return "losses" if all(math.prod(shape) == 1 for shape in shapes) else "outputs"

    def _plan_within_limit(
        self,
        traced: _TracedCall,
        accumulated: frozenset[int],
        tensors: list[torch.Tensor],
        overhead: float,
    ) -> Program:
        """Plan a call for the example's limit in bytes or, failing that, for its percentage."""
        given, saved = self.settings.memory_limit, self.settings.plan
        if not self.programs:
            if given is None and saved and saved.hardware:
                given = saved.hardware.memory_limit
            return self._plan(traced, accumulated, tensors, overhead, given)
        limit = self.programs[0].problem.memory_limit
        try:
            return self._plan(traced, accumulated, tensors, overhead, limit)
        except _DoesNotFit:
            if not has_percentage(given):
                raise
        program = self._plan(traced, accumulated, tensors, overhead, given)
        warnings.warn(
            f"no plan for {_describe_call(traced, accumulated)} fits in {limit} bytes, which is "
            f"{given} for the example inputs. It is planned for {given} of its own memory instead, "
            f"which is {program.problem.memory_limit} bytes",
            MemoryLimitWarning,
            stacklevel=2,
        )
        return program

    def _plan(
        self,
        traced: _TracedCall,
        accumulated: frozenset[int],
        tensors: list[torch.Tensor],
        overhead: float,
        limit: Limits,
    ) -> Program:
        """Plan a call. `overhead` is the seconds that looking it up in the cache takes."""
        step, settings = traced.step, self.settings
        pool = self._pool(step.trace.device)
        fixed = None if self.programs else settings.plan

        def make_problem() -> GraphProblem:
            costs = op_costs.with_accumulation(step, traced.costs, accumulated, settings.costs)
            return GraphProblem(
                step.graph(costs, accumulated),
                devices=len(pool.devices),
                memory_limit=limit,
                recompute=limit is not None or bool(settings.plan and settings.plan.recomputes),
                **pool.links,
                **step.constraints(),
            )

        problem = make_problem()
        if fixed:
            outcome = _evaluate_saved(problem, fixed)
        elif outcome := self._known_plan(problem, traced):  # type: ignore[assignment]
            fixed = outcome.solution
        else:
            share = _FIRST_SEARCH_SHARE if traced.needs_timing else 1.0
            outcome = self._search(problem, share, None)
            if not outcome.feasible and share < 1:
                outcome = self._search(problem, 1 - share, outcome.solution)
        if not outcome.feasible:
            raise _DoesNotFit(
                _explain_misfit(problem, outcome, _describe_call(traced, accumulated))
            )
        if traced.needs_timing:
            program = Program(step, problem, outcome.solution, pool, accumulated)
            traced.costs, traced.needs_timing = op_costs.timed_costs(program, tensors), False
            traced.costs[step.end_forward] += math.ceil(1e6 * overhead)
            problem = make_problem()
            outcome = problem.evaluate(outcome.solution)
            if not fixed:
                outcome = self._search(problem, 1 - _FIRST_SEARCH_SHARE, outcome.solution)
        return Program(step, problem, outcome.solution, pool, accumulated)

    def _known_plan(self, problem: GraphProblem, traced: _TracedCall) -> Outcome[Plan] | None:
        """Return a plan that fits and needs no search, if there is one."""
        plans = [traced.programs[frozenset()].plan] if frozenset() in traced.programs else []
        if self.settings.agent == "auto" and problem.hardware.devices == 1:
            # On one device, nothing is faster than running each op once.
            in_order = Plan(tuple(Run(op.id, 0) for op in problem.graph.ops))
            plans.insert(len(plans) if self.settings.plan else 0, in_order)
        return next((each for each in map(problem.evaluate, plans) if each.feasible), None)

    def _search(self, problem: GraphProblem, share: float, start: Plan | None) -> Outcome[Plan]:
        settings = self.settings
        seconds, budget = settings.max_seconds, settings.budget
        if seconds is None and budget is None:
            seconds = _DEFAULT_SECONDS
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InfeasibleWarning)
            # Its advice is to pass groups, which compile_torch doesn't take.
            warnings.simplefilter("ignore", WeightTransferWarning)
            result = solve(
                problem,
                settings.agent,
                budget=budget,
                max_seconds=seconds and share * seconds,
                seed=settings.seed,
                start=start,
                **settings.agent_options,
            )
        return problem.evaluate(result.solution)


def _devices_of(plan: Plan) -> int:
    if plan.hardware:
        return plan.hardware.devices
    return 1 + max((step.device for step in plan.steps if isinstance(step, Run)), default=0)


def _evaluate_saved(problem: GraphProblem, plan: Plan) -> Outcome[Plan]:
    """Evaluate a saved plan. Ops are matched by name, because timed costs change the digest."""
    graph = problem.graph
    with prefix_errors(f"the plan wasn't made for this call of {graph.name} on these devices"):
        for step in plan.steps:
            is_named = isinstance(step, Run) and step.name and step.op in graph.index_of
            if isinstance(step, Run) and is_named and graph.op(step.op).name != step.name:
                raise InputError(f"it runs {step.name!r} in place of {graph.op(step.op)}")
        outcome = problem.evaluate(plan)
    if not outcome.feasible:
        raise InputError(
            f"the plan needs {outcome.details['peak_memory']} bytes for these inputs, which is "
            f"over the limit of {problem.memory_limit}. Raise memory_limit, or leave out the plan"
        )
    return outcome


def _describe_call(traced: _TracedCall, accumulated: frozenset[int]) -> str:
    suffix = " that adds to existing gradients" if accumulated else ""
    return f"this call of {traced.step.trace.name}{suffix}"


def _explain_misfit(problem: GraphProblem, best: Outcome[Plan], call: str) -> str:
    persistent = int(problem.tables.persistent.sum())
    return (
        f"{call} doesn't fit in the memory limit: {problem.explain_infeasible(best)}. Parameters, "
        f"buffers, inputs and existing gradients take {persistent} bytes, and new gradients and "
        "outputs can't be recomputed either. Raise memory_limit, or use a smaller batch"
    )
