"""Simulated annealing over the order and placement of ops, with moves that target memory peaks."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.list_search.annealer import (
    Annealer,
    AnnealerState,
    SearchContext,
    choose_move,
    metropolis_accept,
)
from regal_agents.schedulers.list_search.energy import (
    SMOOTHING,
    EnergyFunction,
    energy_of,
    memory_fraction,
)
from regal_agents.schedulers.list_search.subgraphs import SubgraphScratch, grow_subgraph
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_agents.schedulers.send_scheduler import (
    OpSchedule,
    SendSchedulerState,
    device_of,
    new_send_scheduler,
    schedule_sends,
)
from regal_env.graph.builders import Tables, is_run
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import (
    RngState,
    compiled,
    inner,
    random_index,
    random_log_uniform,
    random_uniform,
)

# The first four moves change the order, and the others change devices.
SHIFT, SHIFT_TO_LIMIT, ADVANCE_CONSUMER, DELAY_PRODUCER = range(4)
PLACE_OP, PLACE_SUBGRAPH, PLACE_INTERVAL, PLACE_AND_SHIFT = range(4, 8)
_MAX_ATTEMPTS = 30
"""How often a move that changes nothing is redrawn, because every plan costs an evaluation."""


class MoveScratch(NamedTuple):
    """What the moves need to know about the current schedule, and their working arrays.

    Attributes:
        position: `[op]` The op's position in the order, or -1 if it isn't active.
        peak_weight: `[position]` Cumulative softmax weights of memory use, for sampling a position
            near the peak.
        is_moved: `[op]` Whether `_shift` is moving the op. It is all false between calls.
        moved: The ops that `_shift` is moving.
    """

    position: Ints
    peak_weight: Floats
    is_moved: Bools
    moved: Ints


def new_move_scratch(tables: Tables, reduced: ReducedGraph) -> MoveScratch:
    ops = len(tables.cost)
    position, moved = np.full((2, ops), -1, dtype=np.int64)
    return MoveScratch(position, np.zeros(len(reduced.active)), np.zeros(ops, np.bool_), moved)


class OrderAnnealer(Annealer[OpSchedule]):
    """An annealer whose solutions are op schedules, which `schedule_sends` turns into plans."""

    move_probs = (1, 1, 1, 1, 1, 0.4, 0.4, 1)

    def __init__(self, context: SearchContext, energy_fn: EnergyFunction) -> None:
        tables, reduced = context.tables, context.reduced
        scratch = new_send_scheduler(tables), context.subgraph, new_move_scratch(tables, reduced)
        super().__init__(context, partial(_anneal_batch, tables, reduced, energy_fn, *scratch))


@compiled
def _anneal_batch(
    tables: Tables,
    reduced: ReducedGraph,
    energy_fn: EnergyFunction,
    state: SendSchedulerState,
    subgraph: SubgraphScratch,
    scratch: MoveScratch,
    annealer: AnnealerState,
    current: OpSchedule,
    trial: OpSchedule,
    rows: Floats,
    temperature: float,
) -> None:
    """Run one annealing step for each of `rows`, and fill it with the candidate's random keys."""
    for row in range(len(rows)):
        move = choose_move(annealer)
        _copy(current, trial)
        for _ in range(_MAX_ATTEMPTS if annealer.energy[0] < math.inf else 0):
            if _mutate(tables, reduced, subgraph, annealer.rng_state, trial, scratch, move):
                break
        schedule_sends(tables, reduced, trial, energy_fn.capacity, state, rows[row])
        energy = energy_of(tables, energy_fn, rows[row], energy_fn.capacity)
        if metropolis_accept(annealer, move, energy, temperature):
            _copy(trial, current)
            _index_schedule(tables, energy_fn, current, scratch)


@inner
def _copy(source: OpSchedule, target: OpSchedule) -> None:
    for position in range(len(source.order)):
        target.order[position] = source.order[position]
    for op in range(len(source.device)):
        target.device[op] = source.device[op]


@inner
def _index_schedule(
    tables: Tables, energy_fn: EnergyFunction, schedule: OpSchedule, scratch: MoveScratch
) -> None:
    """Record each op's position in the simulated schedule, and weight positions by memory use.

    Moves use the weights to sample positions near the memory peak.
    """
    for position, op in enumerate(schedule.order):
        scratch.position[op] = position
    steps, step, num_run, peak = energy_fn.decoder.steps, 0, 0, 1e-300
    while num_run < len(tables.cost):
        op = steps.item[step]
        if is_run(tables, op):
            num_run += 1
            if scratch.position[op] >= 0:
                fraction = memory_fraction(energy_fn, step, steps.device[step])
                scratch.peak_weight[scratch.position[op]], peak = fraction, max(peak, fraction)
        step += 1
    total = 0.0
    for position in range(len(scratch.peak_weight)):
        total += math.exp((scratch.peak_weight[position] / peak - 1) / SMOOTHING)
        scratch.peak_weight[position] = total


