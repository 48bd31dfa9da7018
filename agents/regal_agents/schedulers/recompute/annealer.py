"""Simulated annealing over a sequence's order and repeats, under a soft memory limit.

The energy is the total time plus a quadratic penalty on memory above a threshold, which lies a
margin below the capacity. As in an augmented Lagrangian method, the penalty's slope then acts as a
price of memory at each position. A controller adjusts that price so that the peak stays at the
capacity, while the margin and the temperature fall geometrically.
"""

import math

import numpy as np

from regal_agents.schedulers.recompute.moves import MAX_CHAIN, Schedule, Walk, run_moves
from regal_agents.schedulers.recompute.tasks import PlacedGraph
from regal_agents.schedulers.recompute.timeline import LENGTH, current_sequence, new_timeline
from regal_env.toolkit import Ints
from regal_env.toolkit.jit import new_rng_state

# The initial and final temperatures in mean task times, and margins as fractions of the capacity.
_TEMPERATURES, _MARGINS = (0.1, 0.002), (0.05, 0.002)
# Over a whole run, the logarithm of the price can change by this much.
_CONTROLLER_GAIN = 30.0
# Its ceiling rises during the run, so that an unreachable capacity doesn't freeze the search early.
_MIN_LOG_PRICE, _MAX_LOG_PRICES = -10.0, (4.0, 12.0)
# The relative frequencies of shifts, insertions, advances, deletions and exchanges.
_MOVE_WEIGHTS, _MOVE_WEIGHTS_IN_FIXED_ORDER = (30, 10, 2, 5, 3), (10, 10, 2, 5, 3)
_MOVE_WEIGHTS_TO_POLISH = (1, 0, 0, 1, 0)
_BATCHES_PER_RELOAD = 50
# A sequence that grows to this many times the number of tasks is abandoned for the best one.
_MAX_GROWTH = 50


class SequenceAnnealer:
    """One annealing run, which its caller advances in batches of moves.

    Args:
        placed: The task graph.
        sequence: The sequence to start from.
        capacity: `[device]` The bytes that a sequence may use.
        rng: The source of the moves' seed.
        keeps_order: Whether only repeats may change, as when the order matters for the runtime.
        heat: A factor on the initial temperature.

    Attributes:
        best: The fastest sequence that fits or, until one does, the one closest to fitting.
        rank: The `PlacedGraph.rank` of `best`.
        line: The current sequence.
    """

    def __init__(
        self,
        placed: PlacedGraph,
        sequence: Ints,
        capacity: Ints,
        rng: np.random.Generator,
        *,
        keeps_order: bool = False,
        heat: float = 1.0,
    ) -> None:
        self._placed, self._capacity, self._keeps_order = placed, capacity, keeps_order
        self._keep(sequence)
        tasks = placed.tasks
        self._unit_time = float(tasks.cost[tasks.cost > 0].mean()) if tasks.cost.any() else 1.0
        # A small cost for every task keeps free ones from being repeated without need.
        self._tasks = tasks._replace(cost=tasks.cost + 1e-6 * self._unit_time)
        peak = placed.memory(placed.plain).max(axis=1)
        self._unit_memory = max(int(np.minimum(capacity, peak).max()), int(peak.max()) // 100, 1)
        # The unit of the penalty is as fine as it can be without overflowing the penalty's sum.
        positions = 2 * _MAX_GROWTH * len(tasks.cost) * len(capacity)
        most = placed.most_memory + self._unit_memory
        self._shift = max(most.bit_length() - (62 - positions.bit_length()) // 2, 0)
        self._temperatures = heat * _TEMPERATURES[0], _TEMPERATURES[1]
        self._rng_state, self._batches = new_rng_state(rng), 0
        self._progress = self._log_price = 0.0
        self._load(sequence)

    def advance(self, progress: float, moves: int) -> None:
        """Run a batch of moves at a point of the cooling schedule, from 0 to 1."""
        temperature = self._unit_time * _geometric(self._temperatures, progress)
        margin = math.ceil(self._unit_memory * _geometric(_MARGINS, progress))
        # At a price of 1, the penalty's slope at the capacity is one task's time per capacity.
        weight = math.exp(self._log_price) * self._unit_time / (2 * margin * self._unit_memory)
        frequencies = _MOVE_WEIGHTS_IN_FIXED_ORDER if self._keeps_order else _MOVE_WEIGHTS
        self._run(temperature, weight, margin, frequencies, moves)
        excess = int(self.line.excess[:, : self.line.counts[LENGTH]].max())
        self._adjust_price(excess / margin, progress)
        if 0 < excess < self.rank[0]:
            self._keep(current_sequence(self.line))
        self._batches += 1
        if not self._batches % _BATCHES_PER_RELOAD:
            is_too_long = self.line.counts[LENGTH] > _MAX_GROWTH * len(self._tasks.cost)
            self._load(self.best if is_too_long else current_sequence(self.line))

    def polish(self, moves: int) -> None:
        """Go back to the best sequence, and delete the repeats that it fits without."""
        if not self.rank[0]:
            self._load(self.best)
            weight = 1 + float(self._tasks.cost.sum())
            self._run(0.0, weight, (1 << self._shift) - 1, _MOVE_WEIGHTS_TO_POLISH, moves)

    def _adjust_price(self, excess: float, progress: float) -> None:
        """Raise or lower the price, given the margins by which the peak exceeds the capacity."""
        error = min(max(3 * excess + (0.3 if excess > 0 else -0.3), -1), 1)
        price = self._log_price + error * min(_CONTROLLER_GAIN * (progress - self._progress), 0.5)
        first, last = _MAX_LOG_PRICES
        self._log_price = min(max(price, _MIN_LOG_PRICE), first + (last - first) * progress)
        self._progress = progress

    def _load(self, sequence: Ints) -> None:
        """Rebuild the timeline, which gives it room to grow."""
        self.line, cost = new_timeline(self._placed, sequence, self._capacity), self._tasks.cost
        times = np.array(
            [cost[sequence].sum(), math.inf if self.rank[0] else cost[self.best].sum()]
        )
        best, chain = np.zeros_like(self.line.order), np.zeros(MAX_CHAIN, dtype=np.int64)
        self._walk = Walk(self._rng_state, times, best, chain)

    def _run(
        self, temperature: float, weight: float, margin: int, weights: tuple[int, ...], moves: int
    ) -> None:
        """Run moves. `weight` is the time that a squared byte of the penalty is worth."""
        probs = np.cumsum(weights) / sum(weights)
        schedule = Schedule(
            temperature, weight * 4.0**self._shift, margin, self._shift, self._keeps_order, probs
        )
        run_moves(self._tasks, self.line, self._walk, schedule, moves)
        if length := self._walk.best[0]:
            self._walk.best[0] = 0
            self._keep(self._walk.best[1 : length + 1].copy())

    def _keep(self, sequence: Ints) -> None:
        self.best, self.rank = sequence, self._placed.rank(sequence, self._capacity)


def _geometric(ends: tuple[float, float], progress: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** progress)
