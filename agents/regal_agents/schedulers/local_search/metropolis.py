"""The compiled loop of simulated annealing, which proposes, evaluates and accepts moves."""

import math
from typing import NamedTuple

from regal_agents.schedulers.local_search.edit import (
    Edit,
    SendPolicy,
    clear_edit,
    derive_frees,
    derive_sends,
)
from regal_agents.schedulers.local_search.model import SearchModel
from regal_agents.schedulers.local_search.moves import propose
from regal_agents.schedulers.local_search.selection import REACH
from regal_agents.schedulers.local_search.sequence import Sequence, seek
from regal_agents.schedulers.local_search.span import (
    Span,
    SpanCosts,
    apply_edit,
    commit_edit,
    find_end_tails,
    revert_edit,
    simulate_span,
    span_of,
)
from regal_env.graph.builders import Tables
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import RngState, compiled, inner, random_uniform

# The work of a move, and of each step that it changes, in units of one simulated step.
_WORK_PER_MOVE, _WORK_PER_CHANGE = 20, 10
# The filter counts these shares of the time that a move saves or adds on sends outside its window.
_DISTANT_SAVING, _DISTANT_EXPENSE = 0.7, 0.3


class Energy(NamedTuple):
    """The weights of the fields of `SpanCosts` in the energy.

    Attributes:
        sends_early: Whether new sends directly follow their producers. Under overlapped transfers,
            this keeps the order of the sequence close to the order in which memory is allocated.
    """

    path: float
    peak_excess: float
    step_excess: float
    sends_early: bool


class MoveStatistics(NamedTuple):
    """The probability of each kind of move, and totals that the loop adds to.

    Attributes:
        cumulative_probs: `[move]` The cumulative probabilities.
        tries: `[move]` The number of attempts.
        work: `[move]` Their work, in simulated steps.
        gains: `[move]` The sum of the decreases in energy.
    """

    cumulative_probs: Floats
    tries: Floats
    work: Floats
    gains: Floats


@compiled
def anneal(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    edit: Edit,
    span: Span,
    statistics: MoveStatistics,
    rng_state: RngState,
    energy: Energy,
    capacity: Floats,
    temperature: float,
    focus: float,
    ops_per_time: float,
    max_work: int,
) -> float:
    """Make moves at one temperature until `max_work` is done, and return the new `focus`.

    Moves start at the position `focus`, which sweeps over the plan so that the cursor has little
    distance to travel. A step gets more moves the longer it is, relative to the runtime per op. An
    empty `capacity` means that memory doesn't matter.
    """
    done = 0
    while done < max_work:
        focus = focus if focus < sequence.length[0] else 0.0
        position = int(focus)
        duration = sequence.steps[sequence.order[position]]["duration"]
        focus += 1 / (2 + 4 * math.sqrt(duration * ops_per_time))
        move, draw = 0, random_uniform(rng_state)
        while draw > statistics.cumulative_probs[move]:
            move += 1
        is_possible, policy = propose(tables, model, sequence, edit, rng_state, move, position)
        work = _WORK_PER_MOVE
        if is_possible:
            if energy.sends_early:
                policy = SendPolicy(-math.inf, -math.inf, policy[2], policy[3])
            threshold = -temperature * math.log(random_uniform(rng_state))
            simulated, gain = _try_edit(
                tables, model, sequence, edit, span, policy, energy, capacity, threshold
            )
            work += simulated
            statistics.gains[move] += gain
        work += _WORK_PER_CHANGE * edit.num_changed[0]
        clear_edit(sequence, edit)
        statistics.tries[move] += 1
        statistics.work[move] += work
        done += work
    return focus


@inner
def _try_edit(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    edit: Edit,
    span: Span,
    policy: SendPolicy,
    energy: Energy,
    capacity: Floats,
    threshold: float,
) -> tuple[int, float]:
    """Commit an edit if it raises the energy by at most `threshold`.

    A filter first estimates the change in time from a window around the moved ops, without distant
    sends and without memory. Most moves fail there. The others are then evaluated exactly.

    Returns:
        The number of steps that were simulated, and any decrease in energy.
    """
    first, end = span_of(sequence, edit, -1.0, math.inf)
    derive_sends(tables, model, sequence, edit, policy)
    whole, work = span_of(sequence, edit, -1.0, math.inf), 0
    if first < end:
        first, end = span_of(sequence, edit, max(first - REACH, -1.0), float(end + REACH))
    is_exact = first == end or energy.path == 0 or ((first, end) == whole and not len(capacity))
    while True:
        if is_exact:
            if len(capacity):
                derive_frees(tables, sequence, edit)
            first, end = span_of(sequence, edit, -1.0, math.inf)
        work += seek(tables, model, sequence, first)
        find_end_tails(sequence, span, end)
        limits = capacity if is_exact else capacity[:0]
        old = simulate_span(tables, model, sequence, span, sequence.order[first:end], end, limits)
        slack = 0.0 if is_exact else 2 * energy.peak_excess * _peak_excess(sequence, capacity)
        length, sending = apply_edit(tables, model, sequence, edit, span, end)
        new = simulate_span(tables, model, sequence, span, span.order[:length], end, limits)
        work += 2 * length
        change = _change_in_energy(energy, old, new)
        if is_exact and change <= threshold:
            commit_edit(tables, model, sequence, edit, span, end, length)
            return work + length, max(-change, 0.0)
        revert_edit(tables, sequence, edit)
        distant = sending - (new.sending - old.sending)
        change += distant * (_DISTANT_SAVING if distant < 0 else _DISTANT_EXPENSE)
        if is_exact or change > threshold + slack:
            return work, 0.0
        is_exact = True


@inner
def _change_in_energy(energy: Energy, old: SpanCosts, new: SpanCosts) -> float:
    return (
        energy.path * (new.path - old.path)
        + energy.peak_excess * (new.peak_excess - old.peak_excess)
        + energy.step_excess * (new.step_excess - old.step_excess)
    )


@inner
def _peak_excess(sequence: Sequence, capacity: Floats) -> float:
    """Return `SpanCosts.peak_excess` for the current plan."""
    total = 0.0
    for device in range(len(capacity)):
        peak = max(sequence.peak[device], sequence.held[device] + sequence.rise[device])
        total += max((peak + sequence.persistent[device]) / capacity[device] - 1, 0.0)
    return total
