"""The interface between Python and the compiled steps of the graph environments.

Passing an environment's fifty arrays to compiled code would take longer than a step, so they are
passed as handles (see `_jit/handles.py`). Only this module and `recompute/steps.py` use handles.
The environments hold a `NativeRef` to their arrays, and give it to a `StepBatch`.
"""

from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import compiled, inner
from regal_env._jit.handles import Handles
from regal_env.envs.graph.context import (
    EnvState,
    ObservationBuffers,
    ObservationScales,
    StaticData,
    StepContext,
)
from regal_env.envs.graph.throughput.arrays import PipelineData, PipelineState
from regal_env.graph.graph import Graph, Op
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.episode import Episode
from regal_env.graph.sim.rules import peak_of, runtime_of
from regal_env.graph.sim.simulator import Steps, simulate_plan
from regal_env.graph.sim.tables import Tables

T = TypeVar("T", StaticData, EnvState)

StepArrays = tuple[Ints, Ints, Ints, Floats, Bools]
"""A `StepBatch` as a plain tuple, `batch[:]`, which saves numba a microsecond on each call."""

# A handle type is defined by an example value.
_example = GraphProblem(Graph((Op(0),)))
_scales = ObservationScales.from_problem(_example, ordered=False)
_STATIC = Handles(StaticData(_example.tables, _scales, PipelineData()))
_STATES = Handles(EnvState.new(_example.tables, ObservationBuffers()))
_put_static, _get_static, _put_state, _get_state = (
    _STATIC.put,
    _STATIC.get,
    _STATES.put,
    _STATES.get,
)


@compiled
def _store_static(handle: Ints, static: StaticData) -> None:
    _put_static(handle, static)


@compiled
def _store_state(handle: Ints, state: EnvState) -> None:
    _put_state(handle, state)


_KINDS: dict[type, Any] = {StaticData: (_STATIC, _store_static), EnvState: (_STATES, _store_state)}


class NativeRef(Generic[T]):
    """A reference through which compiled code reads a tuple of arrays, and which keeps it alive.

    It holds addresses, so its owner must create a new one instead of copying or pickling it.
    """

    def __init__(self, value: T) -> None:
        handles, store = _KINDS[type(value)]
        self.value: T = value
        (self.handle,) = handles.new(1)
        store(self.handle, value)


class StepBatch(NamedTuple):
    """The inputs and outputs of one step in each of several environments.

    A step skips the environments whose episodes have ended.
    """

    static: Ints  # [env, word] a handle to each `StaticData`
    states: Ints  # [env, word] a handle to each `EnvState`
    actions: Ints  # [env] the requested actions, which the step replaces with those taken
    rewards: Floats  # [env] after a last step, the caller must still subtract the plan's score
    ended: Bools  # [env] also True before the first reset

    @classmethod
    def new(cls, count: int) -> Self:
        """Allocate a batch of `count` environments, none of which has an episode yet."""
        actions, ended = np.zeros(count, dtype=np.int64), np.ones(count, dtype=np.bool_)
        return cls(_STATIC.new(count), _STATES.new(count), actions, np.zeros(count), ended)

    def view(self, env: int) -> "StepBatch":
        """Return a batch of one environment that shares this batch's arrays."""
        return StepBatch._make(array[env : env + 1] for array in self)

    def bind(self, static: NativeRef[StaticData], state: NativeRef[EnvState]) -> None:
        """Give the batch's first environment its problem data and its mutable state.

        The batch holds only raw references, so the caller must keep both alive until the episode
        ends.
        """
        self.static[0], self.states[0] = static.handle, state.handle


@inner
def tables_at(handle: Ints) -> Tables:
    """Return the tables that the `handle` of a `NativeRef[StaticData]` refers to."""
    return _get_static(handle).tables


@inner
def step_context(batch: StepBatch, env: int) -> StepContext:
    """Return the arrays of one environment of a batch."""
    static: StaticData = _get_static(batch.static[env])
    state: EnvState = _get_state(batch.states[env])
    return StepContext(
        static.tables, static.scales, state.episode, state.buffers, state.times, state.incoming
    )


@inner
def pipeline_arrays(batch: StepBatch, env: int) -> tuple[PipelineData, PipelineState]:
    """Return the additional arrays of one environment whose objective is throughput."""
    return _get_static(batch.static[env]).pipeline, _get_state(batch.states[env]).pipeline


@compiled
def simulate_episode(batch: StepBatch) -> float:
    """Simulate the steps that the batch's first environment has taken, and return the runtime."""
    static: StaticData = _get_static(batch.static[0])
    state: EnvState = _get_state(batch.states[0])
    steps, count = state.episode.steps, state.episode.num_steps[0]
    taken = Steps(steps.item[:count], steps.device[:count])
    return simulate_plan(static.tables, taken, state.simulation)


@inner
def partial_score(scales: ObservationScales, episode: Episode) -> float:
    """Return the partial plan's cost divided by the lower bound. It is 0 before the first step."""
    if scales.for_runtime:
        return runtime_of(episode.machine) / scales.time_unit
    return peak_of(episode.machine) / scales.byte_unit


@inner
def write_reward(batch: StepBatch, env: int, context: StepContext, before: float) -> None:
    """Store a step's reward, and whether the step ended the episode.

    `before` is the partial plan's cost before the step, divided by the lower bound.
    """
    batch.ended[env] = ended = context.episode.num_run[0] == len(context.tables.cost)
    batch.rewards[env] = (
        before if ended else before - partial_score(context.scales, context.episode)
    )
