"""A problem in the form that GraphDispatch plays it, and the cache of such instances."""

from collections.abc import Hashable
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled
from regal_env.core.errors import InputError
from regal_env.envs.graph.dispatch.arrays import (
    Dispatch,
    EpisodeState,
    Records,
    capacity_of,
    new_state,
)
from regal_env.envs.graph.dispatch.batch import Reference
from regal_env.envs.graph.dispatch.layout import PLACE, RUN, SEND
from regal_env.envs.graph.dispatch.packing import pack_graph, pack_hardware
from regal_env.envs.graph.problem_source import Draw
from regal_env.graph.objective import Objective, ObjectiveContext, Scorer
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.simulator import Simulation, new_simulation, simulate_memory
from regal_env.graph.sim.steps import Steps, max_steps
from regal_env.graph.sim.tables import Tables
from regal_env.graph.units import parse_bytes

# The memory of a cached graph and of each of its ops, tensors and edges, and of an instance.
_BYTES_PER_GRAPH, _BYTES_PER_ITEM, _BYTES_PER_INSTANCE = 12_000, 130, 3_000


class PackedGraph:
    """What all the problems of one graph share, if they have the same pins and groups.

    Attributes:
        graph: The graph.
        tables: The tables of one of the problems, whose times don't apply to the others.
        data: The arrays that compiled steps read.
    """

    def __init__(self, problem: GraphProblem) -> None:
        if not problem.tables.cost.flags.writeable:
            # Ray unpickles arrays as read-only, which numba treats as a different type.
            problem = deepcopy(problem)
        self.graph, self.tables = problem.graph, problem.tables
        self.data = Reference(pack_graph(problem.graph.arrays, problem.tables))
        ops, tensors = self.data.value.ops, self.data.value.tensors
        self.items = np.concatenate((ops["index"], len(ops) + tensors["index"])).astype(np.int64)
        """The `Steps.item` of each packed op, and then of each packed tensor."""

    @cached_property
    def positions(self) -> Ints:
        """The packed number of the op or the tensor of each `Steps.item`."""
        positions, num_ops = np.argsort(self.items), len(self.data.value.ops)
        positions[num_ops:] -= num_ops
        return positions


class PlanResult(NamedTuple):
    """What the simulator and the scorer give for a finished plan."""

    cost: float
    score: float
    feasible: bool
    runtime: float
    peak_memory: int


class Instance:
    """A graph on particular hardware. It is much smaller than a `GraphProblem`.

    Args:
        packed: The graph.
        objective: The objective, which is runtime or peak memory.
        context: The problem's tables, hardware and bounds. The tables aren't kept.
        log_rewards: Whether rewards sum to minus the logarithm of the score, or to minus the score.
    """

    __slots__ = ("capacity", "data", "hardware", "memory_limit", "overlapped", "packed", "scorer")

    def __init__(
        self,
        packed: PackedGraph,
        objective: Objective,
        context: ObjectiveContext,
        log_rewards: bool,
    ) -> None:
        graph, self.packed, self.hardware = packed.data.value, packed, context.hardware
        self.data = Reference(pack_hardware(graph, objective, context, log_rewards=log_rewards))
        self.capacity = capacity_of(graph, self.data.value)
        self.scorer, self.overlapped = Scorer(objective, context), context.tables.overlapped
        self.memory_limit = min(limit or np.inf for limit in self.hardware.limits)

    @classmethod
    def of(
        cls, problem: GraphProblem, log_rewards: bool = True, packed: PackedGraph | None = None
    ) -> Self:
        """Create a problem's instance, and pack its graph unless that is given."""
        bounds = problem.runtime_bound, problem.memory_bound, problem.recompute
        context = ObjectiveContext(problem.tables, problem.hardware, *bounds)
        return cls(
            packed or PackedGraph(problem), problem.objective_definition, context, log_rewards
        )

    def new_dispatch(self) -> Dispatch:
        """Allocate an episode for the functions of `episode.py`, which must `restart` it."""
        return Dispatch(self.packed.data.value, self.data.value, new_state(self.capacity))

    def steps_of(self, state: EpisodeState) -> Steps:
        """Return the steps that an episode of this instance has taken."""
        log = step_log(state)
        items = self.packed.items[log["subject"] + self.capacity.ops * log["is_send"]]
        return Steps(items, log["device"].astype(np.int64))

    def decisions_of(self, steps: Steps) -> Ints:
        """Return `[step, 3]` the kind, the subject and the device of the decision for each step."""
        ops, subjects = self.packed.data.value.ops, self.packed.positions[steps.item]
        kinds = np.where(steps.item < len(ops), RUN, SEND)
        runs = np.flatnonzero(kinds == RUN)
        deferred = runs[ops["is_deferred"][subjects[runs]]]
        kinds[deferred], subjects[deferred] = PLACE, ops["first_output"][subjects[deferred]]
        return np.column_stack((kinds, subjects, steps.device))


