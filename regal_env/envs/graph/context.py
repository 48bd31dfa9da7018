"""The named tuples through which compiled steps read a problem, an episode and an observation."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.csr import owners
from regal_env.core.errors import InputError
from regal_env.envs.graph.throughput.arrays import PipelineData, PipelineState
from regal_env.envs.graph.throughput.order import pipeline_order
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.bounds import input_sizes
from regal_env.graph.sim.episode import Episode, new_episode
from regal_env.graph.sim.simulator import Simulation, new_simulation
from regal_env.graph.sim.tables import Tables
from regal_env.graph.topology import BANDWIDTH, LATENCY

Observation = dict[str, NDArray[Any]]
Features = NDArray[np.float32]
Flags = NDArray[np.int8]


class ObservationScales(NamedTuple):
    """The constants of a problem that observations and rewards need, besides its tables.

    The `_unit` fields are what times and sizes are divided by, and none of them is zero.
    """

    order: Ints  # [op] the order in which GraphPlacement places ops; empty for GraphSchedule
    input_size: Ints  # [op] the total size of its inputs
    path_before: Floats  # [op] the cost of the longest path that leads to the op
    path_after: Floats  # [op] the cost of the longest path that starts with the op
    limits: Floats  # [device] the memory limit, or infinity
    time_unit: float  # the lower bound on runtime
    op_time_unit: float  # the largest cost of an op
    path_unit: float  # the cost of the critical path
    byte_unit: float  # the lower bound on peak memory
    latency: float  # the mean over all pairs of devices
    bandwidth: float  # the harmonic mean over all pairs of devices
    for_runtime: bool  # whether the objective is runtime

    @classmethod
    def from_problem(cls, problem: GraphProblem, *, ordered: bool) -> Self:
        order = np.empty(0, dtype=np.int64)
        if ordered:
            ops = pipeline_order(problem) if problem.pipeline else problem.greedy_order
            order = checked_order(problem.tables, ops, "problem's greedy_order")
        latency, bandwidth = _mean_link(problem)
        return cls(
            order=order,
            input_size=input_sizes(problem.tables),
            path_before=problem.path_before,
            path_after=problem.path_after,
            limits=problem.limits,
            time_unit=problem.runtime_bound or 1.0,
            op_time_unit=float(problem.tables.cost.max()) or 1.0,
            path_unit=problem.critical_path or 1.0,
            byte_unit=float(problem.memory_bound) or 1.0,
            latency=latency,
            bandwidth=bandwidth,
            for_runtime=problem.objective == "runtime",
        )


def _mean_link(problem: GraphProblem) -> tuple[float, float]:
    """Return the latency and the bandwidth that give the mean time of a send over all pairs."""
    pair_costs, hardware = problem.tables.pair_costs, problem.hardware
    if not len(pair_costs):
        latency, bandwidth = cast("tuple[float, float]", (hardware.latency, hardware.bandwidth))
        return float(latency), float(bandwidth or np.inf)
    pairs = pair_costs[~np.eye(len(pair_costs), dtype=np.bool_)]
    time_per_byte = float((1 / pairs[:, BANDWIDTH]).mean())
    return float(pairs[:, LATENCY].mean()), 1 / time_per_byte if time_per_byte else np.inf


def checked_order(tables: Tables, ops: Ints | Sequence[int], name: str) -> Ints:
    """Return a validated copy of an order of ops, which users can edit and compiled code trusts."""
    order = np.array(ops, dtype=np.int64)
    position = order.argsort()
    if not (
        np.array_equal(order[position], np.arange(len(tables.cost)))
        and (position[owners(tables.successor_start)] < position[tables.successors]).all()
    ):
        raise InputError(f"the {name} was changed, and isn't a topological order")
    return order


class ObservationBuffers(NamedTuple):
    """The arrays that steps write an observation to. Those that it doesn't include are empty."""

    op_features: Features = np.empty((0, 0), np.float32)
    op_costs: Features = np.empty((0, 0), np.float32)
    op_devices: Flags = np.empty((0, 0), np.int8)
    tensor_features: Features = np.empty((0, 0), np.float32)
    tensor_devices: Flags = np.empty((0, 0), np.int8)
    device_features: Features = np.empty((0, 0), np.float32)
    edges: NDArray[np.int32] = np.empty((0, 0), np.int32)
    edge_mask: Flags = np.empty(0, np.int8)
    graph_features: Features = np.empty(0, np.float32)
    action_mask: Flags = np.empty(0, np.int8)
    next_op: Flags = np.empty(0, np.int8)
    preview: Features = np.empty((0, 0), np.float32)
    progress: Features = np.empty(0, np.float32)
    link_clocks: Features = np.empty((0, 0), np.float32)
    load_features: Features = np.empty((0, 0), np.float32)
    load_preview: Features = np.empty((0, 0), np.float32)
    link_loads: Features = np.empty((0, 0), np.float32)

    @classmethod
    def of(cls, observation: Observation) -> Self:
        """Select the arrays that compiled code writes, which are all but the links' constants."""
        return cls(**{name: observation[name] for name in cls._fields if name in observation})


class StaticData(NamedTuple):
    """The problem data that is constant during an episode. Many environments can share it."""

    tables: Tables
    scales: ObservationScales
    pipeline: PipelineData


class EnvState(NamedTuple):
    """One environment's mutable arrays, which are reused from one episode to the next."""

    episode: Episode
    buffers: ObservationBuffers
    times: Floats  # [2, device] scratch space for previewing a placement
    incoming: Ints  # [device] scratch space for previewing a placement
    simulation: Simulation  # where the finished plan is simulated
    pipeline: PipelineState

    @classmethod
    def new(cls, largest: Tables, buffers: ObservationBuffers) -> Self:
        """Allocate the state for any problem whose dimensions don't exceed the given tables'."""
        devices = largest.cost.shape[1]
        scratch = np.empty((2, devices)), np.empty(devices, dtype=np.int64)
        pipeline = PipelineState.new(largest) if len(buffers.load_features) else PipelineState()
        return cls(new_episode(largest), buffers, *scratch, new_simulation(largest), pipeline)


class StepContext(NamedTuple):
    """One environment's problem data and mutable state, as a step function uses them."""

    tables: Tables
    scales: ObservationScales
    episode: Episode
    buffers: ObservationBuffers
    times: Floats
    incoming: Ints
