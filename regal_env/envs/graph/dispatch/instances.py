"""A problem in the form that GraphDispatch plays it."""

from copy import deepcopy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env.envs.graph.dispatch.arena import Arena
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
from regal_env.graph.objective import Objective, ObjectiveContext, Scorer
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.steps import Steps


class PackedGraph:
    """What all the problems of one graph share, if they have the same pins and groups.

    Attributes:
        graph: The graph.
        tables: The tables of one of the problems, whose times don't apply to the others.
        data: The arrays that compiled steps read.
    """

    def __init__(self, problem: GraphProblem, arena: Arena | None = None) -> None:
        if not problem.tables.cost.flags.writeable:
            # Ray unpickles arrays as read-only, which numba treats as a different type.
            problem = deepcopy(problem)
        self.graph, self.tables = problem.graph, problem.tables
        data = pack_graph(problem.graph.arrays, problem.tables)
        self.data = Reference(arena.copy(data) if arena else data)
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
        arena: Where to allocate the hardware's arrays.
    """

    __slots__ = ("capacity", "data", "hardware", "memory_limit", "overlapped", "packed", "scorer")

    def __init__(
        self,
        packed: PackedGraph,
        objective: Objective,
        context: ObjectiveContext,
        log_rewards: bool,
        arena: Arena | None = None,
    ) -> None:
        graph, self.packed, self.hardware = packed.data.value, packed, context.hardware
        data = pack_hardware(graph, objective, context, log_rewards=log_rewards)
        self.data = Reference(arena.copy(data) if arena else data)
        self.capacity = capacity_of(graph, data)
        self.scorer, self.overlapped = Scorer(objective, context), context.tables.overlapped
        self.memory_limit = min(limit or np.inf for limit in self.hardware.limits)

    @classmethod
    def of(cls, problem: GraphProblem, log_rewards: bool = True) -> Self:
        """Create the instance of a problem whose objective is runtime or peak memory.

        Args:
            problem: The problem.
            log_rewards: As for the constructor.

        Returns:
            The instance.
        """
        objective = problem.objective_definition
        return cls(PackedGraph(problem), objective, context_of(problem), log_rewards)

    def new_dispatch(self) -> Dispatch:
        """Allocate an episode for the compiled functions, which must `restart` it.

        Returns:
            The episode's arrays.
        """
        return Dispatch(self.packed.data.value, self.data.value, new_state(self.capacity))

    def steps_of(self, state: EpisodeState) -> Steps:
        """Return the steps that an episode of this instance has taken.

        Args:
            state: The episode's state.

        Returns:
            The steps, in the graph's own numbering.
        """
        log = step_log(state)
        items = self.packed.items[log["subject"] + self.capacity.ops * log["is_send"]]
        return Steps(items, log["device_id"].astype(np.int64))

    def decisions_of(self, steps: Steps) -> Ints:
        """Convert the steps of a plan to decisions.

        Args:
            steps: The steps, in the graph's own numbering.

        Returns:
            `[step, 3]` The kind, the subject and the device of the decision for each step.
        """
        ops, subjects = self.packed.data.value.ops, self.packed.positions[steps.item]
        kinds = np.where(steps.item < len(ops), RUN, SEND)
        runs = np.flatnonzero(kinds == RUN)
        deferred = runs[ops["is_deferred"][subjects[runs]]]
        kinds[deferred], subjects[deferred] = PLACE, ops["first_output"][subjects[deferred]]
        return np.column_stack((kinds, subjects, steps.device))


def step_log(state: EpisodeState) -> Records:
    """Return a view of the records of the steps that an episode has taken."""
    return state.steps[: state.progress["steps"][0]]


def context_of(problem: GraphProblem) -> ObjectiveContext:
    """Return the facts about a problem that its objective's bounds depend on."""
    bounds = problem.runtime_bound, problem.memory_bound, problem.recompute
    return ObjectiveContext(problem.tables, problem.hardware, *bounds)
