"""Branch and bound over the placements of a segment, within a limit on the effort.

The search tries to refute a goal, by showing that `relax` or `weighted_load_bound` reaches it under
every placement. It bisects on the goal, and only a completed refutation raises the bound.
"""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import compiled, inner
from regal_env.graph.bounds.relaxation import (
    UNDECIDED,
    Relaxation,
    Segment,
    new_relaxation,
    relax,
)
from regal_env.graph.bounds.weighted_load import LoadScratch, new_load_scratch, weighted_load_bound

_REFUTED, _REACHED, _GAVE_UP = 0, 1, 2
_MAX_GOALS = 12
_TOLERANCE = 1e-3


class _Search(NamedTuple):
    """The stack of a depth-first search, and what guides it."""

    allowed: Bools  # [depth, node, device]
    node: Ints  # [depth] the node that is branched on
    device: Ints  # [depth] the device that it was last given
    uses: Ints  # [device] the number of branches on the stack that chose it
    twin: Ints  # [device] the previous device that is interchangeable with it, or -1
    priority: Floats  # [node] the undecided node with the highest is branched on next
    weights: Floats  # [depth, resource] the best so far for `weighted_load_bound`
    load_scratch: LoadScratch


def bound_segment(segment: Segment, twin: Ints, effort: int) -> tuple[float, int]:
    """Return a lower bound on a segment's runtime, and the effort that it took.

    Args:
        segment: The segment.
        twin: `[device]` The previous device that can be swapped with it, or -1.
        effort: About the most inner loop iterations to spend.
    """
    (nodes, devices), state = segment.cost.shape, new_relaxation(segment)
    # Each level of the search takes more effort than this, which limits the stack's memory.
    depth = min(nodes, effort // (len(segment.source) * devices * 100))
    resources = len(state.jobs.first)
    search = _Search(
        np.zeros((depth + 1, nodes, devices), dtype=np.bool_),
        np.zeros(depth + 1, dtype=np.int64),
        np.zeros(depth + 1, dtype=np.int64),
        np.zeros(devices, dtype=np.int64),
        twin,
        np.zeros(nodes),
        np.zeros((depth + 1, resources)),
        new_load_scratch(segment, resources),
    )
    priority = _initial_priority(segment)

    def refute(goal: float, limit: int) -> tuple[int, float]:
        search.allowed[0], search.uses[:], search.priority[:] = (
            np.isfinite(segment.cost),
            0,
            priority,
        )
        search.weights[0], search.weights[0, :devices] = 0.0, 1 / devices
        return _refute(segment, goal, int(state.effort[0]) + limit, search, state)

    high = _serial_time(segment)
    low = min(high, refute(high, 0)[1])
    # Proving that the best known placement is optimal is often no harder than a lower goal.
    goal, is_attained = high, True
    for _ in range(_MAX_GOALS):
        if not (depth and low < goal and state.effort[0] < effort):
            break
        outcome, value = refute(goal, (effort - int(state.effort[0])) // (5 if goal == high else 3))
        if outcome == _REFUTED:
            low = value
        else:
            high, is_attained = (value, True) if outcome == _REACHED else (goal, False)
        is_close = high - low <= _TOLERANCE * high
        if is_close and not is_attained:
            break
        goal = high if is_attained and (is_close or outcome == _REFUTED) else (low + high) / 2
    return low, int(state.effort[0])


def _initial_priority(segment: Segment) -> Floats:
    """Rank the nodes, from 0 to 1, by their cost plus the time of their possible sends."""
    sends, time = segment.delay.mean(axis=(1, 2))[segment.tensor], segment.cost.min(axis=1)
    for ends in (segment.source, segment.target):
        time += np.bincount(ends, sends, len(time))
    priority: Floats = time / (time.max() or 1)
    return priority


def _serial_time(segment: Segment) -> float:
    """Return the best runtime on one device or, if pins allow none, a time that any plan meets."""
    slowest = segment.cost.max(axis=1, where=np.isfinite(segment.cost), initial=0.0).sum()
    sends = segment.delay.max(axis=(1, 2))[segment.tensor].sum()
    return float(min(segment.cost.sum(axis=0).min(), slowest + sends))


@compiled
def _refute(
    segment: Segment, goal: float, effort: int, search: _Search, state: Relaxation
) -> tuple[int, float]:
    """Search for a placement whose relaxation is below the goal.

    The result is `_REACHED` and that relaxation, or `_REFUTED` and a lower bound on the runtime
    that is at least the goal, or `_GAVE_UP` and the relaxation of the last domains tried.
    """
    state.least_excluded[0] = np.inf
    depth, conflicts = 0, 1.0
    while True:
        bound = relax(segment, search.allowed[depth], goal, state)
        if bound < goal:
            allowed, weights = search.allowed[depth], search.weights[depth]
            for resource in range(len(weights)):
                weights[resource] = search.weights[max(depth - 1, 0), resource]
            load = weighted_load_bound(segment, allowed, goal, state, weights, search.load_scratch)
            bound = max(bound, load)
        if bound < goal:
            node = _choose_node(search, state)
            if node < 0:
                return _REACHED, bound
            if state.effort[0] > effort or depth + 1 == len(search.node):
                return _GAVE_UP, bound
            search.node[depth], search.device[depth] = node, -1
        else:
            state.least_excluded[0] = min(state.least_excluded[0], bound)
            depth -= 1
            if depth >= 0:  # Branch first on the nodes that failed most recently.
                conflicts += 1
                search.priority[search.node[depth]] = conflicts
        while depth >= 0 and not _enter_next_branch(search, depth):
            depth -= 1
        if depth < 0:
            return _REFUTED, state.least_excluded[0]
        depth += 1


@inner
def _choose_node(search: _Search, state: Relaxation) -> int:
    best = -1
    for node in range(len(state.device)):
        is_better = best < 0 or search.priority[node] > search.priority[best]
        if is_better and state.device[node] == UNDECIDED:
            best = node
    return best


@inner
def _enter_next_branch(search: _Search, depth: int) -> bool:
    """Place the node of a depth on its next device, if any, in the domains of the next depth.

    Of the interchangeable devices that no branch has chosen yet, only the first is tried.
    """
    allowed, node, last = search.allowed, search.node[depth], search.device[depth]
    if last >= 0:
        search.uses[last] -= 1
    for device in range(last + 1, allowed.shape[2]):
        twin = search.twin[device]
        if allowed[depth, node, device] and (twin < 0 or search.uses[twin] > 0):
            search.device[depth] = device
            search.uses[device] += 1
            for other in range(allowed.shape[1]):
                for each in range(allowed.shape[2]):
                    is_kept = other != node or each == device
                    allowed[depth + 1, other, each] = allowed[depth, other, each] and is_kept
            return True
    return False