@inner
def _mutate(
    tables: Tables,
    reduced: ReducedGraph,
    subgraph: SubgraphScratch,
    rng_state: RngState,
    schedule: OpSchedule,
    scratch: MoveScratch,
    move: int,
) -> bool:
    """Apply a random move of the given kind in place, and return false if it should be redrawn."""
    count, num_devices = len(schedule.order), tables.cost.shape[1]
    position = random_index(rng_state, count)
    op = schedule.order[position]
    if move == SHIFT:
        distance = random_log_uniform(rng_state, count // 2) * (2 * random_index(rng_state, 2) - 1)
        return _shift(reduced, schedule, scratch, op, min(max(position + distance, 0), count - 1))
    if move == SHIFT_TO_LIMIT:
        first, last = _slack_range(reduced, scratch, op)
        return _shift(reduced, schedule, scratch, op, first if random_index(rng_state, 2) else last)
    if move in (ADVANCE_CONSUMER, DELAY_PRODUCER):
        advance = move == ADVANCE_CONSUMER
        return _shorten_live_range(tables, reduced, rng_state, schedule, scratch, advance)
    if num_devices == 1:
        return False
    offset = 1 + random_index(rng_state, num_devices - 1)
    device = (device_of(tables, schedule, op) + offset) % num_devices
    if move == PLACE_SUBGRAPH:
        max_ops = 1 + random_log_uniform(rng_state, count // 2)
        moved = subgraph.ops[: grow_subgraph(tables, subgraph, rng_state, op, max_ops)]
    elif move == PLACE_INTERVAL:
        moved = schedule.order[position : position + 1 + random_log_uniform(rng_state, count // 2)]
    else:
        moved = schedule.order[position : position + 1]
    if move == PLACE_AND_SHIFT:
        # Move the op next to one that runs on the new device, if its dependencies allow that.
        first, last = _slack_range(reduced, scratch, op)
        target = first + random_index(rng_state, last - first + 1)
        if device_of(tables, schedule, schedule.order[target]) != device:
            return False
        schedule.device[tables.leader[op]] = device
        return _shift(reduced, schedule, scratch, op, target)
    for other in moved:
        schedule.device[tables.leader[other]] = device
    return True


@inner
def _shorten_live_range(
    tables: Tables,
    reduced: ReducedGraph,
    rng_state: RngState,
    schedule: OpSchedule,
    scratch: MoveScratch,
    advance: bool,
) -> bool:
    """Pick a tensor that is live near the peak; advance its last consumer or delay its producer."""
    if not len(tables.size):
        return False
    near_peak = _bisect(scratch.peak_weight, random_uniform(rng_state) * scratch.peak_weight[-1])
    tensor = random_index(rng_state, len(tables.size))
    produced, last = scratch.position[tables.producer[tensor]], -1
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        last = max(last, scratch.position[tables.consumers[edge]])
    if not produced <= near_peak <= last or (produced < 0 and not advance):
        return False
    op = schedule.order[last if advance else produced]
    earliest, latest = _slack_range(reduced, scratch, op)
    target = min(earliest, near_peak) if advance else max(latest, near_peak)
    if random_index(rng_state, 2):
        schedule.device[tables.leader[op]] = device_of(tables, schedule, schedule.order[target])
    return _shift(reduced, schedule, scratch, op, target)


@inner
def _bisect(peak_weight: Floats, draw: float) -> int:
    """Return the first index at which an ascending array is at least `draw`."""
    low, high = 0, len(peak_weight) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if peak_weight[middle] < draw else (low, middle)
    return low


@inner
def _slack_range(reduced: ReducedGraph, scratch: MoveScratch, op: int) -> tuple[int, int]:
    """Return the first and last positions that an op can take without moving any other op."""
    first, last = 0, len(reduced.active) - 1
    for edge in range(reduced.predecessor_start[op], reduced.predecessor_start[op + 1]):
        first = max(first, scratch.position[reduced.predecessors[edge]] + 1)
    for edge in range(reduced.successor_start[op], reduced.successor_start[op + 1]):
        last = min(last, scratch.position[reduced.successors[edge]] - 1)
    return first, last


@inner
def _shift(
    reduced: ReducedGraph, schedule: OpSchedule, scratch: MoveScratch, op: int, target: int
) -> bool:
    """Move an op past position `target`, along with the ops that its dependencies force to move.

    It returns whether the order changed.
    """
    origin = scratch.position[op]
    if origin == target:
        return False
    direction = 1 if target > origin else -1
    starts = reduced.predecessor_start if direction > 0 else reduced.successor_start
    neighbours = reduced.predecessors if direction > 0 else reduced.successors
    count, free = 0, origin
    for position in range(origin, target + direction, direction):
        other = schedule.order[position]
        is_moved = other == op
        for edge in range(starts[other], starts[other + 1]):
            is_moved |= scratch.is_moved[neighbours[edge]]
        if is_moved:
            scratch.is_moved[other], scratch.moved[count] = True, other
            count += 1
        else:
            schedule.order[free] = other
            free += direction
    for index in range(count):
        schedule.order[free + direction * index] = scratch.moved[index]
        scratch.is_moved[scratch.moved[index]] = False
    return bool(free != origin)
