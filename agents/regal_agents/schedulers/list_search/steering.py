"""Annealing over what guides the list scheduler: its weights, and ops' urgencies and devices."""

import math

import numpy as np

from regal_agents.schedulers.list_search.dispatch import (
    LOYALTY,
    Dispatcher,
    Guide,
    dispatch,
    new_dispatcher,
)
from regal_agents.schedulers.list_search.energy import Judge, energy_of
from regal_agents.schedulers.list_search.regions import Region, grow_region
from regal_agents.schedulers.list_search.walk import Annealer, Search, Walk, accepts, choose_move
from regal_agents.schedulers.reduced_graph import Outline
from regal_agents.schedulers.rng import Dice, any_scale, below, uniform
from regal_env.graph.builders import Tables
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import compiled, inner

NUDGE, PREFER, MOVE_REGION, NUDGE_REGION, MOVE_STRETCH, REWEIGH = range(6)
_NUDGE_OPS = 6
"""A nudge makes an op due sooner or later by up to the time of this many ops."""


class Steering(Annealer[Guide]):
    """Anneals a guide."""

    chances = (5, 2, 1, 1, 1, 0.3)

    def __init__(self, search: Search, judge: Judge) -> None:
        super().__init__(search, judge)
        self._work = new_dispatcher(search.tables)
        self._finish = np.zeros(len(search.tables.cost))

    def _build(self, plan: Guide, row: Floats) -> None:
        dispatch(self._search.tables, self._search.outline, plan, self._work, row)

    def _try(self, trial: Guide, rows: Floats, temperature: float) -> None:
        search = self._search
        _steer(
            search.tables,
            search.outline,
            self._judge,
            self._work,
            search.region,
            self._walk,
            self.current,
            trial,
            self._finish,
            search.op_time * _NUDGE_OPS,
            rows,
            temperature,
        )


@compiled
def _steer(
    tables: Tables,
    outline: Outline,
    judge: Judge,
    work: Dispatcher,
    region: Region,
    walk: Walk,
    current: Guide,
    trial: Guide,
    finish: Floats,
    unit: float,
    rows: Floats,
    temperature: float,
) -> None:
    """Try a plan for each row. `finish` holds the current plan's times, and `unit` a nudge's."""
    for row in range(len(rows)):
        move = choose_move(walk)
        _copy(current, trial)
        if walk.energy[0] < math.inf:
            _mutate(tables, outline, region, walk.dice, trial, finish, unit, move)
        dispatch(tables, outline, trial, work, rows[row])
        if accepts(walk, move, energy_of(tables, judge, rows[row]), temperature):
            _copy(trial, current)
            for op in range(len(finish)):
                finish[op] = work.machine.finish[op]


@inner
def _copy(source: Guide, target: Guide) -> None:
    for op in range(len(source.due)):
        target.due[op], target.device[op] = source.due[op], source.device[op]
    for index in range(len(source.weights)):
        target.weights[index] = source.weights[index]


@inner
def _mutate(
    tables: Tables,
    outline: Outline,
    region: Region,
    dice: Dice,
    guide: Guide,
    finish: Floats,
    unit: float,
    move: int,
) -> None:
    active, num_devices = outline.active, tables.cost.shape[1]
    op, device = active[below(dice, len(active))], below(dice, num_devices + 1) - 1
    shift = (2 * uniform(dice) - 1) * unit
    if move == NUDGE:
        guide.due[op] += shift
        for _ in range(below(dice, 2 + len(active) // 200)):
            guide.due[active[below(dice, len(active))]] += (2 * uniform(dice) - 1) * unit
    elif move == PREFER:
        guide.device[op] = (guide.device[op] + 2 + below(dice, num_devices)) % (num_devices + 1) - 1
    elif move == REWEIGH:
        guide.weights[below(dice, LOYALTY + 1)] *= 4 ** (uniform(dice) - 0.5)
    elif move == MOVE_STRETCH:
        span = any_scale(dice, len(active)) / len(active) * _latest(finish)
        first = finish[op] - span * uniform(dice)
        for other in active:
            if first <= finish[other] <= first + span:
                guide.device[other] = device
    else:
        size = grow_region(tables, region, dice, op, 1 + any_scale(dice, len(active) // 2))
        for other in region.ops[:size]:
            if move == MOVE_REGION:
                guide.device[other] = device
            else:
                guide.due[other] += shift


@inner
def _latest(times: Floats) -> float:
    latest = 0.0
    for time in times:
        latest = max(latest, time)
    return latest
