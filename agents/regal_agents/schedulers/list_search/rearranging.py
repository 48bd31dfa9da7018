"""Annealing over the order of ops and their devices, aimed at the moments of fullest memory."""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.arrangement import (
    Arrangement,
    Arranger,
    arrange,
    device_of,
    new_arranger,
)
from regal_agents.schedulers.list_search.energy import SOFTNESS, Judge, energy_of, fullness
from regal_agents.schedulers.list_search.regions import Region, grow_region
from regal_agents.schedulers.list_search.walk import Annealer, Search, Walk, accepts, choose_move
from regal_agents.schedulers.reduced_graph import Outline
from regal_agents.schedulers.rng import Dice, any_scale, below, uniform
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import compiled, inner

SHIFT, SLIDE, HASTEN, POSTPONE, FLIP, MOVE_REGION, MOVE_STRETCH, CROSS_OVER = range(8)
_DRAWS = 30
"""A move that changes nothing is drawn again, up to so often, since every plan is charged."""


class Notes(NamedTuple):
    """What is known of the current plan, and working arrays."""

    position: Ints  # [op] in the order; -1 for the ops that aren't active
    heat: Floats  # [position] cumulative: how near the peak its op came
    is_dragged: Bools  # [op]
    dragged: Ints  # ops


def new_notes(tables: Tables, outline: Outline) -> Notes:
    ops = len(tables.cost)
    return Notes(
        np.full(ops, -1, dtype=np.int64),
        np.zeros(len(outline.active)),
        np.zeros(ops, dtype=np.bool_),
        np.zeros(ops, dtype=np.int64),
    )


class Rearranging(Annealer[Arrangement]):
    """Anneals an arrangement."""

    chances = (1, 1, 1, 1, 1, 0.4, 0.4, 1)

    def __init__(self, search: Search, judge: Judge) -> None:
        super().__init__(search, judge)
        self._work = new_arranger(search.tables)
        self._notes = new_notes(search.tables, search.outline)

    def _build(self, plan: Arrangement, row: Floats) -> None:
        arrange(self._search.tables, self._search.outline, plan, self._judge.room, self._work, row)

    def _try(self, trial: Arrangement, rows: Floats, temperature: float) -> None:
        search = self._search
        _rearrange(
            search.tables,
            search.outline,
            self._judge,
            self._work,
            search.region,
            self._walk,
            self.current,
            trial,
            self._notes,
            rows,
            temperature,
        )


@compiled
def _rearrange(
    tables: Tables,
    outline: Outline,
    judge: Judge,
    work: Arranger,
    region: Region,
    walk: Walk,
    current: Arrangement,
    trial: Arrangement,
    notes: Notes,
    rows: Floats,
    temperature: float,
) -> None:
    """Try a plan for each row."""
    for row in range(len(rows)):
        move = choose_move(walk)
        _copy(current, trial)
        for _ in range(_DRAWS if walk.energy[0] < math.inf else 0):
            if _mutate(tables, outline, region, walk.dice, trial, notes, move):
                break
        arrange(tables, outline, trial, judge.room, work, rows[row])
        if accepts(walk, move, energy_of(tables, judge, rows[row]), temperature):
            _copy(trial, current)
            _take_notes(tables, judge, current, notes)


@inner
def _copy(source: Arrangement, target: Arrangement) -> None:
    for position in range(len(source.order)):
        target.order[position] = source.order[position]
    for op in range(len(source.device)):
        target.device[op] = source.device[op]


@inner
def _take_notes(tables: Tables, judge: Judge, plan: Arrangement, notes: Notes) -> None:
    for position, op in enumerate(plan.order):
        notes.position[op] = position
    steps, step, num_run, peak = judge.decoder.steps, 0, 0, 1e-300
    while num_run < len(tables.cost):
        op = steps.item[step]
        if op < len(tables.cost):
            num_run += 1
            if notes.position[op] >= 0:
                notes.heat[notes.position[op]] = fullness(judge, step, steps.device[step])
                peak = max(peak, notes.heat[notes.position[op]])
        step += 1
    total = 0.0
    for position in range(len(notes.heat)):
        total += math.exp((notes.heat[position] / peak - 1) / SOFTNESS)
        notes.heat[position] = total


