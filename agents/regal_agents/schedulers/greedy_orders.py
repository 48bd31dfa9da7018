"""Orders of ops that keep few bytes alive, built greedily from either end."""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.reduced_graph import Outline
from regal_env.graph.builders import Tables
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import compiled, inner

# Only the ops that became ready last are looked at, so that time grows in step with the graph.
_WINDOW = 96


class _Work(NamedTuple):
    waiting: Ints  # [op]
    ready: Ints  # ops
    unread: Ints  # [tensor] consumers that aren't in the order yet


def greedy_order(tables: Tables, outline: Outline, bias: Floats, *, backwards: bool) -> Ints:
    """The active ops, each chosen for adding least to the live bytes, plus its `bias`.

    An op is credited with a share of what it only helps to free.
    """
    starts = outline.after_start if backwards else outline.before_start
    work = _Work(np.diff(starts), np.empty(len(bias), np.int64), np.diff(tables.consumer_start))
    order = np.empty_like(outline.active)
    _fill(tables, outline, bias, backwards, work, order)
    return order[::-1].copy() if backwards else order


@compiled
def _fill(
    tables: Tables, outline: Outline, bias: Floats, backwards: bool, work: _Work, order: Ints
) -> None:
    count = 0
    for op in outline.active:
        if work.waiting[op] == 0:
            work.ready[count] = op
            count += 1
    starts = outline.before_start if backwards else outline.after_start
    neighbours = outline.before if backwards else outline.after
    for position in range(len(order)):
        best, least = 0, np.inf
        for index in range(count - 1, max(count - _WINDOW, 0) - 1, -1):
            op = work.ready[index]
            growth = bias[op] + _growth(tables, outline, work, op, backwards)
            if growth < least:
                best, least = index, growth
        order[position] = op = work.ready[best]
        count -= 1
        for index in range(best, count):
            work.ready[index] = work.ready[index + 1]
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            work.unread[tables.inputs[edge]] -= 1
        for edge in range(starts[op], starts[op + 1]):
            work.waiting[neighbours[edge]] -= 1
            if work.waiting[neighbours[edge]] == 0:
                work.ready[count] = neighbours[edge]
                count += 1


@inner
def _growth(tables: Tables, outline: Outline, work: _Work, op: int, backwards: bool) -> float:
    """Forwards, outputs come alive and inputs die. Backwards, it is the other way round."""
    made = freed = 0.0
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        if tables.is_final[op] or tables.consumer_start[tensor + 1] > tables.consumer_start[tensor]:
            made += tables.size[tensor]
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        unread, producer = work.unread[tensor], tables.producer[tensor]
        is_untouched = unread == tables.consumer_start[tensor + 1] - tables.consumer_start[tensor]
        if outline.is_lazy[producer] and (unread == 1 if backwards else is_untouched):
            made += tables.size[tensor]
        if not tables.is_final[producer] and (is_untouched or not backwards):
            freed += tables.size[tensor] / (unread**0.5 if backwards else unread)
    return freed - made if backwards else made - freed
