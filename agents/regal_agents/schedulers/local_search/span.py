"""Evaluating an edit by simulating only the span of the sequence that it changes."""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.local_search.edit import REMOVED, Edit
from regal_agents.schedulers.local_search.model import SearchModel
from regal_agents.schedulers.local_search.sequence import (
    NO_POSITION,
    Sequence,
    pop_tail,
    push_tail,
    run_step,
    set_source,
    successor_tail,
)
from regal_env.graph.builders import Tables
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import inner, nonnegative


class Span(NamedTuple):
    """The working arrays for one span, which starts at the cursor.

    Attributes:
        order: The span's steps in the new plan.
        clock: `[resource]` The clocks during a simulation of the span.
        held: `[device]` The bytes in use during it, including persistent memory.
        peak: `[device]` The highest value of `held` so far.
        tail: `[resource]` `Sequence.tail` at the end of the span.
        rise: `[device]` `Sequence.rise` at the end of the span.
    """

    order: Ints
    clock: Floats
    held: Floats
    peak: Floats
    tail: Floats
    rise: Floats


class SpanCosts(NamedTuple):
    """The result of simulating a span.

    Attributes:
        path: The longest path through the span. This is the runtime, unless a longer path skips the
            span along a single edge, and then the edit doesn't affect that path.
        sending: The total duration of the span's sends.
        peak_excess: The sum over the devices of the fraction by which the peak exceeds capacity.
        step_excess: The sum of the same fraction over the span's steps.
    """

    path: float
    sending: float
    peak_excess: float
    step_excess: float


def new_span(sequence: Sequence) -> Span:
    """Allocate the working arrays for any span of a sequence."""
    clock, tail = np.zeros((2, len(sequence.clock)))
    held, peak, rise = np.zeros((3, len(sequence.held)))
    return Span(np.zeros_like(sequence.order), clock, held, peak, tail, rise)


@inner
def span_of(sequence: Sequence, edit: Edit, low: float, high: float) -> tuple[int, int]:
    """Return the first and end positions of the edit's changes between two keys."""
    first, last = math.inf, -1.0
    for index in edit.changed[: edit.num_changed[0]]:
        step = sequence.steps[nonnegative(index)]
        for key in (step["key"], float(step["position"])):
            if low < key < high:
                first, last = min(first, key), max(last, key)
    if first > last:  # Only static ops change.
        return sequence.cursor[0], sequence.cursor[0]
    return math.ceil(first), math.floor(last) + 1


@inner
def find_end_tails(sequence: Sequence, span: Span, end: int) -> None:
    """Fill `span.tail` and `span.rise` with the tails at a position at or after the cursor."""
    for resource in range(len(span.tail)):
        span.tail[resource] = sequence.tail[resource]
    for device in range(len(span.rise)):
        span.rise[device] = sequence.rise[device]
    for position in range(sequence.cursor[0], end):
        index = nonnegative(sequence.order[nonnegative(position)])
        pop_tail(sequence.steps[index], span.tail, span.rise)


@inner
def simulate_span(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    span: Span,
    indices: Ints,
    end: int,
    capacity: Floats,
) -> SpanCosts:
    """Simulate steps in place of those from the cursor to `end`. Empty `capacity` skips memory."""
    clock, held, peak = span.clock, span.held, span.peak
    for resource in range(len(clock)):
        clock[resource] = sequence.clock[resource]
    for device in range(len(capacity)):
        held[device] = sequence.held[device] + sequence.persistent[device]
        peak[device] = sequence.peak[device] + sequence.persistent[device]
    path = sending = peak_excess = step_excess = 0.0
    for number in range(len(indices)):
        index = nonnegative(indices[number])
        step = sequence.steps[index]
        run_step(tables, sequence, clock, index)
        path = max(path, step["finish"] + successor_tail(tables, model, sequence, index, end))
        sending += step["duration"] * (index >= len(tables.cost))
        if len(capacity):
            device = nonnegative(step["device"])
            held[device] += step["allocated"]
            peak[device] = max(peak[device], held[device])
            if held[device] > capacity[device]:
                step_excess += held[device] / capacity[device] - 1
            held[nonnegative(step["source"])] -= step["freed"]
    for resource in range(len(clock)):
        path = max(path, clock[resource] + span.tail[resource])
    for device in range(len(capacity)):
        highest = max(peak[device], held[device] + span.rise[device])
        peak_excess += max(highest / capacity[device] - 1, 0.0)
    return SpanCosts(path, sending, peak_excess, step_excess)


