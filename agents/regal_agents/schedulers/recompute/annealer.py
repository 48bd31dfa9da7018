"""Simulated annealing over a sequence's order and repeats, under a soft memory limit.

The energy is the total time plus a quadratic penalty on memory above a threshold, which lies a
margin below the capacity. As in an augmented Lagrangian method, the penalty's slope then acts as a
price of memory at each position. A controller adjusts the penalty's weight so that the peak stays
at the capacity, while the margin and the temperature fall geometrically.
"""

import math

import numpy as np

from regal_agents.schedulers.recompute.moves import MAX_PLANNED, Schedule, Walk, run_moves
from regal_agents.schedulers.recompute.tasks import PlacedGraph
from regal_agents.schedulers.recompute.timeline import LENGTH, new_timeline, sequence_of
from regal_env.toolkit import Ints
from regal_env.toolkit.jit import new_rng_state

P = dict(
    t0=0.1,
    t1=0.002,
    m0=0.05,
    m1=0.002,
    gain=30.0,
    probs=(0.6, 0.2, 0.04, 0.1, 0.06),
    w0=1.0,
    c0=4,
    c1=8,
)

_BATCHES_PER_RELOAD = 50
_MAX_GROWTH = 40


class SequenceAnnealer:
    """One annealing run, which its caller advances in batches of moves.

    Args:
        placed: The task graph.
        sequence: The sequence to start from.
        capacity: `[device]` The bytes that a sequence may use.
        rng: The source of the moves' seed.
        keeps_order: Whether only repeats may change, as when the order matters for the runtime.

    Attributes:
        best: The fastest sequence that fits or, until one does, the one closest to fitting.
        rank: The `PlacedGraph.rank` of `best`.
    """

    def __init__(
        self,
        placed: PlacedGraph,
        sequence: Ints,
        capacity: Ints,
        rng: np.random.Generator,
        keeps_order: bool,
    ) -> None:
        self._placed, self._capacity, self._keeps_order = placed, capacity, keeps_order
        self.best, self.rank = sequence, placed.rank(sequence, capacity)
        tasks = placed.tasks
        self._unit_time = float(tasks.cost[tasks.cost > 0].mean()) if tasks.cost.any() else 1.0
        # A small cost for every task keeps free ones from being repeated without need.
        self._tasks = tasks._replace(cost=tasks.cost + 1e-6 * self._unit_time)
        peak = placed.memory(placed.plain).max(axis=1)
        self._unit_memory = max(int(np.minimum(capacity, peak).max()), int(peak.max()) // 100, 1)
        # The unit of the penalty is as fine as its sum can be without overflowing.
        positions = 2 * _MAX_GROWTH * len(tasks.cost) * len(capacity)
        most = 2 * int(tasks.allocated.sum()) + self._unit_memory
        self._shift = max(most.bit_length() - (62 - positions.bit_length()) // 2, 0)
        self._rng_state, self._batches, self._progress = new_rng_state(rng), 0, 0.0
        self._log_price = math.log(P["w0"])
        self._load(sequence)

    def _load(self, sequence: Ints) -> None:
        """Rebuild the timeline, which gives it room to grow."""
        self._line = new_timeline(self._placed, sequence, self._capacity)
        best_time = math.inf if self.rank[0] else self._tasks.cost[self.best].sum() * (1 - 1e-12)
        self._walk = Walk(
            self._rng_state,
            np.array([self._tasks.cost[sequence].sum(), best_time]),
            np.zeros_like(self._line.order),
            np.zeros(MAX_PLANNED, dtype=np.int64),
        )

    def advance(self, progress: float, moves: int) -> None:
        """Run a batch of moves at a point of the cooling schedule, from 0 to 1."""
        temperature = self._unit_time * P["t0"] * (P["t1"] / P["t0"]) ** progress
        margin = math.ceil(self._unit_memory * P["m0"] * (P["m1"] / P["m0"]) ** progress)
        # At a price of 1, a change of all memory at the capacity is worth one task per position.
        weight = math.exp(self._log_price) * self._unit_time / (2 * margin * self._unit_memory)
        self._run(temperature, weight, margin, moves)
        excess = int(self._line.excess[:, : self._line.counts[LENGTH]].max())
        rate = min(P["gain"] * max(progress - self._progress, 0), 0.5)
        self._log_price += rate * min(
            max(3 * excess / margin + (0.3 if excess > 0 else -0.3), -1), 1
        )
        self._log_price, self._progress = (
            min(max(self._log_price, -10), P["c0"] + P["c1"] * progress),
            progress,
        )
        if 0 < excess < self.rank[0]:
            self._keep(sequence_of(self._line))
        self._batches += 1
        if not self._batches % _BATCHES_PER_RELOAD:
            sequence = sequence_of(self._line)
            self._load(
                sequence if len(sequence) < _MAX_GROWTH * len(self._tasks.cost) else self.best
            )

    def polish(self, moves: int) -> None:
        """Go back to the best sequence, and accept only moves that don't make it worse."""
        if not self.rank[0]:
            self._load(self.best)
            self._run(0.0, 1e6 * self._unit_time, (1 << self._shift) - 1, moves)

    def _run(self, temperature: float, weight: float, margin: int, moves: int) -> None:
        probs = np.cumsum(P["probs"])
        probs[-1] = 1
        schedule = Schedule(
            temperature, weight * 4.0**self._shift, margin, self._shift, self._keeps_order, probs
        )
        run_moves(self._tasks, self._line, self._walk, schedule, moves)
        if length := self._walk.best[0]:
            self._walk.best[0] = 0
            self._keep(self._walk.best[1 : length + 1].copy())

    def _keep(self, sequence: Ints) -> None:
        self.best, self.rank = sequence, self._placed.rank(sequence, self._capacity)
