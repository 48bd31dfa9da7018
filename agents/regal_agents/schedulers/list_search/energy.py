"""What the annealers descend: a plan's cost, made smooth enough to show the way."""

import math
from typing import NamedTuple

from regal_env import GraphProblem
from regal_env.graph.builders import (
    Decoder,
    Simulation,
    Steps,
    Tables,
    decode_row,
    new_decoder,
    new_simulation,
    simulate_memory,
    simulate_time,
    worst_memory,
)
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import compiled, inner

SOFTNESS = 0.04
"""A step counts e times less for each such share of the peak that it lies below it."""
_NEGLIGIBLE = 12
"""So many such shares below the peak, a step counts under 1e-5, and is skipped."""
_TINY = 1e-300


class Judge(NamedTuple):
    """The energy's settings, and the simulator's arrays, which keep the last plan's figures."""

    for_runtime: bool
    has_limit: bool  # one that some plan could break
    room: Floats  # [device] the bytes that count as full: its limit, or any common measure
    decoder: Decoder
    simulation: Simulation


def new_judge(problem: GraphProblem, room: Floats, *, for_runtime: bool) -> Judge:
    tables, has_limit = problem.tables, bool(problem.limits.min() < worst_memory(problem.tables))
    return Judge(for_runtime, has_limit, room, new_decoder(tables), new_simulation(tables))


@compiled
def energy_of(tables: Tables, judge: Judge, row: Floats) -> tuple[float, float]:
    """The runtime's logarithm and how far memory overshoots; or a soft peak's logarithm and 0."""
    simulation = judge.simulation
    count = decode_row(tables, row, simulation.machine.placement, judge.decoder)
    steps = Steps(judge.decoder.steps.item[:count], judge.decoder.steps.device[:count])
    runtime = 0.0
    if judge.for_runtime or tables.overlapped:
        runtime = simulate_time(tables, steps, simulation)
    if judge.for_runtime and not judge.has_limit:
        return math.log(runtime + _TINY), 0.0
    simulate_memory(tables, steps, simulation)
    peak = 0.0
    for device in range(len(judge.room)):
        most = simulation.machine.most_held[device] + simulation.machine.persistent[device]
        peak = max(peak, most / judge.room[device])
    if not judge.for_runtime:
        return math.log(_soft_peak(judge, steps, peak) + _TINY), 0.0
    overshoot = _overshoot(judge, steps) + peak - 1 if peak > 1 else 0.0
    return math.log(runtime + _TINY), overshoot


@inner
def fullness(judge: Judge, step: int, device: int) -> float:
    """The share of its room that a step's device was using."""
    simulation = judge.simulation
    return float(
        (simulation.in_use[step] + simulation.machine.persistent[device]) / judge.room[device]
    )


@inner
def _soft_peak(judge: Judge, steps: Steps, peak: float) -> float:
    """Above the peak by more, the more steps come near it."""
    scale, total = SOFTNESS * peak + _TINY, 1.0
    for step in range(len(steps.item)):
        below = (peak - fullness(judge, step, steps.device[step])) / scale
        if below < _NEGLIGIBLE:
            total += math.exp(-below)
    return peak + scale * math.log(total)


@inner
def _overshoot(judge: Judge, steps: Steps) -> float:
    """A multiple of the steps' mean, which falls as any one of them is relieved."""
    total = 0.0
    for step in range(len(steps.item)):
        total += max(fullness(judge, step, steps.device[step]) - 1, 0.0)
    return 4 * total / len(steps.item)
