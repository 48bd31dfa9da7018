"""Simulated annealing over placements, in batches that the problem's own evaluation corrects."""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import (
    build_hypergraph,
    finest_labels,
    merge_leaves,
)
from regal_agents.schedulers.pipeline.incumbent import Incumbent
from regal_agents.schedulers.pipeline.moves import MemoryEstimate, anneal, new_neighbourhood
from regal_agents.schedulers.pipeline.partition import Partition, new_partition
from regal_agents.schedulers.pipeline.stage_order import stage_order
from regal_env.toolkit import Ints
from regal_env.toolkit.jit import owners

MOVES_PER_EVALUATION = 1000
_MOVES_PER_OP_IN_BATCH, _MIN_BATCH, _MAX_BATCH, _MIN_BATCHES = 15, 10, 40, 10
# The penalty rises after each batch that ends over a memory limit, and otherwise falls.
_PENALTY_RANGE, _RISE, _FALL = (0.05, 1e4), 1.5, 0.8
# The share of a time limit that is left for the last evaluation.
_RESERVED_TIME = 0.01


class Cooling(NamedTuple):
    """The temperatures of one round of annealing.

    Attributes:
        hot: The first temperature, as a fraction of the best time per sample.
        cold: The last temperature, in the same unit.
        smoothing: The width of the smooth maximum, as a multiple of the temperature.
    """

    hot: float
    cold: float
    smoothing: float


