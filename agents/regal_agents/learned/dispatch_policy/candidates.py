"""Choosing the few ready ops among which the policy decides.

GraphDispatch's first page lists ops by priority and by age. This lists the same, but prefers two
that are often on later pages: the next op of the reference order, and one that can start early.
"""

import numpy as np

from regal_env.toolkit.dispatch import OPS, Dispatch, copy_index, next_key, show_ops
from regal_env.toolkit.jit import inner, nonnegative

_MAX_OPS, _OPS_TO_INSPECT = 4, 24


@inner
def show_candidates(dispatch: Dispatch, next_in_order: int) -> None:
    """Show up to four ready ops, with the one of the highest priority first."""
    state = dispatch.state
    ready, newest = state.queues[OPS].members, nonnegative(state.ops[len(state.ops) - 1].older)
    op = next_key(state.op_keys, 0)
    count = _add(dispatch, _add(dispatch, _add(dispatch, 0, op), newest), next_in_order)
    if ready > _MAX_OPS:
        count = _add(dispatch, count, _earliest_op(dispatch, count, min(ready, _OPS_TO_INSPECT)))
    while count < min(ready, _MAX_OPS):
        op, newest = next_key(state.op_keys, op + 1), nonnegative(state.ops[newest].older)
        count = _add(dispatch, count, op)
        if count < _MAX_OPS:
            count = _add(dispatch, count, newest)
    show_ops(dispatch, count)


@inner
def _is_listed(dispatch: Dispatch, count: int, op: int) -> bool:
    is_listed = False
    for position in range(count):
        is_listed |= dispatch.state.subjects[position] == op
    return is_listed


@inner
def _add(dispatch: Dispatch, count: int, op: int) -> int:
    """List an op after the first `count` unless it is among them, and return the new count."""
    dispatch.state.subjects[count] = op
    return count if _is_listed(dispatch, count, op) else count + 1


@inner
def _earliest_op(dispatch: Dispatch, listed: int, inspected: int) -> int:
    """Return the unlisted op of high priority that could start first, beside its largest input."""
    state, op, best, earliest = dispatch.state, -1, -1, np.inf
    for _ in range(inspected):
        op = nonnegative(next_key(state.op_keys, op + 1))
        tensor, start = state.ops[op].largest_input, 0.0
        if tensor >= 0:
            device = nonnegative(state.tensors[tensor].latest)
            arrival = state.arrival[copy_index(dispatch, tensor, device)]
            start = max(state.devices[device].clock, arrival)
        if (best < 0 or start < earliest) and not _is_listed(dispatch, listed, op):
            best, earliest = op, start
    return best
