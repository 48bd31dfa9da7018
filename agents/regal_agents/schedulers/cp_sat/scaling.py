"""Conversion of a problem to integers, which are the only numbers that CP-SAT accepts.

Numbers are divided by their greatest common divisor if the results are small enough. Otherwise they
are rounded down, so that a lower bound for the integer model also holds for the problem.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from regal_agents.schedulers.send_times import send_times
from regal_env import Graph, GraphProblem, Outcome, Plan
from regal_env.graph.builders import Tables, bounds, max_steps
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import sum_lists

_SIZES = ("size", "sent_size", "temporary", "persistent")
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
class IntegerProblem:
    """A problem with integer times and sizes, from which the model is built.

    The model measures time in integer ticks. Memory use depends on the order of steps, and start
    times alone don't order zero-duration steps. So if memory is modelled, each such step takes one
    tick, and a unit of time has more ticks than all of those steps together. The model's runtime,
    rounded down to whole units, is then the true runtime. If only memory matters, every step takes
    one tick.
    """

    graph: Graph
    tables: Tables
    """The problem's arrays, with times in ticks and sizes in memory units."""
    limits: tuple[int | None, ...]
    """Each device's memory limit in memory units, or None if no plan could exceed it."""
    for_runtime: bool
    """True to minimise runtime, and False for peak memory. The agent accepts no other objective."""
    ticks_per_unit: int
    unit: Fraction
    """The cost, in the problem's unit, that corresponds to 1 in the model's objective."""
    lower_bound: int
    block_size: int = 1
    """Cumulative constraints count memory in blocks of this many units, rounded down."""
    exact_steps: frozenset[int] = frozenset()
    """The `Steps.item` values of the steps at whose start memory is also counted exactly."""
    pair_times: Floats | None = None
    """`[tensor, source, target]` The ticks of each send, if pairs differ or sends are queued.
    `tables.send_time` is then the slowest pair's, which suffices to simulate memory."""

    def send_length(self, tensor: int, source: int, target: int) -> int:
        """Return the ticks that a send takes between two devices."""
        if self.pair_times is None:
            return int(self.tables.send_time[tensor])
        return int(self.pair_times[tensor, source, target])

    def resources(self, source: int, target: int) -> tuple[int, ...]:
        """Return what a send occupies: devices, and links numbered after the devices."""
        if self.tables.queued:
            links = self.tables.routes[source, target]
            return tuple((len(self.limits) + links[links >= 0]).tolist())
        return () if self.tables.overlapped else (source, target)

    @property
    def counts_memory(self) -> bool:
        return not self.for_runtime or any(limit is not None for limit in self.limits)

    def devices_over_limit(self, peaks: list[int]) -> set[int]:
        return {d for d, limit in enumerate(self.limits) if limit is not None and peaks[d] > limit}


def binding_limits(problem: GraphProblem) -> tuple[int | None, ...]:
    """Return each device's limit in bytes, or None if all tensors would fit on it at once."""
    worst = bounds.worst_memory(problem.tables)
    return tuple(limit if limit and limit < worst else None for limit in problem.hardware.limits)