class Annealer:
    """The nodes that the search moves, and the annealing of their placement.

    Args:
        incumbent: The run's best placement, to which each batch's best is offered.
        rng: The source of the moves' seed, and of the orders of the stages.
        bound: A time per sample at which the search can stop.
        in_stages: Whether every placement must be a chain of stages.

    Attributes:
        graph: The nodes. Leaves are merged into their neighbours unless their memory may matter.
    """

    def __init__(
        self, incumbent: Incumbent, rng: np.random.Generator, bound: float, *, in_stages: bool
    ) -> None:
        self._incumbent, self._rng, self._bound = incumbent, rng, bound
        problem, tables = incumbent.problem, incumbent.problem.tables
        edges = incumbent.rules.edges if problem.contiguous else None
        graph = build_hypergraph(problem, finest_labels(problem, in_stages=in_stages), edges)
        has_memory = (tables.persistent + tables.output_size + tables.temporary) > 0
        may_merge = (tables.pinned < 0) & ~(has_memory & incumbent.can_overflow)
        label = merge_leaves(graph, may_merge)
        self.graph = build_hypergraph(problem, label, edges)
        # No plan is feasible if a node fits nowhere.
        choices = self.graph.allowed.sum(axis=1)
        self._has_choices = bool(choices.min() > 0 and problem.hardware.devices > 1)
        # A node starts on the device of its pinned op, or else of its costliest but a leaf's.
        order = np.lexsort((tables.cost.max(axis=1), tables.pinned >= 0, label == graph.node))
        self._representative = np.zeros(len(self.graph.cost), dtype=np.int64)
        self._representative[self.graph.node[order]] = order
        devices = problem.hardware.devices
        stage = np.arange(devices * in_stages, dtype=np.int64)
        self._near = new_neighbourhood(tables, self.graph, stage, rng)
        limits = problem.limits[: devices * incumbent.can_overflow].copy()
        self._memory = MemoryEstimate(limits, np.ones(len(limits)), np.zeros(len(limits)))
        self._penalty = 1.0
        batch = _MOVES_PER_OP_IN_BATCH * len(tables.cost) // MOVES_PER_EVALUATION
        self._batch = min(max(batch, _MIN_BATCH), _MAX_BATCH)

    @property
    def can_continue(self) -> bool:
        """Whether a better plan may exist, and there are budget and time left to look for it."""
        has_resources = self._incumbent.evaluator.remaining > 0 and self._seconds_left > 0
        return self._has_choices and has_resources and not self._incumbent.meets(self._bound)

    @property
    def _seconds_left(self) -> float:
        evaluator = self._incumbent.evaluator
        return evaluator.seconds_left - _RESERVED_TIME * (evaluator.max_seconds or 0)

    def accepts(self, placement: Ints) -> bool:
        """Return whether annealing can start from a valid placement of the ops."""
        is_free = not len(self._near.stage)
        return is_free or self._stage_order(placement[self._representative]) is not None

    def _stage_order(
        self, device: Ints, rng: np.random.Generator | None = None
    ) -> list[int] | None:
        sources, targets = device[owners(self.graph.successor_start)], device[self.graph.successors]
        return stage_order(sources, targets, len(self._near.stage), rng)

    def run(self, start: Ints, evaluations: int, cooling: Cooling) -> Ints:
        """Anneal from a placement, cooling faster if the budget or the time is about to end.

        Args:
            start: `[op]` A placement that the annealer `accepts`.
            evaluations: The length of the run, in evaluations.
            cooling: The temperatures.

        Returns:
            `[op]` The best placement of the last batch.
        """
        hot, cold, smoothing = cooling
        incumbent, evaluator, graph = self._incumbent, self._incumbent.evaluator, self.graph
        tables, device = incumbent.problem.tables, start[self._representative]
        evaluations, seconds = min(evaluations, evaluator.evaluations_left), self._seconds_left
        scale, best = evaluator.trace[-1].cost or 1.0, device.copy()
        batch = min(max(evaluations // _MIN_BATCHES, 1), self._batch)
        self._calibrate(device)
        done, progress = 0, 0.0
        while progress < 1 and self.can_continue:
            count = min(batch, evaluations - done)
            done += count
            ends = (progress, max(progress, done / evaluations))
            first, last = (scale * hot * (cold / hot) ** each for each in ends)
            partition = self._start_batch(device)
            excess = anneal(
                *(tables, graph, partition, self._near, self._memory),
                *(count * MOVES_PER_EVALUATION, (first, last), smoothing, scale * self._penalty),
                best,
            )
            device, factor = partition.device, _RISE if excess else _FALL
            self._penalty = min(max(self._penalty * factor, _PENALTY_RANGE[0]), _PENALTY_RANGE[1])
            for _ in range(count - 1):
                evaluator.begin_episode()
            incumbent.evaluate(best[graph.node])
            self._calibrate(best)
            time_spent = 1 - self._seconds_left / seconds if seconds < math.inf else 0.0
            progress = max(done / evaluations, time_spent)
        return best[graph.node]

    def sample(self, start: Ints, evaluations: int, temperature: float) -> None:
        """Simulate the placements along a random walk that ignores the estimate of memory.

        That estimate misses how a move changes the tensors in use, so it can hide a plan that fits.

        Args:
            start: `[op]` A placement that the annealer `accepts`.
            evaluations: The number of placements to simulate.
            temperature: The temperature, as a fraction of the best time per sample.
        """
        incumbent, graph, device = self._incumbent, self.graph, start[self._representative]
        temperature *= incumbent.evaluator.trace[-1].cost or 1.0
        no_limits, best = MemoryEstimate(*np.empty((3, 0))), device.copy()
        for _ in range(evaluations):
            if not self.can_continue:
                return
            partition = self._start_batch(device)
            anneal(
                *(incumbent.problem.tables, graph, partition, self._near, no_limits),
                *(MOVES_PER_EVALUATION, (temperature, temperature), 1.0, 0.0, best),
            )
            device = partition.device
            incumbent.evaluate(device[graph.node])

    def _start_batch(self, device: Ints) -> Partition:
        """Draw the order of stages that moves will keep, and recompute loads without any drift."""
        if stages := len(self._near.stage):
            self._near.stage[self._stage_order(device, self._rng)] = np.arange(stages)
        return new_partition(self._incumbent.problem.tables, self.graph, device)

    def _calibrate(self, device: Ints) -> None:
        """Make the estimate of memory agree with the simulator for one placement."""
        if len(self._memory.limit):
            graph, count = self.graph, len(self._memory.limit)
            peaks, in_flight = self._incumbent.memory_of(device[graph.node])
            persistent, saved = (
                np.bincount(device, sizes, count) for sizes in (graph.persistent, graph.saved)
            )
            self._memory.in_flight[:] = in_flight
            self._memory.offset[:] = peaks - persistent - in_flight * saved
