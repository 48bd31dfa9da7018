"""The interface between Python and the compiled steps of a batch of GraphDispatch episodes.

Each episode's arrays are passed as three handles (see `_jit/handles.py`): one for its graph, one
for its hardware and one for its state.
"""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import compiled, inner
from regal_env._jit.handles import Handles
from regal_env.envs.graph.dispatch import arrays
from regal_env.envs.graph.dispatch.arrays import (
    Capacity,
    Dispatch,
    EpisodeState,
    Features,
    GraphData,
    HardwareData,
    Indices,
    Mask,
    new_state,
)
from regal_env.envs.graph.dispatch.episode import FIRST_PAGE, legal_action, take_action
from regal_env.envs.graph.dispatch.features import write_indices, write_mask, write_observation
from regal_env.envs.graph.dispatch.layout import CANDIDATE_FEATURES, GLOBAL_FEATURES, NUM_CANDIDATES
from regal_env.envs.graph.dispatch.prefetch import (
    prefetch_consumers,
    prefetch_neighbours,
    prefetch_page,
    prefetch_scalars,
)
from regal_env.envs.graph.dispatch.transitions import clear_plan, decide, is_complete, is_legal

Observation = dict[str, NDArray[Any]]
HandleRows = tuple[Ints, Ints, Ints]
T = TypeVar("T", GraphData, HardwareData, EpisodeState)

_NO_ACTION = -2


def _example_graph() -> GraphData:
    kinds = arrays.OP, arrays.TENSOR, arrays.EDGE, np.int32, np.int32
    lists: list[Any] = [np.zeros(1, kind) for kind in kinds]
    return GraphData._make([*lists, np.zeros((0, 0)), np.zeros(1, arrays.TOTALS)])


def _example_hardware() -> HardwareData:
    routes = np.zeros((0, 0, 1), np.int64)
    routes.flags.writeable = False
    devices, pairs = np.zeros(1, arrays.DEVICE), np.zeros(1, arrays.PAIR)
    return HardwareData(devices, pairs, routes, np.zeros(1, arrays.SETTINGS))


_GRAPHS, _HARDWARE = Handles(_example_graph()), Handles(_example_hardware())
_STATES = Handles(new_state(Capacity(1, 1, 1, 1, 1)))
_put_graph, _put_hardware, _put_state = _GRAPHS.put, _HARDWARE.put, _STATES.put
_get_graph, _get_hardware, _get_state = _GRAPHS.get, _HARDWARE.get, _STATES.get


@compiled
def _store_graph(handle: Ints, graph: GraphData) -> None:
    _put_graph(handle, graph)


@compiled
def _store_hardware(handle: Ints, hardware: HardwareData) -> None:
    _put_hardware(handle, hardware)


@compiled
def _store_state(handle: Ints, state: EpisodeState) -> None:
    _put_state(handle, state)


_KINDS: dict[type, Any] = {
    GraphData: (_GRAPHS, _store_graph),
    HardwareData: (_HARDWARE, _store_hardware),
    EpisodeState: (_STATES, _store_state),
}


class Reference(Generic[T]):
    """A tuple of arrays together with its handle. It holds addresses, so it can't be copied."""

    __slots__ = ("handle", "value")

    def __init__(self, value: T) -> None:
        handles, store = _KINDS[type(value)]
        self.value: T = value
        self.handle: Ints = handles.new(1)[0]
        store(self.handle, value)


@inner
def _dispatch_at(handles: HandleRows, env: int) -> Dispatch:
    graphs, hardware, states = handles
    return Dispatch(_get_graph(graphs[env]), _get_hardware(hardware[env]), _get_state(states[env]))