@inner
def apply_edit(
    tables: Tables, model: SearchModel, sequence: Sequence, edit: Edit, span: Span, end: int
) -> tuple[int, float]:
    """Give the edit's steps their new values, and fill `span.order`. `revert_edit` undoes it.

    A send that falls outside the span gets an optimistic head or tail, for estimating a move from
    part of its changes.

    Returns:
        The span's new length, and the change in the total duration of all sends.
    """
    steps, first, sending = sequence.steps, sequence.cursor[0], 0.0
    _sort_by_key(sequence, edit)
    _swap_targets(sequence, edit)
    length, position = 0, first
    for number in range(edit.num_changed[0]):
        index = nonnegative(edit.changed[number])
        step = steps[index]
        edit.saved[number] = step
        was_absent, key = step["position"] == NO_POSITION, step["key"]
        if index < len(tables.cost):
            sequence.persistent[step["source"]] -= tables.persistent[index]
            sequence.persistent[step["new_source"]] += tables.persistent[index]
        elif not was_absent:
            sending -= step["duration"]
        if key == REMOVED:
            step["position"], step["freed"] = NO_POSITION, 0.0
            continue
        set_source(tables, model, step, index, step["new_source"])
        step["position"], step["freed"] = math.floor(key), step["new_freed"]
        if index >= len(tables.cost):
            sending += step["duration"]
            step["finish"] = steps[tables.producer[step["tensor"]]]["finish"] + step["duration"]
            step["tail"] = 0.0 if was_absent else step["tail"]
        if first - 1 < key < end:
            length = _copy_unchanged(sequence, span, position, math.ceil(key), length)
            span.order[length], length, position = index, length + 1, math.ceil(key)
    return _copy_unchanged(sequence, span, position, end, length), sending


@inner
def _copy_unchanged(sequence: Sequence, span: Span, first: int, end: int, length: int) -> int:
    for position in range(first, end):
        index = nonnegative(sequence.order[nonnegative(position)])
        if not sequence.steps[index]["is_changed"]:
            span.order[nonnegative(length)], length = index, length + 1
    return length


@inner
def _sort_by_key(sequence: Sequence, edit: Edit) -> None:
    """Sort the edit's steps with Shellsort, which needs no working space."""
    steps, changed, count, gap = sequence.steps, edit.changed, edit.num_changed[0], 1
    while 9 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for number in range(gap, count):
            index, place = nonnegative(changed[nonnegative(number)]), number
            while place >= gap:
                other = nonnegative(changed[nonnegative(place - gap)])
                if steps[other]["key"] <= steps[index]["key"]:
                    break
                changed[nonnegative(place)], place = other, place - gap
            changed[nonnegative(place)] = index
        gap //= 3


@inner
def _swap_targets(sequence: Sequence, edit: Edit) -> None:
    current, other = sequence.targets, edit.new_targets
    for number in range(edit.num_touched[0]):
        tensor = nonnegative(edit.touched[number])
        current[tensor], other[tensor] = other[tensor], current[tensor]


@inner
def revert_edit(tables: Tables, sequence: Sequence, edit: Edit) -> None:
    """Restore the values that `apply_edit` replaced."""
    _swap_targets(sequence, edit)
    for number in range(edit.num_changed[0]):
        index = nonnegative(edit.changed[number])
        step = edit.saved[number]
        sequence.steps[index] = step
        if index < len(tables.cost):
            sequence.persistent[step["source"]] += tables.persistent[index]
            sequence.persistent[step["new_source"]] -= tables.persistent[index]


@inner
def commit_edit(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    edit: Edit,
    span: Span,
    end: int,
    length: int,
) -> None:
    """Make an applied edit permanent. Its span, of new length `length`, must hold all changes."""
    order, first, total = sequence.order, sequence.cursor[0], sequence.length[0]
    growth = first + length - end
    for position in range(end, total if growth < 0 else end):
        _put(sequence, order[position], position + growth)
    for position in range(total - 1 if growth > 0 else end - 1, end - 1, -1):
        _put(sequence, order[position], position + growth)
    sequence.length[0] += growth
    for resource in range(len(span.tail)):
        sequence.tail[resource] = span.tail[resource]
    for device in range(len(span.rise)):
        sequence.rise[device] = span.rise[device]
    for number in range(length - 1, -1, -1):
        _put(sequence, span.order[number], first + number)
        push_tail(tables, model, sequence, span.order[number])
    for tensor in edit.touched[: edit.num_touched[0]]:
        for device in range(len(span.rise)):
            sequence.last_use[tensor, device] = edit.new_last_use[tensor, device]


@inner
def _put(sequence: Sequence, index: int, position: int) -> None:
    step = sequence.steps[nonnegative(index)]
    sequence.order[nonnegative(position)] = index
    step["position"] = step["key"] = position
