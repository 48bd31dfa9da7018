"""One environment as its compiled steps see it: the problem, the episode and the observation."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.csr import owners
from regal_env._jit.decorators import compiled
from regal_env._jit.handles import Handles
from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph, Op
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.bounds import input_sizes
from regal_env.graph.sim.episode import Episode, new_episode
from regal_env.graph.sim.simulator import Simulation, new_simulation
from regal_env.graph.sim.tables import Tables

Observation = dict[str, NDArray[Any]]
Features = NDArray[np.float32]
Flags = NDArray[np.int8]


class Guide(NamedTuple):
    """What observations and rewards need of a problem, besides its tables. No unit is zero."""

    order: Ints  # [op] in which GraphPlacement places them; empty for GraphSchedule
    input_size: Ints  # [op]
    path_before: Floats  # [op]
    path_after: Floats  # [op]
    limits: Floats  # [device]
    time_unit: float
    op_time_unit: float
    path_unit: float
    byte_unit: float
    latency: float
    bandwidth: float
    for_runtime: bool

    @classmethod
    def of(cls, problem: GraphProblem, *, ordered: bool) -> Self:
        return cls(
            order=_checked_order(problem) if ordered else np.empty(0, dtype=np.int64),
            input_size=input_sizes(problem.tables),
            path_before=problem.path_before,
            path_after=problem.path_after,
            limits=problem.limits,
            time_unit=problem.runtime_bound or 1.0,
            op_time_unit=float(problem.tables.cost.max()) or 1.0,
            path_unit=problem.critical_path or 1.0,
            byte_unit=float(problem.memory_bound) or 1.0,
            latency=float(problem.hardware.latency),
            bandwidth=float(problem.hardware.bandwidth or np.inf),
            for_runtime=problem.objective == "runtime",
        )


def _checked_order(problem: GraphProblem) -> Ints:
    """A copy of `greedy_order`, which users can reach and compiled code indexes with."""
    tables, order = problem.tables, np.array(problem.greedy_order, dtype=np.int64)
    position = order.argsort()
    if not (
        np.array_equal(order[position], np.arange(len(tables.cost)))
        and (position[owners(tables.successor_start)] < position[tables.successors]).all()
    ):
        raise InputError("the problem's greedy_order was changed, and isn't a topological order")
    return order


class Screen(NamedTuple):
    """The arrays of an observation, which steps keep up to date. Any that it lacks is empty."""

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


class Task(NamedTuple):
    """What doesn't change in an episode. Many environments may play one."""

    tables: Tables
    guide: Guide


class Stage(NamedTuple):
    """An environment's own arrays, which serve one episode after another."""

    episode: Episode
    screen: Screen
    times: Floats  # [2, device] working space
    incoming: Ints  # [device] working space

    @classmethod
    def new(cls, room: Tables, screen: Screen) -> Self:
        devices = room.cost.shape[1]
        working = np.empty((2, devices)), np.empty(devices, dtype=np.int64)
        return cls(new_episode(room), screen, *working)


class Scene(NamedTuple):
    """A task on a stage."""

    tables: Tables
    guide: Guide
    episode: Episode
    screen: Screen
    times: Floats
    incoming: Ints


def _examples() -> tuple[Task, Stage, Simulation]:
    problem = GraphProblem(Graph((Op(0),)))
    task = Task(problem.tables, Guide.of(problem, ordered=False))
    return task, Stage.new(task.tables, Screen()), new_simulation(task.tables)


_task, _stage, _simulation = _examples()
TASKS, STAGES, SIMULATIONS = Handles(_task), Handles(_stage), Handles(_simulation)
_put_task, _put_stage, _put_simulation = TASKS.put, STAGES.put, SIMULATIONS.put


@compiled
def put_task(handle: Ints, task: Task) -> None:
    _put_task(handle, task)


@compiled
def put_stage(handle: Ints, stage: Stage) -> None:
    _put_stage(handle, stage)


@compiled
def put_simulation(handle: Ints, simulation: Simulation) -> None:
    _put_simulation(handle, simulation)
