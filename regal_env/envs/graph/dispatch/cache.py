"""What the GraphDispatch environments of a batch share between episodes."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled
from regal_env._jit.intrinsics import nonnegative
from regal_env.core.errors import InputError
from regal_env.envs.graph.dispatch.arena import Arena
from regal_env.envs.graph.dispatch.arrays import Capacity, EpisodeState, Records, new_state
from regal_env.envs.graph.dispatch.batch import Reference
from regal_env.envs.graph.dispatch.instances import (
    Instance,
    PackedGraph,
    PlanResult,
    context_of,
    step_log,
)
from regal_env.envs.graph.problem_source import Draw
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.simulator import Simulation, new_simulation, simulate_memory
from regal_env.graph.sim.steps import Steps, max_steps
from regal_env.graph.sim.tables import Tables
from regal_env.graph.units import parse_bytes

# The memory of a cached graph and of each of its ops, tensors and edges, and of an instance.
_BYTES_PER_GRAPH, _BYTES_PER_ITEM, _BYTES_PER_INSTANCE = 12_000, 130, 3_000


@compiled
def _simulate_memory(
    tables: Tables, log: Records, items: Ints, steps: Steps, starts: Floats, simulation: Simulation
) -> None:
    """Fill `steps` and `starts`, and run the simulator's memory pass on the episode's own times."""
    for index in range(len(log)):
        step = log[index]
        item = items[nonnegative(step.subject + len(tables.cost) * step.is_send)]
        steps.item[index], steps.device[index], starts[index] = item, step.device_id, step.start
        simulation.times[2 * index], simulation.times[2 * index + 1] = step.start, step.end
        if not step.is_send:
            simulation.machine.placement[nonnegative(item)] = step.device_id
    simulate_memory(tables, steps, simulation)


class InstanceCache:
    """The instances that an environment has played, and working arrays for its episodes.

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
        self._idle_states: dict[Capacity, list[Reference[EpisodeState]]] = defaultdict(list)
        self._arena, self._state_arena = Arena(), Arena()

    def __reduce__(self) -> tuple[Any, ...]:
        return InstanceCache, (self._max_bytes, self.log_rewards)

    def instance(self, draw: Draw) -> Instance:
        """Return the instance of a draw, and create it unless it is cached."""
        packed, instances = self._graphs.get(draw.graph_key) or (None, {})
        if instance := instances.get(draw.key):
            return instance
        if packed and draw.key is not None and not packed.graph.groups:
            problem = GraphProblem(packed.graph, **draw.settings)  # This spares loading the graph.
        else:
            problem = draw.problem()
        if draw.graph_key is None or not self._max_bytes:
            return Instance.of(problem, self.log_rewards)
        instance = Instance(
            packed or PackedGraph(problem, self._arena),
            problem.objective_definition,
            context_of(problem),
            self.log_rewards,
            None if draw.key is None else self._arena,
        )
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

    def take_state(self, needed: Capacity) -> tuple[Capacity, Reference[EpisodeState]]:
        """Return an episode's arrays, which aren't in use, with their capacity.

        Capacities are powers of two, so that the episodes of different graphs reuse the arrays.
        """
        items = 1 << max(needed.ops, needed.tensors, 256).bit_length()
        edges = max(4 * items, 1 << needed.edges.bit_length())
        capacity = Capacity(items, items, edges, needed.devices, needed.links)
        if idle := self._idle_states[capacity]:
            return capacity, idle.pop()
        return capacity, Reference(new_state(capacity, self._state_arena.zeros))

    def return_state(self, capacity: Capacity, state: Reference[EpisodeState]) -> None:
        """Keep a result of `take_state` for another episode."""
        self._idle_states[capacity].append(state)

    def evaluate(self, instance: Instance, state: EpisodeState) -> tuple[PlanResult, Steps, Floats]:
        """Return a finished episode's exact results, its steps and their start times."""
        ops, _, _, devices, _ = instance.capacity
        # The memory pass reads only the shape of the costs, and whether to go in order of time.
        costs: Floats = np.empty((ops, devices))
        tables = instance.packed.tables._replace(
            cost=costs, overlapped=instance.overlapped, queued=False, staged=False
        )
        simulation, log = self._simulation_for(tables), step_log(state)
        steps = Steps(np.empty(len(log), np.int64), np.empty(len(log), np.int64))
        starts = np.empty(len(log))
        _simulate_memory(tables, log, instance.packed.items, steps, starts, simulation)
        peaks = (simulation.machine.most_held + simulation.machine.persistent).tolist()
        runtime = state.progress["runtime"].item()
        score, cost, feasible = instance.scorer.score_plan(runtime, peaks)
        return PlanResult(float(cost), score, feasible, runtime, max(peaks)), steps, starts

    def _simulation_for(self, tables: Tables) -> Simulation:
        """Return working arrays that are large enough, reusing those of earlier plans."""
        (ops, devices), tensors = tables.cost.shape, len(tables.size)
        if old := self._simulations.get(devices):
            fits = len(old.ended) >= ops and len(old.last_use) >= tensors
            if fits and len(old.in_use) >= max_steps(tables):
                return old
            ops, tensors = max(ops, len(old.ended)), max(tensors, len(old.last_use))
        costs, sizes = np.empty((ops, devices)), np.empty(tensors, np.int64)
        largest = tables._replace(cost=costs, size=sizes, overlapped=True)
        self._simulations[devices] = new_simulation(largest)
        return self._simulations[devices]


def _graph_bytes(packed: PackedGraph) -> int:
    ops, tensors, edges = packed.data.value[:3]
    return _BYTES_PER_GRAPH + _BYTES_PER_ITEM * (len(ops) + len(tensors) + len(edges))