@compiled
def _advance(
    handles: HandleRows,
    actions: Ints,
    rewards: Floats,
    ended: Bools,
    first: int,
    end: int,
    candidates: Features,
    global_features: Features,
    masks: Mask,
    first_row: int,
) -> None:
    """Take each running episode's action, and write the observations from `first_row` on.

    This is the only entry point that chooses candidates and computes features, which take most of
    the time to compile.
    """
    for env in range(first, end):
        row = first_row + env - first
        if env + 4 < end:  # These read what was prefetched for that episode before.
            prefetch_scalars(_dispatch_at(handles, env + 4))
            prefetch_page(_dispatch_at(handles, env + 3))
            prefetch_neighbours(_dispatch_at(handles, env + 2))
            prefetch_consumers(_dispatch_at(handles, env + 2))
        dispatch, action, reward = _dispatch_at(handles, env), actions[env], 0.0
        if action == FIRST_PAGE or (action >= 0 and not ended[env]):
            if action >= 0:
                actions[env] = action = legal_action(dispatch, action)
            reward = take_action(dispatch, action)
            ended[env] = is_complete(dispatch)
        rewards[env] = reward
        write_observation(dispatch, candidates[row], global_features[row], masks[row])


@compiled
def _take_decisions(handles: HandleRows, env: int, decisions: Ints) -> bool:
    """Empty an episode's plan and take decisions. Return False at the first that is illegal."""
    dispatch = _dispatch_at(handles, env)
    clear_plan(dispatch)
    for row in range(len(decisions)):
        kind, subject, device = decisions[row, 0], decisions[row, 1], decisions[row, 2]
        if not is_legal(dispatch, kind, subject, device):
            return False
        decide(dispatch, kind, subject, device)
    return True


@compiled
def _write_masks(handles: HandleRows, first: int, masks: Mask) -> None:
    for row in range(len(masks)):
        write_mask(_dispatch_at(handles, first + row), masks[row])


@compiled
def _write_indices(handles: HandleRows, first: int, indices: Indices) -> None:
    for row in range(len(indices)):
        write_indices(_dispatch_at(handles, first + row), indices[row])


@compiled
def accept_actions(given: Ints, requested: Ints, actions: Ints) -> bool:
    """Copy a batch's actions twice, and return whether they are all in the action space."""
    are_valid = True
    for env in range(len(actions)):
        actions[env] = requested[env] = action = given[env]
        are_valid &= (action >= 0) & (action < NUM_CANDIDATES)
    return are_valid


@compiled
def compare_with_last_step(
    requested: Ints, actions: Ints, is_replaced: Bools, had_ended: Bools, ended: Bools, out: Bools
) -> bool:
    """Flag the replaced actions, and in `out` the new ends. Return whether any has ended."""
    is_any_ended = False
    for env in range(len(actions)):
        is_replaced[env], out[env] = actions[env] != requested[env], ended[env] > had_ended[env]
        is_any_ended |= ended[env]
    return is_any_ended


class ObservationArrays(NamedTuple):
    """The observations of several episodes, in the layout that compiled code writes."""

    candidates: Features  # [row, candidate * feature]
    global_features: Features
    masks: Mask

    @classmethod
    def new(cls, rows: int) -> "ObservationArrays":
        """Allocate arrays that have yet to be written."""
        return cls(
            np.empty((rows, NUM_CANDIDATES * len(CANDIDATE_FEATURES)), np.float32),
            np.empty((rows, len(GLOBAL_FEATURES)), np.float32),
            np.empty((rows, NUM_CANDIDATES), np.int8),
        )

    def by_key(self) -> Observation:
        """Return views of the arrays, as a batch of the observation space."""
        candidates = self.candidates.reshape(-1, NUM_CANDIDATES, len(CANDIDATE_FEATURES))
        return {
            "action_mask": self.masks[:],
            "candidates": candidates,
            "globals": self.global_features[:],
        }


NO_DECISIONS = np.zeros((0, 3), np.int64)
FLOAT_KEYS = ("memory_limit", "lower_bound", "cost", "score", "runtime")
INTEGER_KEYS = ("graph_index", "peak_memory", "action")
FLAG_KEYS = ("feasible", "action_replaced")
INFO_KEYS = FLOAT_KEYS + INTEGER_KEYS + FLAG_KEYS
_KEYS_AND_MASKS = INFO_KEYS + tuple(f"_{key}" for key in INFO_KEYS)


