"""The features of each tensor that can be evicted, and those that a decision's candidates share.

A tensor's *chain* is the ops that would recompute it from the tensors in memory. Its *gap* is the
positions from the current one up to its next use. A *density* is a time per byte of the tensor,
relative to the graph's mean. No feature depends on the graph's units.
"""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.learned.eviction_policy.forecast import (
    KEPT,
    LARGEST,
    OPS,
    TIME,
    WRITTEN,
    Forecast,
)
from regal_agents.learned.eviction_policy.graph_profile import GraphProfile
from regal_env.toolkit import Ints
from regal_env.toolkit.eviction import (
    DEPTH,
    POSITION,
    EvictionEpisode,
    EvictionProblem,
    find_ancestors,
    shortfall,
)
from regal_env.toolkit.jit import Floats32, inner

FEATURES = (
    # The network reads the logarithms of these.
    "size",  # relative to the capacity
    "added_density",  # of the chain's ops that aren't pending already
    "chain_density",  # of the whole chain
    "own_density",  # of the producer
    "later_density",  # `added_density`, with the producers of the inputs that would be freed first
    "downstream_density",  # of the recomputations that wait for the tensor at its next use
    "distance",  # the length of the gap, as a share of the ops
    "lifetime_after",  # the positions from its next use to its last
    "needed_now",  # the share of its size that the shortfall needs
    "needed_in_gap",  # the share of its size that the highest excess in the gap needs
    "area_in_gap",  # the gap's share of the sum of all future excesses
    "over_in_gap",  # the gap's share of the positions that have an excess
    "net_saving",  # the share of its size that is saved, after the next two
    "extended",  # the bytes of the chain's inputs that would have to be kept longer
    "advanced",  # the bytes of pending recomputations that would have to run earlier
    "chain_bytes",  # the bytes that the chain writes, relative to the room at the next use
    "segment_bytes",  # the bytes that are recomputed and kept there, relative to the same
    "shared_bytes",  # the bytes in memory that become cheaper to evict
    "chain_ops",
    "readers",  # the pending ops that read it
    "evictions",  # how often it has been evicted
    # The network reads these as they are.
    "excess_at_use",  # the excess at its next use, after the eviction
    "peak_after_use",  # the highest excess from then on, relative to the highest of all
    "working_set",  # the least memory in which the chain can run, relative to the memory there
    "cannot_fit",  # whether that ratio is above 1
    "cut_share",
    "is_backward",
    "is_due_now",  # whether it is read at the current position
    "feeds_repeat",
    "is_needed_source",  # it can't be recomputed, and a recomputation might still read it
    "source_size",  # such a tensor's size, relative to a large one's, up to 1
    "is_unneeded",  # nothing can read it again
)
CONTEXT_FEATURES = (
    "progress",
    "depth",  # of the stack of recomputations
    "shortfall",
    "peak_excess",
    "over_share",  # the share of the remaining positions that have an excess
    "room",  # the share of the capacity that the current op and unevictable tensors leave
    "candidates",
    "extra_time",
)
_NUM_LOGARITHMS = FEATURES.index("excess_at_use")
_MIN_DENSITY, _MIN_SHARE, _MAX_RATIO, _LARGE_SOURCE = 1e-2, 1e-2, 3.0, 0.03


class DecisionState(NamedTuple):
    """Everything that the features are computed from."""

    problem: EvictionProblem
    profile: GraphProfile
    episode: EvictionEpisode
    forecast: Forecast
    evictions: Ints  # [tensor] the number of times that it has been evicted


class _Chain(NamedTuple):
    """The effects of running a tensor's chain at its next use."""

    ops: float
    pending_time: float  # of the ops that were pending already
    written: float  # bytes
    largest: float  # the largest working set
    advanced: float  # the bytes that are written earlier than planned, and kept
    extended: float  # the bytes of inputs that stay in memory longer than planned
    extended_time: float  # the time of those inputs' producers
    lost: float  # the advanced and extended bytes, times the excesses in their added lifetimes


@inner
def _capacity(problem: EvictionProblem) -> float:
    return max(float(problem.capacity), 1.0)


@inner
def _room_at(state: DecisionState, position: int) -> float:
    """Return the bytes that are left for the tensors that a position's op doesn't touch."""
    profile, capacity = state.profile, _capacity(state.problem)
    taken = profile.unevictable[position] + profile.working_set[state.problem.order[position]]
    return float(max(capacity - taken, _MIN_SHARE * capacity))


@inner
def write_context(state: DecisionState, candidates: int, context: Floats32) -> None:
    """Write `CONTEXT_FEATURES` into the first row of `context`."""
    problem, episode, forecast = state.problem, state.episode, state.forecast
    now, count, capacity = episode.counts[POSITION], len(problem.order), _capacity(problem)
    context[0, 0] = now / count
    context[0, 1] = math.log(episode.counts[DEPTH])
    context[0, 2] = math.log(shortfall(problem, episode) / capacity + 1e-4)
    context[0, 3] = math.log(forecast.peak_after[now] / capacity + _MIN_SHARE)
    context[0, 4] = forecast.over_count[count] / (count - now)
    context[0, 5] = _room_at(state, now) / capacity
    context[0, 6] = math.log(candidates)
    context[0, 7] = min(episode.extra_time[0] / problem.time_unit, 1.0)


