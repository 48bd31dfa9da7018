"""The objectives of a graph problem, and the scores that agents minimise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter, le
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env.core.errors import InputError, unknown_name
from regal_env.core.problem import Batch
from regal_env.graph.hardware import Hardware
from regal_env.graph.sim import bounds
from regal_env.graph.sim.tables import Tables


class PlanMetrics(NamedTuple):
    """What the simulator measured, for either one plan or a batch of plans.

    Attributes:
        runtime: A number for one plan, or a `[plan]` array.
        device_peaks: Each device's peak memory in bytes: a list for one plan, or a `[plan, device]`
            array.
        time_per_sample: The highest load of any device or link, shaped as `runtime` is. It is None
            unless the objective has `needs_loads` set.
    """

    runtime: Any
    device_peaks: Any
    time_per_sample: Any = None

    @property
    def peak_memory(self) -> Any:
        """The highest peak of any device, in bytes."""
        peaks = self.device_peaks
        return peaks.max(axis=-1) if isinstance(peaks, np.ndarray) else max(peaks)


class ObjectiveContext(NamedTuple):
    """The facts about a problem from which an objective computes its bounds.

    Attributes:
        tables: The problem's arrays.
        hardware: The devices, with memory limits in bytes.
        runtime_bound: A lower bound on any plan's runtime.
        memory_bound: A lower bound on any plan's peak memory.
        recompute: Whether plans may run an op more than once.
    """

    tables: Tables
    hardware: Hardware
    runtime_bound: float
    memory_bound: int
    recompute: bool = False


@dataclass(frozen=True)
class Objective:
    """A quantity to minimise over the plans of a graph. Pass one as `GraphProblem(objective=...)`.

    Black-box agents can optimise any objective. Agents that read the cost model list those that
    they support in `Agent.objectives`. A problem can be pickled only if these functions can.

    Attributes:
        name: The name that becomes `problem.objective`. It may not be that of a built-in objective.
        cost: Computes the cost from `PlanMetrics`. It must work on one plan and on a batch.
        lower_bound: Computes a cost that no plan can beat. A score is the cost divided by this.
        ceiling: Computes a cost that no feasible plan exceeds. A plan over a memory limit scores as
            if it cost this, multiplied by the ratio of its peak to the limit. It may return None if
            the cost alone already ranks every infeasible plan last.
        needs_time: Whether `cost` reads the runtime. If not, batches may skip the timing pass.
        needs_memory: Whether `cost` reads memory. If not, batches may skip the memory pass.
        greedy_planner: The planner that gives the baseline plan: `"runtime"`, `"peak_memory"` or,
            with `needs_loads`, `"throughput"`.
        description: What reports call the cost, such as `"peak memory"`.
        unit: The cost's unit, such as `"bytes"`. It is empty for the graph's own unit of time.
        needs_loads: Whether `cost` reads the time per sample. The plan is then taken to be one
            microbatch of a pipeline, and its memory includes the other microbatches in flight.

    Examples:
        >>> from regal_env import Graph, GraphProblem, Op
        >>> byte_seconds = Objective(
        ...     "byte_seconds",
        ...     cost=lambda metrics: metrics.runtime * metrics.peak_memory,
        ...     lower_bound=lambda context: context.runtime_bound * context.memory_bound,
        ...     ceiling=lambda context: (
        ...         bounds.worst_runtime(context.tables) * bounds.worst_memory(context.tables)
        ...     ),
        ... )
        >>> graph = Graph([Op(0, cost=3, output_sizes=(10,))])
        >>> problem = GraphProblem(graph, objective=byte_seconds)
        >>> problem.evaluate(problem.greedy_plan()).cost
        30.0
    """

    name: str
    cost: Callable[[PlanMetrics], Any]
    lower_bound: Callable[[ObjectiveContext], float]
    ceiling: Callable[[ObjectiveContext], float | None]
    needs_time: bool = True
    needs_memory: bool = True
    greedy_planner: str = "runtime"
    description: str = ""
    unit: str = ""
    needs_loads: bool = False

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle and copy a built-in objective by name, so that it stays the same object."""
        is_built_in = OBJECTIVES.get(self.name) is self
        return (find_objective, (self.name,)) if is_built_in else super().__reduce_ex__(protocol)


MAX_SLOWDOWN = 20
"""With recomputation, runtimes are scored up to this multiple of the worst runtime without it."""


def _runtime_ceiling(context: ObjectiveContext) -> float:
    return bounds.worst_runtime(context.tables) * (MAX_SLOWDOWN if context.recompute else 1)


def _memory_ceiling(context: ObjectiveContext) -> float | None:
    if not isinstance(limits := context.hardware.memory_limit, tuple):
        return None  # Under one common limit, every infeasible peak is above every feasible one.
    return min(float(max(limit or np.inf for limit in limits)), bounds.worst_memory(context.tables))


