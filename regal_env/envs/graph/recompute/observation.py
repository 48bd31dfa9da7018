"""The observations of GraphRecompute, and the greedy eviction rule that reads them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.context import Features, Flags
from regal_env.envs.graph.recompute.eviction import (
    ACTIONS,
    DEPTH,
    POSITION,
    EvictionEpisode,
    EvictionProblem,
    all_have_run,
    shortfall,
)
from regal_env.envs.graph.spaces import MAX_RATIO, Spaces, features, flags
from regal_env.graph.suites.suite import Size

RECOMPUTE_TENSOR_FEATURES = (
    "exists",
    "resident",
    "evictable",
    "recomputable",
    "size",
    "distance",
    "recompute_cost",
    "added_cost",
    "relief",
)
"""The columns of GraphRecompute's `tensor_features`."""
RECOMPUTE_OP_FEATURES = ("exists", "cost", "recomputable", "position", "pending", "in_progress")
"""The columns of GraphRecompute's `op_features`."""
RECOMPUTE_STATE_FEATURES = ("progress", "memory", "shortfall", "peak_memory", "depth", "score")
"""The entries of GraphRecompute's `state_features`."""

_EXISTS, _RESIDENT, _EVICTABLE, _RECOMPUTABLE, _SIZE, _DISTANCE, _COST, _ADDED, _RELIEF = range(9)
_OP_COST, _OP_RECOMPUTABLE, _OP_POSITION, _OP_PENDING, _OP_IN_PROGRESS = range(1, 6)


class EvictionBuffers(NamedTuple):
    """The arrays that steps write an observation to. Those that it doesn't include are empty."""

    tensor_features: Features = np.empty((0, 0), np.float32)
    state_features: Features = np.empty(0, np.float32)
    action_mask: Flags = np.empty(0, np.int8)
    op_features: Features = np.empty((0, 0), np.float32)
    edges: NDArray[np.int32] = np.empty((0, 0), np.int32)
    edge_mask: Flags = np.empty(0, np.int8)


def eviction_spaces(capacity: Size, observation: str) -> Spaces:
    """Return the spaces of a `"full"` or `"compact"` observation."""
    ops, tensors, edges = capacity
    result: Spaces = {
        "tensor_features": features(tensors, len(RECOMPUTE_TENSOR_FEATURES)),
        "state_features": features(len(RECOMPUTE_STATE_FEATURES)),
        "action_mask": flags(tensors),
    }
    if observation == "full":
        result["op_features"] = features(ops, len(RECOMPUTE_OP_FEATURES))
        result["edges"] = spaces.Box(-1, max(ops, tensors), (edges, 3), np.int32)
        result["edge_mask"] = flags(edges)
    return result


def greedy_eviction_action(observation: Mapping[str, Any]) -> Any:
    """Choose an action of GraphRecompute by the heuristic of Dynamic Tensor Rematerialization.

    It evicts the tensor with the lowest recomputation cost divided by its size and by the distance
    to its next use. A tensor that can't be recomputed is dropped only if there is no other choice.

    Args:
        observation: An observation of `regal/GraphRecompute-v0`, or a batch of them.

    Returns:
        The action, or an array with an action for each observation of the batch.

    Examples:
        >>> import gymnasium as gym
        >>> observation, info = gym.make("regal/GraphRecompute-v0").reset(seed=0)
        >>> bool(observation["action_mask"][greedy_eviction_action(observation)])
        True
    """
    tensors = np.asarray(observation["tensor_features"], dtype=np.float64)
    freed = np.expm1(tensors[..., _SIZE]) * tensors[..., _DISTANCE]
    ratios = np.full(freed.shape, np.finfo(np.float64).max)
    is_rated = (tensors[..., _RECOMPUTABLE] > 0) & (freed > 0)
    np.divide(np.expm1(tensors[..., _COST]), freed, out=ratios, where=is_rated)
    return np.where(observation["action_mask"], ratios, np.inf).argmin(axis=-1)


@inner
def committed_score(problem: EvictionProblem, episode: EvictionEpisode) -> float:
    """Return the time of all past and pending runs over the lower bound, or 0 before any action."""
    if not episode.counts[ACTIONS]:
        return 0.0
    return float(1.0 + episode.extra_time[0] / problem.time_unit)


@inner
def _log_ratio(value: float, unit: float) -> float:
    return min(math.log1p(value / unit), MAX_RATIO)


