"""A problem in whole numbers, which are all that CP-SAT takes.

Numbers are divided by their greatest common divisor where the results are small enough. Otherwise
they are rounded down, so that what no plan can beat in whole numbers, none can beat in the problem.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from regal_env import Graph, GraphProblem, Outcome, Plan
from regal_env.graph.builders import Tables, bounds, max_steps
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import sum_lists

_MAX_MEMORY = 2**36
# Linear constraints add up the sizes of every possible copy, in int64.
_MAX_TOTAL_MEMORY = 2**59
_MAX_TICKS = 2**40
_MAX_ROUNDED_TIME = 2**30
# The solver multiplies amounts of memory by lengths of time, in int64.
_MAX_AREA = 2**61
_MAX_DENOMINATOR = 10**6

FLOAT_ERROR = 2.0**-50
"""The relative error that a few operations leave in a float64."""


@dataclass(frozen=True)
class Scaled:
    """What the model is built from.

    Memory follows the order of steps, and times alone don't order steps of no length. So where
    memory counts, such a step takes one tick, and a unit of time is more ticks than all of them
    together: whole units of the model's runtime are then the true runtime. Where only memory
    counts, every step takes one tick.
    """

    graph: Graph
    tables: Tables
    """With times in ticks, and sizes in units of memory."""
    limits: tuple[int | None, ...]
    """Each device's, in units of memory. None where it can't bind."""
    for_runtime: bool
    ticks_per_unit: int
    unit: Fraction
    """One of the model's objective, in the unit of the problem's."""
    lower_bound: int
    block_size: int = 1
    """Cumulative constraints count memory in blocks of this many units, rounded down."""
    exact_steps: frozenset[int] = frozenset()
    """The ops and sends, as items of `Steps`, at whose start memory is also counted exactly."""

    @property
    def counts_memory(self) -> bool:
        return not self.for_runtime or any(limit is not None for limit in self.limits)


def binding_limits(problem: GraphProblem) -> tuple[int | None, ...]:
    """Each device's limit in bytes, or None if it has room for everything at once."""
    worst = bounds.worst_memory(problem.tables)
    return tuple(limit if limit and limit < worst else None for limit in problem.hardware.limits)


def scale(problem: GraphProblem, first: Outcome[Plan]) -> Scaled:
    """`first` is the plan to beat, which says how large the numbers can get."""
    tables, limits = problem.tables, binding_limits(problem)
    for_runtime = problem.objective == "runtime"
    if not for_runtime and len(set(limits)) == 1:
        # The least peak meets a common limit if any does, and otherwise overshoots it least.
        limits = (None,) * len(limits)
    if for_runtime:
        most_memory = max(limit or 0 for limit in limits)
    else:
        most_memory = int(first.cost) if first.feasible else bounds.worst_memory(tables)
    memory_unit = _memory_unit(tables, most_memory)
    tables = _divide_sizes(tables, memory_unit, most_memory)
    block_size = 1 + most_memory // (memory_unit * _MAX_MEMORY)
    limits = tuple(None if limit is None else limit // memory_unit for limit in limits)
    if not for_runtime:
        tables = tables._replace(
            cost=np.ones_like(tables.cost), send_time=np.ones_like(tables.send_time)
        )
        least = problem.memory_bound // memory_unit
        unit = Fraction(memory_unit)
        return Scaled(problem.graph, tables, limits, False, 1, unit, least, block_size)

    most_time = first.cost if first.feasible else bounds.worst_runtime(tables)
    room = _MAX_TICKS
    if most_memory:
        blocks = most_memory // (memory_unit * block_size) + 1
        room = min(room, _MAX_AREA // blocks) // (max_steps(tables) + 1)
    unit, times = _whole_times(np.append(tables.cost, tables.send_time), most_time, room)
    ticks_per_unit = 1
    if most_memory:
        cost, send_time = np.split(times == 0, [tables.cost.size])
        instants = cost.reshape(tables.cost.shape).any(axis=1).sum()
        ticks_per_unit += int(instants + send_time.sum() * (len(limits) - 1))
        times = np.maximum(times * ticks_per_unit, 1)
    cost, send_time = np.split(times, [tables.cost.size])
    tables = tables._replace(cost=cost.reshape(tables.cost.shape), send_time=send_time)
    least = math.floor(Fraction(problem.runtime_bound) / unit)
    return Scaled(problem.graph, tables, limits, True, ticks_per_unit, unit, least, block_size)


def _memory_unit(tables: Tables, most: int) -> int:
    """The sizes' greatest common divisor, or a multiple of it if their sum would overflow."""
    sizes = np.concatenate((tables.size, tables.sent_size, tables.temporary, tables.persistent))
    divisor = int(np.gcd.reduce(sizes)) or 1
    total: int = sum(np.minimum(sizes, most + 1).tolist()) * tables.cost.shape[1]
    return divisor * (1 + total // (divisor * _MAX_TOTAL_MEMORY))


def _divide_sizes(tables: Tables, unit: int, most: int) -> Tables:
    """A size above `most` fits nowhere that memory counts, so it only has to stay above."""
    size, sent_size, temporary, persistent = (
        np.minimum(sizes // unit, most // unit + 1)
        for sizes in (tables.size, tables.sent_size, tables.temporary, tables.persistent)
    )
    return tables._replace(
        size=size,
        sent_size=sent_size,
        temporary=temporary,
        persistent=persistent,
        output_size=sum_lists(tables.output_start, size),
    )


def _whole_times(times: Floats, most: float, room: int) -> tuple[Fraction, Floats]:
    """A unit of which `most` is at most `room`, and the times in it.

    A time above `most` is in no plan worth having. It stays above, and has no say in the unit.
    """
    distinct, positions = np.unique(times, return_inverse=True)
    usable = [_as_fraction(time) for time in distinct[distinct <= most].tolist()]
    unit = _common_divisor(usable, Fraction(most) / room)
    if unit is None:
        # A power of two leaves whole times as they are.
        unit = Fraction(2) ** math.ceil(math.log2(most / min(room, _MAX_ROUNDED_TIME)))
    too_long = [Fraction(most) // unit + 1] * (len(distinct) - len(usable))
    return unit, np.array([time // unit for time in usable] + too_long, np.float64)[positions]


def _as_fraction(time: float) -> Fraction:
    """The simple fraction that a float stands for, such as 1/10, or else the float itself."""
    simple = Fraction(time).limit_denominator(_MAX_DENOMINATOR)
    return simple if math.isclose(simple, time, rel_tol=FLOAT_ERROR) else Fraction(time)


def _common_divisor(times: list[Fraction], least: Fraction) -> Fraction | None:
    """The greatest, or None if it is under `least`."""
    numerator, denominator = 0, 1
    for time in times:
        numerator = math.gcd(numerator, time.numerator)
        denominator = math.lcm(denominator, time.denominator)
        if 0 < Fraction(numerator, denominator) < least:
            return None
    return Fraction(numerator, denominator) or max(least, Fraction(1))