def _load_bound(context: ObjectiveContext) -> float:
    return bounds.load_bound(context.tables, context.hardware.speeds)


RUNTIME = Objective(
    "runtime",
    attrgetter("runtime"),
    attrgetter("runtime_bound"),
    _runtime_ceiling,
    needs_memory=False,
    description="runtime",
)
PEAK_MEMORY = Objective(
    "peak_memory",
    attrgetter("peak_memory"),
    attrgetter("memory_bound"),
    _memory_ceiling,
    needs_time=False,
    greedy_planner="peak_memory",
    description="peak memory",
    unit="bytes",
)
THROUGHPUT = Objective(
    "throughput",
    attrgetter("time_per_sample"),
    _load_bound,
    _runtime_ceiling,
    needs_time=False,
    needs_memory=False,
    greedy_planner="throughput",
    description="time per sample",
    needs_loads=True,
)
OBJECTIVES = {objective.name: objective for objective in (RUNTIME, PEAK_MEMORY, THROUGHPUT)}
"""The built-in objectives by name."""
GREEDY_PLANNERS = ("runtime", "peak_memory")


def find_objective(objective: str | Objective) -> Objective:
    """Look up a built-in objective by name, or validate a custom one.

    Args:
        objective: `"runtime"`, `"peak_memory"`, `"throughput"` or an `Objective`.

    Returns:
        The objective.

    Raises:
        InputError: If a name is unknown, or a custom objective uses a built-in name.
    """
    if not isinstance(objective, Objective):
        if not (isinstance(objective, str) and objective in OBJECTIVES):
            raise unknown_name("objective", objective, OBJECTIVES)
        return OBJECTIVES[objective]
    if OBJECTIVES.get(objective.name, objective) is not objective:  # Agents go by the name.
        raise InputError(f"{objective.name!r} is a built-in objective; give yours another name")
    planners = GREEDY_PLANNERS + ("throughput",) * objective.needs_loads
    if objective.greedy_planner not in planners:
        raise unknown_name("greedy planner", objective.greedy_planner, planners)
    return objective


class Scorer:
    """The conversion of one problem's simulation results to costs and scores.

    A feasible plan's score is its cost divided by the objective's lower bound. A plan that exceeds
    a memory limit scores higher than every feasible plan. Recomputation can make a plan arbitrarily
    slow, so under a limit its cost counts towards the score only up to the objective's ceiling.

    Attributes:
        bound: The objective's lower bound.
        limits: `[device]` The memory limits in bytes, infinite for no limit.
        whole_limits: The same limits as integers, with None for no limit.
    """

    def __init__(self, objective: Objective, context: ObjectiveContext) -> None:
        self._cost, self.bound = objective.cost, objective.lower_bound(context)
        self.whole_limits = limits = context.hardware.limits
        self.limits: Floats = np.array([limit or np.inf for limit in limits], np.float64)
        self._limit_list = [limit or 2**63 - 1 for limit in limits]
        self._exact_limits = np.array(self._limit_list)
        self._has_limit = context.hardware.memory_limit is not None
        ceiling = objective.ceiling(context) if self._has_limit else None
        self._cap = ceiling if context.recompute and ceiling is not None else np.inf
        self._penalty = None if ceiling is None else self._normalise(ceiling)

    def score_batch(self, runtimes: Floats, peaks: Ints, loads: Floats | None = None) -> Batch:
        """Score plans from the fields of their `PlanMetrics`."""
        feasible = self.fits(peaks) if self._has_limit else np.ones(len(peaks), dtype=np.bool_)
        costs = np.asarray(self._cost(PlanMetrics(runtimes, peaks, loads)), dtype=np.float64)
        scores = self._normalise(costs)
        if self._penalty is not None and not feasible.all():
            scores = np.where(feasible, scores, (self._penalty * peaks / self.limits).max(axis=1))
        return Batch(scores, costs, feasible)

    def score_plan(
        self, runtime: float, peaks: Sequence[int], load: float | None = None
    ) -> tuple[float, float, bool]:
        """Return one plan's score, cost and feasibility, ten times faster than a batch of one."""
        cost = self._cost(PlanMetrics(runtime, peaks, load))
        cost = cost.item() if isinstance(cost, np.generic) else cost
        feasible = not self._has_limit or all(map(le, peaks, self._limit_list))
        if feasible or (penalty := self._penalty) is None:
            return self._normalise(min(float(cost), self._cap)), cost, feasible
        pairs = zip(peaks, self.limits.tolist(), strict=True)
        return float(max([penalty * peak / limit for peak, limit in pairs])), cost, False

    def fits(self, peaks: Ints) -> Any:
        """Return whether peak memories, `[..., device]`, are within every device's limit."""
        return (peaks <= self._exact_limits).all(axis=-1)

    def _normalise(self, cost: Any) -> Any:
        """Divide by the lower bound or, if that is zero, add 1, so that 1 is always the best."""
        return cost / self.bound if self.bound else 1.0 + cost
