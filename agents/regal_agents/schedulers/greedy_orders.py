"""Greedy topological orders that minimise live memory, built top-down or bottom-up."""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env.graph.builders import Tables, is_final_output
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import compiled, inner

# Only this many of the most recently ready ops are candidates, which keeps the running time linear.
_WINDOW = 96


class _OrderingState(NamedTuple):
    """The working arrays of `_build_order`.

    Attributes:
        waiting: `[op]` The number of neighbours that must enter the order before the op can.
        ready: The ops that can enter the order next, oldest first.
        unread: `[tensor]` The number of consumers that aren't in the order yet.
    """

    waiting: Ints
    ready: Ints
    unread: Ints


def greedy_order(tables: Tables, reduced: ReducedGraph, bias: Floats, *, backwards: bool) -> Ints:
    """Order the ops by list scheduling, always taking the one that adds the fewest live bytes.

    An op that is one of a tensor's several remaining consumers is credited with part of its size.

    Args:
        tables: The problem's arrays.
        reduced: The problem's reduced graph.
        bias: `[op]` Bytes that are added to each op's score, to randomise the order.
        backwards: Whether to build the order from the last op to the first.

    Returns:
        The active ops, in a topological order.
    """
    starts = reduced.successor_start if backwards else reduced.predecessor_start
    waiting, unread = np.diff(starts), np.diff(tables.consumer_start)
    state = _OrderingState(waiting, np.empty(len(bias), np.int64), unread)
    order = np.empty_like(reduced.active)
    _build_order(tables, reduced, bias, backwards, state, order)
    return order[::-1].copy() if backwards else order


@compiled
def _build_order(
    tables: Tables,
    reduced: ReducedGraph,
    bias: Floats,
    backwards: bool,
    state: _OrderingState,
    order: Ints,
) -> None:
    count = 0
    for op in reduced.active:
        if state.waiting[op] == 0:
            state.ready[count] = op
            count += 1
    starts = reduced.predecessor_start if backwards else reduced.successor_start
    neighbours = reduced.predecessors if backwards else reduced.successors
    for position in range(len(order)):
        best, least = 0, np.inf
        for index in range(count - 1, max(count - _WINDOW, 0) - 1, -1):
            op = state.ready[index]
            growth = bias[op] + _live_bytes_change(tables, reduced, state, op, backwards)
            if growth < least:
                best, least = index, growth
        order[position] = op = state.ready[best]
        count -= 1
        for index in range(best, count):
            state.ready[index] = state.ready[index + 1]
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            state.unread[tables.inputs[edge]] -= 1
        for edge in range(starts[op], starts[op + 1]):
            state.waiting[neighbours[edge]] -= 1
            if state.waiting[neighbours[edge]] == 0:
                state.ready[count] = neighbours[edge]
                count += 1


@inner
def _live_bytes_change(
    tables: Tables, reduced: ReducedGraph, state: _OrderingState, op: int, backwards: bool
) -> float:
    """Estimate by how much live memory grows if the op is the next to enter the order.

    Going forwards, the op's outputs become live and its inputs may be freed. Going backwards, its
    inputs become live and its outputs stop being so.
    """
    allocated = freed = 0.0
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        if tables.is_final[op] or tables.consumer_start[tensor + 1] > tables.consumer_start[tensor]:
            allocated += tables.size[tensor]
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        unread, producer = state.unread[tensor], tables.producer[tensor]
        is_first_read = unread == tables.consumer_start[tensor + 1] - tables.consumer_start[tensor]
        if reduced.is_lazy[producer] and (unread == 1 if backwards else is_first_read):
            allocated += tables.size[tensor]
        if not is_final_output(tables, tensor) and (is_first_read or not backwards):
            freed += tables.size[tensor] / (unread**0.5 if backwards else unread)
    return freed - allocated if backwards else allocated - freed
