"""A forecast of the memory use in the rest of an episode, if nothing more were evicted.

The order of the first runs is known, and so is the position at which each pending recomputation
will run: that of the first read of one of its missing outputs.
"""

from typing import NamedTuple, Self

import numpy as np

from regal_agents.learned.eviction_policy.graph_profile import GraphProfile
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.eviction import POSITION, EvictionEpisode, EvictionProblem, shortfall
from regal_env.toolkit.jit import inner

# The columns of `Forecast.upstream`.
TIME, OPS, WRITTEN, KEPT, LARGEST = range(5)


class Forecast(NamedTuple):
    """The forecast at one decision. Entries for earlier positions than the current one are stale.

    Attributes:
        next_use: `[tensor]` The position of the next read of a tensor that a pending op reads.
        last_use: `[tensor]` The position of the last read of such a tensor.
        feeds_repeat: `[tensor]` Whether a recomputation reads it at its next use.
        first_repeat: `[tensor]` Scratch space for the first read by a recomputation, or else -1.
        last_repeat: `[tensor]` The same for the last read.
        locked: `[tensor]` The bytes that the ops on the stack will lock while they wait for it at
            its next use.
        due: `[op]` The position at which a pending recomputation runs.
        excess: `[position + 1]` The bytes in use above the capacity, which may be negative.
        area: `[position + 1]` The sum of the positive excesses before the position.
        over_count: `[position + 1]` The number of those excesses.
        peak_before: `[position + 1]` The highest of them.
        peak_after: `[position + 1]` The highest excess from the position on, or 0.
        repeat_bytes: `[position]` The bytes that are recomputed there, and are read later too.
        repeat_time: `[position]` The time of the recomputations there.
        upstream: `[op, 5]` For a pending recomputation and those that it waits for: the `TIME`,
            the `OPS`, and the bytes `WRITTEN` and `KEPT`, each along the path where it is highest,
            and the `LARGEST` working set, with the inputs that the waiting ops lock.
    """

    next_use: Ints
    last_use: Ints
    feeds_repeat: Bools
    first_repeat: Ints
    last_repeat: Ints
    locked: Floats
    due: Ints
    excess: Floats
    area: Floats
    over_count: Floats
    peak_before: Floats
    peak_after: Floats
    repeat_bytes: Floats
    repeat_time: Floats
    upstream: Floats

    @classmethod
    def new(cls, ops: int, tensors: int) -> Self:
        """Allocate the arrays for a graph of this size."""
        next_use, last_use = np.zeros((2, tensors), dtype=np.int64)
        first_repeat, last_repeat = np.full((2, tensors), -1, dtype=np.int64)
        feeds_repeat, due = np.zeros(tensors, dtype=np.bool_), np.zeros(ops, dtype=np.int64)
        by_tensor = next_use, last_use, feeds_repeat, first_repeat, last_repeat, np.zeros(tensors)
        by_position = *np.zeros((7, ops + 1)), np.zeros((ops, LARGEST + 1))
        return cls(*by_tensor, due, *by_position)


@inner
def update_forecast(
    problem: EvictionProblem, profile: GraphProfile, episode: EvictionEpisode, forecast: Forecast
) -> None:
    """Compute the forecast for the current decision, in time linear in the size of the graph."""
    tables, now, count = problem.tables, episode.counts[POSITION], len(problem.order)
    for position in range(now, count + 1):
        # At first `excess` holds the steps of the difference from the profile's memory.
        forecast.excess[position] = 0.0
        forecast.repeat_bytes[position] = forecast.repeat_time[position] = 0.0
    for position in range(now - 1, -1, -1):  # An op comes after all of its readers.
        op, due, locked = problem.order[position], count - 1, 0.0
        for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
            if episode.demand[tensor] and tables.size[tensor]:
                _find_uses(problem, profile, forecast, tensor, now)
                if not episode.resident[tensor] and forecast.next_use[tensor] <= due:
                    due, locked = forecast.next_use[tensor], forecast.locked[tensor]
        if episode.pending[op]:
            _add_repeat(problem, episode, forecast, op, due, locked)
        for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
            if episode.demand[tensor] and tables.size[tensor] and not tables.is_final[op]:
                _move_lifetime(problem, profile, episode, forecast, tensor, due)
    _accumulate(problem, profile, episode, forecast)
    for position in range(now):
        if episode.pending[problem.order[position]]:
            _sum_upstream(problem, profile, episode, forecast, problem.order[position])