def step_log(state: EpisodeState) -> Records:
    """Return a view of the records of the steps that an episode has taken."""
    return state.steps[: state.progress["steps"][0]]


@compiled
def _simulate_memory(tables: Tables, steps: Steps, log: Records, simulation: Simulation) -> None:
    """Run the simulator's memory pass, on the times that the episode has already computed."""
    for step in range(len(log)):
        simulation.times[2 * step], simulation.times[2 * step + 1] = log[step].start, log[step].end
        if not log[step].is_send:
            simulation.machine.placement[steps.item[step]] = steps.device[step]
    simulate_memory(tables, steps, simulation)


class InstanceCache:
    """The instances that an environment has played, which a batch of environments shares.

    A copy starts empty. When the cache is full, the graphs that were added first are evicted.

    Args:
        size: The approximate memory limit, in bytes or with a unit.
        log_rewards: As for `Instance`.
    """

    def __init__(self, size: float | str, log_rewards: bool) -> None:
        try:
            self._max_bytes = parse_bytes(size) if size != 0 else 0
        except InputError:
            raise InputError(f"cache must be a size such as '1GiB', not {size!r}") from None
        self.log_rewards, self._bytes = log_rewards, 0
        self._graphs: dict[Hashable, tuple[PackedGraph, dict[Hashable, Instance]]] = {}
        self._simulations: dict[int, Simulation] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return InstanceCache, (self._max_bytes, self.log_rewards)

    def instance(self, draw: Draw) -> Instance:
        """Return the instance of a draw, and create it unless it is cached."""
        packed, instances = self._graphs.get(draw.graph_key) or (None, {})
        if instance := instances.get(draw.key):
            return instance
        instance = Instance.of(draw.problem(), self.log_rewards, packed)
        if draw.graph_key is None:
            return instance
        if packed is None:
            self._graphs[draw.graph_key] = instance.packed, instances
            self._bytes += _graph_bytes(instance.packed)
        if draw.key is not None:
            instances[draw.key] = instance
            self._bytes += _BYTES_PER_INSTANCE
        while self._bytes > self._max_bytes:
            oldest, of_oldest = self._graphs.pop(next(iter(self._graphs)))
            self._bytes -= _graph_bytes(oldest) + _BYTES_PER_INSTANCE * len(of_oldest)
        return instance

    def evaluate(self, instance: Instance, state: EpisodeState, steps: Steps) -> PlanResult:
        """Find the exact peak memory and the score of a finished episode, whose steps are given."""
        ops, _, _, devices, _ = instance.capacity
        # The memory pass reads no time from the tables, and only the shape of the costs.
        costs: Floats = np.empty((ops, devices))
        tables = instance.packed.tables._replace(cost=costs, overlapped=instance.overlapped)
        simulation = self._simulation_for(tables)
        _simulate_memory(tables, steps, step_log(state), simulation)
        peaks = (simulation.machine.most_held + simulation.machine.persistent).tolist()
        runtime = state.progress["runtime"].item()
        score, cost, feasible = instance.scorer.score_plan(runtime, peaks)
        return PlanResult(float(cost), score, feasible, runtime, max(peaks))

    def _simulation_for(self, tables: Tables) -> Simulation:
        """Return working arrays that are large enough, reusing those of earlier plans."""
        (ops, devices), tensors = tables.cost.shape, len(tables.size)
        if old := self._simulations.get(devices):
            fits = len(old.ended) >= ops and len(old.last_use) >= tensors
            if fits and len(old.in_use) >= max_steps(tables):
                return old
            ops, tensors = max(ops, len(old.ended)), max(tensors, len(old.last_use))
        sizes = {"cost": np.empty((ops, devices)), "size": np.empty(tensors, np.int64)}
        largest = tables._replace(**sizes, overlapped=True, queued=False, staged=False)  # type: ignore[arg-type]
        self._simulations[devices] = new_simulation(largest)
        return self._simulations[devices]


def _graph_bytes(packed: PackedGraph) -> int:
    ops, tensors, edges = packed.data.value[:3]
    return _BYTES_PER_GRAPH + _BYTES_PER_ITEM * (len(ops) + len(tensors) + len(edges))