class DispatchBatch:
    """The episodes of a vector environment, or the one episode of a single environment.

    The methods that take a range of episodes require each of them to have been started.

    Attributes:
        actions: `[env]` The requested actions, which a step replaces with those that it took.
        rewards: `[env]` The last step's rewards.
        ended: `[env]` Whether a step must skip the episode. It is True before the first start.
        elapsed: `[env]` The steps that count towards a vector environment's time limit.
        terminated: `[env]` Space for the flags that `step_results` returns.
        info: The value of each of `INFO_KEYS`, as an array by episode.
    """

    def __init__(self, count: int) -> None:
        self._handles = _GRAPHS.new(count), _HARDWARE.new(count), _STATES.new(count)
        self._references: list[Any] = [None] * count  # These keep the handles' arrays alive.
        self._commands, self._ignored = np.zeros(count, np.int64), np.zeros(count)
        # Each dtype's values are the rows of one array, which a step copies in a single call.
        self._floats = np.zeros((1 + len(FLOAT_KEYS), count))
        self._integers = np.zeros((len(INTEGER_KEYS), count), np.int64)
        self._flags = np.zeros((2 + len(FLAG_KEYS) + len(INFO_KEYS), count), np.bool_)
        self._flags[-len(INFO_KEYS) :] = True
        self.rewards, self.terminated = self._floats[0], self._flags[0]
        columns = *self._floats[1:], *self._integers, *self._flags[2:]
        self.info = dict(zip(INFO_KEYS, columns, strict=False))
        self.actions = self.info["action"]
        self.ended, self.elapsed = np.ones(count, np.bool_), np.zeros(count, np.int64)
        self._unstarted, self._unused = set(range(count)), ObservationArrays.new(1)

    def step_results(self) -> tuple[Floats, Bools, Bools, dict[str, Any]]:
        """Return copies of `rewards` and `terminated`, no truncations, and a vector `info`."""
        rewards, *floats = self._floats.copy()
        terminated, truncated, *flags = self._flags.copy()
        columns = *floats, *self._integers.copy(), *flags
        return rewards, terminated, truncated, dict(zip(_KEYS_AND_MASKS, columns, strict=True))

    def start(
        self,
        env: int,
        graph: Reference[GraphData],
        hardware: Reference[HardwareData],
        state: Reference[EpisodeState],
        decisions: Ints = NO_DECISIONS,
    ) -> bool:
        """Start an episode and take decisions, in a state that is large enough.

        Args:
            env: The episode's position.
            graph: Its graph.
            hardware: Its hardware.
            state: The arrays for it to use.
            decisions: `[decision, 3]` The kind, the subject and the device of each.

        Returns:
            Whether all the decisions were legal. If not, the episode continues before the first
            that wasn't.
        """
        self.ended[env] = True
        self._unstarted.add(env)  # If this is interrupted, no step may follow the handles.
        self._references[env] = graph, hardware, state
        graphs, hardwares, states = self._handles
        graphs[env], hardwares[env], states[env] = graph.handle, hardware.handle, state.handle
        is_legal = bool(_take_decisions(self._handles, env, decisions))
        self._command(FIRST_PAGE, env, env + 1, self._unused, 0)
        self._unstarted.remove(env)
        return is_legal

    def is_started(self) -> bool:
        """Return whether every episode has been started, without an interruption."""
        return not self._unstarted

    def step(self, first: int, end: int, out: ObservationArrays, first_row: int) -> None:
        """Take `actions`, which must be in the action space, and write the observations."""
        _advance(self._handles, self.actions, self.rewards, self.ended, first, end, *out, first_row)

    def observe(self, first: int, end: int, out: ObservationArrays, first_row: int) -> None:
        """Write the observations of the episodes from `first` up to `end`."""
        self._command(_NO_ACTION, first, end, out, first_row)

    def _command(self, code: int, first: int, end: int, out: ObservationArrays, row: int) -> None:
        self._commands[first:end] = code
        _advance(self._handles, self._commands, self._ignored, self.ended, first, end, *out, row)

    def masks(self, first: int, end: int) -> Bools:
        """Return `[env, action]` whether each action is legal."""
        masks = np.empty((end - first, NUM_CANDIDATES), np.int8)
        _write_masks(self._handles, first, masks)
        return masks.view(np.bool_)

    def indices(self, first: int, end: int) -> Indices:
        """Return `[env, action, 3]` each candidate's op, tensor and device."""
        indices = np.empty((end - first, NUM_CANDIDATES, 3), np.int32)
        _write_indices(self._handles, first, indices)
        return indices