@inner
def _mutate(
    tables: Tables,
    outline: Outline,
    region: Region,
    dice: Dice,
    plan: Arrangement,
    notes: Notes,
    move: int,
) -> bool:
    """Make a move of this kind, or return false with nothing changed."""
    count, num_devices = len(plan.order), tables.cost.shape[1]
    place = below(dice, count)
    op = plan.order[place]
    if move == SHIFT:
        distance = any_scale(dice, count // 2) * (2 * below(dice, 2) - 1)
        return _shift(outline, plan, notes, op, min(max(place + distance, 0), count - 1))
    if move == SLIDE:
        first, last = _window(outline, notes, op)
        return _shift(outline, plan, notes, op, first if below(dice, 2) else last)
    if move in (HASTEN, POSTPONE):
        return _relieve(tables, outline, dice, plan, notes, move == HASTEN)
    if num_devices == 1:
        return False
    device = (device_of(tables, plan, op) + 1 + below(dice, num_devices - 1)) % num_devices
    if move == MOVE_REGION:
        size = grow_region(tables, region, dice, op, 1 + any_scale(dice, count // 2))
        moved = region.ops[:size]
    elif move == MOVE_STRETCH:
        moved = plan.order[place : place + 1 + any_scale(dice, count // 2)]
    else:
        moved = plan.order[place : place + 1]
    if move == CROSS_OVER:
        # Into a stretch that the other device runs, if the op can wait or come forward for one.
        first, last = _window(outline, notes, op)
        target = first + below(dice, last - first + 1)
        if device_of(tables, plan, plan.order[target]) != device:
            return False
        plan.device[tables.leader[op]] = device
        return _shift(outline, plan, notes, op, target)
    for other in moved:
        plan.device[tables.leader[other]] = device
    return True


@inner
def _relieve(
    tables: Tables, outline: Outline, dice: Dice, plan: Arrangement, notes: Notes, hasten: bool
) -> bool:
    """Shorten the life of a tensor that is alive at a full moment, from its end or its start."""
    if not len(tables.size):
        return False
    hot = _hot_place(notes.heat, uniform(dice) * notes.heat[-1])
    tensor = below(dice, len(tables.size))
    made, last = notes.position[tables.producer[tensor]], -1
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        last = max(last, notes.position[tables.consumers[edge]])
    if not made <= hot <= last or (made < 0 and not hasten):
        return False
    op = plan.order[last if hasten else made]
    earliest, latest = _window(outline, notes, op)
    target = min(earliest, hot) if hasten else max(latest, hot)
    if below(dice, 2):
        plan.device[tables.leader[op]] = device_of(tables, plan, plan.order[target])
    return _shift(outline, plan, notes, op, target)


@inner
def _hot_place(heat: Floats, draw: float) -> int:
    low, high = 0, len(heat) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if heat[middle] < draw else (low, middle)
    return low


@inner
def _window(outline: Outline, notes: Notes, op: int) -> tuple[int, int]:
    """The first and last places that an op can take without moving another."""
    first, last = 0, len(outline.active) - 1
    for edge in range(outline.before_start[op], outline.before_start[op + 1]):
        first = max(first, notes.position[outline.before[edge]] + 1)
    for edge in range(outline.after_start[op], outline.after_start[op + 1]):
        last = min(last, notes.position[outline.after[edge]] - 1)
    return first, last


@inner
def _shift(outline: Outline, plan: Arrangement, notes: Notes, op: int, target: int) -> bool:
    """Move an op past the one at `target`, along with those between that must stay on its side."""
    origin = notes.position[op]
    if origin == target:
        return False
    way = 1 if target > origin else -1
    starts = outline.before_start if way > 0 else outline.after_start
    behind = outline.before if way > 0 else outline.after
    count, free = 0, origin
    for place in range(origin, target + way, way):
        other = plan.order[place]
        is_dragged = other == op
        for edge in range(starts[other], starts[other + 1]):
            is_dragged |= notes.is_dragged[behind[edge]]
        if is_dragged:
            notes.is_dragged[other], notes.dragged[count] = True, other
            count += 1
        else:
            plan.order[free] = other
            free += way
    for index in range(count):
        plan.order[free + way * index] = notes.dragged[index]
        notes.is_dragged[notes.dragged[index]] = False
    return bool(free != origin)