@inner
def _find_uses(
    problem: EvictionProblem, profile: GraphProfile, forecast: Forecast, tensor: int, now: int
) -> None:
    tables, first = problem.tables, len(problem.order) - 1
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        position = profile.position[tables.consumers[edge]]
        if position >= now:
            first = min(first, position)
    feeds_repeat = 0 <= forecast.first_repeat[tensor] <= first
    forecast.feeds_repeat[tensor] = feeds_repeat
    if not feeds_repeat:
        inputs = profile.input_bytes[problem.order[first]]
        forecast.locked[tensor] = max(inputs - tables.size[tensor], 0.0)
    forecast.next_use[tensor] = forecast.first_repeat[tensor] if feeds_repeat else first
    forecast.last_use[tensor] = max(profile.last_read[tensor], forecast.last_repeat[tensor])
    forecast.first_repeat[tensor] = forecast.last_repeat[tensor] = -1


@inner
def _add_repeat(
    problem: EvictionProblem,
    episode: EvictionEpisode,
    forecast: Forecast,
    op: int,
    due: int,
    locked: float,
) -> None:
    """Record the reads of a pending recomputation, for which other ops wait with `locked` bytes."""
    tables = problem.tables
    forecast.due[op] = due
    forecast.repeat_time[due] += tables.cost[op, 0]
    locked += _resident_inputs(problem, episode, op)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        if not 0 <= forecast.first_repeat[tensor] < due:
            forecast.first_repeat[tensor] = due
            forecast.locked[tensor] = locked - episode.resident[tensor] * tables.size[tensor]
        if not episode.resident[tensor]:  # Missing inputs are recomputed in this order.
            locked += tables.size[tensor]
        forecast.last_repeat[tensor] = max(forecast.last_repeat[tensor], due)


@inner
def _resident_inputs(problem: EvictionProblem, episode: EvictionEpisode, op: int) -> float:
    tables, total = problem.tables, 0.0
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        total += episode.resident[tables.inputs[edge]] * tables.size[tables.inputs[edge]]
    return total


@inner
def _move_lifetime(
    problem: EvictionProblem,
    profile: GraphProfile,
    episode: EvictionEpisode,
    forecast: Forecast,
    tensor: int,
    due: int,
) -> None:
    """Replace a tensor's lifetime in the profile by the one that evictions have given it."""
    now, size = episode.counts[POSITION], problem.tables.size[tensor]
    planned_end = max(profile.last_read[tensor] + 1, now)
    # What only a position's recomputations read is freed before that position's first run.
    end = max(planned_end, forecast.last_use[tensor])
    forecast.excess[planned_end] += size
    forecast.excess[end] -= size
    if not episode.resident[tensor]:
        forecast.excess[now] -= size
        forecast.excess[due] += size
        if end > due:
            forecast.repeat_bytes[due] += size


@inner
def _sum_upstream(
    problem: EvictionProblem,
    profile: GraphProfile,
    episode: EvictionEpisode,
    forecast: Forecast,
    op: int,
) -> None:
    tables, upstream = problem.tables, forecast.upstream
    for column in range(LARGEST):
        upstream[op, column] = 0.0
    largest, locked = profile.working_set[op], _resident_inputs(problem, episode, op)
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        if not episode.resident[tables.inputs[edge]]:
            producer = tables.producer[tables.inputs[edge]]
            largest = max(largest, locked + upstream[producer, LARGEST])
            locked += tables.size[tables.inputs[edge]]
            for column in range(LARGEST):
                upstream[op, column] = max(upstream[op, column], upstream[producer, column])
    upstream[op, TIME] += tables.cost[op, 0]
    upstream[op, OPS] += 1
    upstream[op, WRITTEN] += tables.output_size[op]
    upstream[op, LARGEST] = largest
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        if not episode.resident[tensor] and profile.last_read[tensor] >= forecast.due[op]:
            upstream[op, KEPT] += tables.size[tensor]


@inner
def _accumulate(
    problem: EvictionProblem, profile: GraphProfile, episode: EvictionEpisode, forecast: Forecast
) -> None:
    now, count = episode.counts[POSITION], len(problem.order)
    difference, area, over_count, peak = -float(problem.capacity), 0.0, 0.0, 0.0
    for position in range(now, count):
        difference += forecast.excess[position]
        excess = profile.memory[position] + difference
        if position == now:
            excess = max(excess, float(shortfall(problem, episode)))
        area, peak = area + max(excess, 0.0), max(peak, excess)
        over_count += excess > 0
        forecast.excess[position], forecast.area[position + 1] = excess, area
        forecast.over_count[position + 1], forecast.peak_before[position + 1] = over_count, peak
    forecast.area[now] = peak = 0.0
    for position in range(count - 1, now - 1, -1):
        forecast.peak_after[position] = peak = max(peak, forecast.excess[position])