@inner
def write_constants(problem: EvictionProblem, buffers: EvictionBuffers) -> None:
    """Clear the observation, and write the entries that don't change during an episode."""
    tables, tensors, ops = problem.tables, buffers.tensor_features, buffers.op_features
    clear(tensors)
    clear(ops)
    clear(buffers.edges)
    clear(buffers.edge_mask)
    for tensor in range(len(tables.size)):
        tensors[tensor, _EXISTS] = 1
        tensors[tensor, _RECOMPUTABLE] = problem.repeatable[tables.producer[tensor]]
        tensors[tensor, _SIZE] = _log_ratio(tables.size[tensor], problem.size_unit)
    if not len(ops):
        return
    for position in range(len(problem.order)):
        op = problem.order[position]
        ops[op, _EXISTS], ops[op, _OP_RECOMPUTABLE] = 1, problem.repeatable[op]
        ops[op, _OP_COST] = _log_ratio(tables.cost[op, 0], problem.cost_unit)
        ops[op, _OP_POSITION] = position / len(problem.order)
        for edge in range(tables.successor_start[op], tables.successor_start[op + 1]):
            buffers.edges[edge, 0], buffers.edges[edge, 1] = op, tables.successors[edge]
            buffers.edges[edge, 2], buffers.edge_mask[edge] = tables.carried[edge], 1


@inner
def write_decision(
    problem: EvictionProblem, episode: EvictionEpisode, buffers: EvictionBuffers
) -> None:
    """Write the entries that depend on the state of the episode."""
    _write_tensors(problem, episode, buffers)
    counts, state, ops = episode.counts, buffers.state_features, buffers.op_features
    state[0] = counts[POSITION] / len(problem.order)
    state[1] = min(episode.machine.held[0] / problem.memory_unit, MAX_RATIO)
    state[2] = _log_ratio(shortfall(problem, episode), problem.size_unit)
    state[3] = min(episode.machine.most_held[0] / problem.memory_unit, MAX_RATIO)
    state[4] = _log_ratio(max(counts[DEPTH] - 1, 0), 1.0)
    state[5] = min(committed_score(problem, episode), MAX_RATIO)
    if len(ops):
        for op in range(len(problem.order)):
            ops[op, _OP_PENDING], ops[op, _OP_IN_PROGRESS] = episode.pending[op], 0
        for level in range(counts[DEPTH]):
            ops[episode.stack[level], _OP_IN_PROGRESS] = 1


@inner
def _write_tensors(
    problem: EvictionProblem, episode: EvictionEpisode, buffers: EvictionBuffers
) -> None:
    tables, rows, count = problem.tables, buffers.tensor_features, len(problem.order)
    _find_next_uses(problem, episode)
    clear(buffers.action_mask)
    missing = max(shortfall(problem, episode), 1)
    for tensor in range(len(tables.size)):
        ahead = episode.next_use[tensor] - episode.counts[POSITION] + 1
        rows[tensor, _DISTANCE] = ahead / count if episode.demand[tensor] else 0.0
        rows[tensor, _RESIDENT] = episode.resident[tensor]
        rows[tensor, _EVICTABLE] = buffers.action_mask[tensor] = episode.evictable[tensor]
        rows[tensor, _COST] = rows[tensor, _ADDED] = rows[tensor, _RELIEF] = 0
        if episode.evictable[tensor]:
            rows[tensor, _COST] = _log_ratio(episode.recompute_time[tensor], problem.cost_unit)
            rows[tensor, _ADDED] = _log_ratio(episode.added_time[tensor], problem.cost_unit)
            rows[tensor, _RELIEF] = min(tables.size[tensor] / missing, 1.0)
    if all_have_run(episode):
        buffers.action_mask[0] = 1


@inner
def _find_next_uses(problem: EvictionProblem, episode: EvictionEpisode) -> None:
    """Find the position in the order at which each tensor is next read, even by a recomputation."""
    tables, next_use, count = problem.tables, episode.next_use, len(problem.order)
    for tensor in range(len(tables.size)):
        next_use[tensor] = count
    for position in range(count - 1, -1, -1):
        op = problem.order[position]
        if not episode.pending[op]:
            continue
        due = position if position >= episode.counts[POSITION] else count
        for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
            if not episode.resident[tensor]:
                due = min(due, next_use[tensor])
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            next_use[tables.inputs[edge]] = min(next_use[tables.inputs[edge]], due)