def to_integers(problem: GraphProblem, initial: Outcome[Plan]) -> IntegerProblem:
    """Convert a problem to integers. The `initial` plan bounds how large the numbers can get."""
    graph, tables, limits = problem.graph, problem.tables, binding_limits(problem)
    for_runtime = {"runtime": True, "peak_memory": False}[problem.objective]
    if not for_runtime and len(set(limits)) == 1:
        # A common limit can be dropped: the plan with the lowest peak meets it if any plan does.
        limits = (None,) * len(limits)
    if for_runtime:
        max_memory = max(limit or 0 for limit in limits)
    else:
        max_memory = int(initial.cost) if initial.feasible else bounds.worst_memory(tables)
    memory_unit = _memory_unit(tables, max_memory)
    # Under blocking and staged transfers, memory depends on neither the links nor the kind.
    tables = tables._replace(
        pair_costs=np.empty((0, 0, 2)), transfer_cost=np.empty(0), staged=False
    )
    tables = _divide_sizes(tables, memory_unit, max_memory)
    block_size = 1 + max_memory // (memory_unit * _MAX_MEMORY)
    limits = tuple(None if limit is None else limit // memory_unit for limit in limits)
    if not for_runtime:
        tables = tables._replace(
            cost=np.ones_like(tables.cost), send_time=np.ones_like(tables.send_time)
        )
        unit, lower = Fraction(memory_unit), problem.memory_bound // memory_unit
        return IntegerProblem(graph, tables, limits, False, 1, unit, lower, block_size)

    max_time = initial.cost if initial.feasible else bounds.worst_runtime(problem.tables)
    max_units = _MAX_TICKS
    if max_memory:
        blocks = max_memory // (memory_unit * block_size) + 1
        max_units = min(max_units, _MAX_AREA // blocks) // (max_steps(tables) + 1)
    sends = _send_times(problem.tables)
    unit, times = _integer_times(np.append(tables.cost, sends), max_time, max_units)
    ticks_per_unit = 1
    if max_memory:
        cost, send_time = np.split(times == 0, [tables.cost.size])
        instant_ops = cost.reshape(tables.cost.shape).any(axis=1).sum()
        instant_sends = send_time.reshape(sends.shape).any(axis=1).sum()
        ticks_per_unit += int(instant_ops + instant_sends * (len(limits) - 1))
        times = np.maximum(times * ticks_per_unit, 1)
    cost, send_time = np.split(times, [tables.cost.size])
    sends, pair_times = send_time.reshape(sends.shape), None
    if needs_pair_times(problem.tables):
        pair_times = np.zeros((len(sends), len(limits), len(limits)))
        pair_times[:, ~np.eye(len(limits), dtype=np.bool_)] = sends
    tables = tables._replace(cost=cost.reshape(tables.cost.shape), send_time=sends.max(axis=1))
    lower = math.floor(Fraction(problem.runtime_bound) / unit)
    return IntegerProblem(
        graph, tables, limits, True, ticks_per_unit, unit, lower, block_size, pair_times=pair_times
    )


def needs_pair_times(tables: Tables) -> bool:
    """Return whether a send's timing depends on which two devices it is between."""
    return bool(len(tables.pair_costs)) or tables.queued


def _send_times(tables: Tables) -> Floats:
    """Return `[tensor, pair]` the time of each send, with one column if all pairs are alike."""
    if not len(tables.pair_costs):
        return tables.send_time[:, None]
    devices, tensors = range(len(tables.pair_costs)), range(len(tables.size))
    times = [[send_times(tables, tensor, source) for source in devices] for tensor in tensors]
    by_pair = np.reshape(times, (len(tensors), len(devices), len(devices)))
    return by_pair[:, ~np.eye(len(devices), dtype=np.bool_)]


def _memory_unit(tables: Tables, upper: int) -> int:
    """Return the sizes' greatest common divisor, or a multiple if their sum would overflow."""
    sizes = np.concatenate([getattr(tables, name) for name in _SIZES])
    divisor = int(np.gcd.reduce(sizes)) or 1
    total: int = sum(np.minimum(sizes, upper + 1).tolist()) * tables.cost.shape[1]
    return divisor * (1 + total // (divisor * _MAX_TOTAL_MEMORY))


def _divide_sizes(tables: Tables, unit: int, upper: int) -> Tables:
    """Express sizes in `unit`s. A size above `upper` can never fit, so it is clipped just above."""
    sizes = {name: np.minimum(getattr(tables, name) // unit, upper // unit + 1) for name in _SIZES}
    return tables._replace(**sizes, output_size=sum_lists(tables.output_start, sizes["size"]))


def _integer_times(times: Floats, upper: float, max_units: int) -> tuple[Fraction, Floats]:
    """Choose a unit of time, and return it with the times as integer multiples of it.

    `upper` is an upper bound on the runtime, and must come to at most `max_units` units.

    A time above `upper` can't occur in an improving plan, so it is clipped just above `upper` and
    doesn't affect the unit.
    """
    distinct, positions = np.unique(times, return_inverse=True)
    usable = [_as_fraction(time) for time in distinct[distinct <= upper].tolist()]
    unit = _common_divisor(usable, Fraction(upper) / max_units)
    if unit is None:
        # A power of two keeps integer times exact, provided that the unit is at most 1.
        unit = Fraction(2) ** math.ceil(math.log2(upper / min(max_units, _MAX_ROUNDED_TIME)))
    too_long = [Fraction(upper) // unit + 1] * (len(distinct) - len(usable))
    return unit, np.array([time // unit for time in usable] + too_long, np.float64)[positions]


def _as_fraction(time: float) -> Fraction:
    """Return the simple fraction that a float approximates, such as 1/10, or its exact value."""
    simple = Fraction(time).limit_denominator(_MAX_DENOMINATOR)
    return simple if math.isclose(simple, time, rel_tol=FLOAT_ERROR) else Fraction(time)


def _common_divisor(times: list[Fraction], lower: Fraction) -> Fraction | None:
    """Return the greatest common divisor of the times, or None if it is below `lower`."""
    numerator, denominator = 0, 1
    for time in times:
        numerator = math.gcd(numerator, time.numerator)
        denominator = math.lcm(denominator, time.denominator)
        if 0 < Fraction(numerator, denominator) < lower:
            return None
    return Fraction(numerator, denominator) or max(lower, Fraction(1))