@inner
def write_features(state: DecisionState, tensor: int, row: Floats32) -> None:
    """Write the `FEATURES` of an evictable tensor."""
    problem, profile, episode, forecast, evictions = state
    tables, now, count = problem.tables, episode.counts[POSITION], len(problem.order)
    size, capacity = float(tables.size[tensor]), _capacity(problem)
    is_read = episode.demand[tensor] > 0
    use = forecast.next_use[tensor] if is_read else count - 1
    end, feeds_repeat = max(use, now + 1), is_read and forecast.feeds_repeat[tensor]
    ops = find_ancestors(problem, episode, tensor, 0) if is_read else 0
    chain = _measure_chain(state, ops, use)
    per_byte, room = problem.size_unit / (problem.cost_unit * size), _room_at(state, use)
    segment = (size + chain.advanced + feeds_repeat * forecast.repeat_bytes[use]) / room
    free = max(capacity - profile.unevictable[use], _MIN_SHARE * capacity)
    working_set = is_read * (chain.largest + forecast.locked[tensor]) / free
    is_needed_source = not is_read and profile.last_needed[tensor] >= now
    added = episode.added_time[tensor]

    row[0] = size / capacity
    row[1] = added * per_byte + _MIN_DENSITY
    row[2] = (added + chain.pending_time) * per_byte + _MIN_DENSITY
    row[3] = tables.cost[tables.producer[tensor], 0] * per_byte + _MIN_DENSITY
    row[4] = (added + chain.extended_time) * per_byte + _MIN_DENSITY
    row[5] = 1 + feeds_repeat * forecast.repeat_time[use] * per_byte
    row[6] = (use - now + 1) / count
    row[7] = 1 + is_read * max(forecast.last_use[tensor] - use, 0)
    row[8] = min(shortfall(problem, episode) / size + _MIN_SHARE, 1.0)
    row[9] = min(forecast.peak_before[end] / size + _MIN_SHARE, 1.0)
    row[10] = forecast.area[end] / forecast.area[count] + _MIN_SHARE
    row[11] = forecast.over_count[end] / forecast.over_count[count]
    row[12] = max(1 - chain.lost / (size * forecast.area[end]), 0.1)
    row[13] = 1 + chain.extended / size
    row[14] = 1 + chain.advanced / size
    row[15] = 1 + chain.written / room
    row[16] = segment + 0.1
    row[17] = 1 + _shared_bytes(state, ops, tensor) / size
    row[18] = 1 + chain.ops
    row[19] = 1 + episode.demand[tensor]
    row[20] = 1 + evictions[tensor]
    for column in range(_NUM_LOGARITHMS):
        row[column] = np.log(row[column])
    row[21] = min(max((forecast.excess[use] + chain.advanced) / capacity, -1.0), 1.0)
    row[22] = forecast.peak_after[use] / forecast.peak_after[now]
    row[23] = min(working_set, _MAX_RATIO)
    row[24] = working_set > 1
    row[25] = profile.cut_share[tensor]
    row[26] = profile.is_backward[tensor]
    row[27] = use == now
    row[28] = feeds_repeat
    row[29] = is_needed_source
    row[30] = is_needed_source * min(size / (_LARGE_SOURCE * capacity), 1.0)
    row[31] = not (is_read or is_needed_source)


@inner
def _measure_chain(state: DecisionState, ops: int, use: int) -> _Chain:
    """Measure the first `ops` of `episode.ancestors`, and the pending ops that they wait for."""
    problem, profile, episode, forecast, _ = state
    tables, area, upstream = problem.tables, forecast.area, forecast.upstream
    new_ops = new_bytes = extended = extended_time = extended_area = largest = 0.0
    old_ops = old_bytes = old_time = advanced = advanced_area = 0.0
    for index in range(ops):
        op = episode.ancestors[index]
        if episode.pending[op]:
            old_ops, old_time = max(old_ops, upstream[op, OPS]), max(old_time, upstream[op, TIME])
            old_bytes = max(old_bytes, upstream[op, WRITTEN])
            largest = max(largest, upstream[op, LARGEST])
            if forecast.due[op] > use and upstream[op, KEPT] > advanced:
                advanced, advanced_area = upstream[op, KEPT], area[forecast.due[op]] - area[use]
            continue
        new_ops, new_bytes = new_ops + 1, new_bytes + tables.output_size[op]
        largest = max(largest, profile.working_set[op])
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            is_freed = episode.resident[tensor] and not problem.retained[tensor]
            if is_freed and forecast.last_use[tensor] < use:
                extended += tables.size[tensor]
                extended_time += tables.cost[tables.producer[tensor], 0]
                freed_at = forecast.last_use[tensor] + 1
                extended_area += tables.size[tensor] * (area[use] - area[freed_at])
    lost = extended_area + advanced * advanced_area
    total_ops, written = new_ops + old_ops, new_bytes + old_bytes
    return _Chain(total_ops, old_time, written, largest, advanced, extended, extended_time, lost)


@inner
def _shared_bytes(state: DecisionState, ops: int, victim: int) -> float:
    """Sum the other tensors in memory that the chain's new ops write, or write an input for."""
    tables, episode, total = state.problem.tables, state.episode, 0.0
    for index in range(ops):
        op = episode.ancestors[index]
        if episode.pending[op]:
            continue
        for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
            if episode.resident[tensor]:
                total += tables.size[tensor]
                continue
            for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
                reader = tables.consumers[edge]
                if reader != episode.ancestors[0]:
                    for made in range(tables.output_start[reader], tables.output_start[reader + 1]):
                        total += episode.evictable[made] * tables.size[made]
    return max(total - tables.size[victim], 0.0)
