"""Simulated annealing over placements, in batches that the problem's own evaluation corrects."""

import math
from graphlib import CycleError, TopologicalSorter

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import (
    Hypergraph,
    build_hypergraph,
    finest_labels,
    merge_leaves,
)
from regal_agents.schedulers.pipeline.incumbent import Incumbent
from regal_agents.schedulers.pipeline.moves import MemoryEstimate, anneal, new_neighbourhood
from regal_agents.schedulers.pipeline.partition import new_partition
from regal_env.toolkit import Ints
from regal_env.toolkit.jit import owners

MOVES_PER_EVALUATION = 2000
_MOVES_PER_OP_IN_BATCH, _MIN_BATCH, _MAX_BATCH, _MIN_BATCHES = 10, 5, 20, 10
# The penalty rises after each batch that ends over a memory limit, and otherwise falls.
_PENALTY_RANGE, _RISE, _FALL = (0.05, 1e4), 1.5, 0.8
# The share of a time limit that is left for the last evaluation.
_RESERVED_TIME = 0.01


class Annealer:
    """The nodes that the search moves, and the annealing of their placement.

    Attributes:
        graph: The nodes. Leaves are merged into their neighbours unless their memory may matter.
        can_move: Whether any node has a choice of devices.
    """

    def __init__(self, incumbent: Incumbent, rng: np.random.Generator) -> None:
        self._incumbent, self._rng = incumbent, rng
        problem, tables = incumbent.problem, incumbent.problem.tables
        graph = build_hypergraph(problem, finest_labels(problem))
        has_memory = (tables.persistent + tables.output_size + tables.temporary) > 0
        may_merge = (tables.pinned < 0) & ~(has_memory & incumbent.can_overflow)
        self.graph = build_hypergraph(problem, merge_leaves(graph, may_merge))
        self.can_move = bool((self.graph.allowed.sum(axis=1) > 1).any())
        # A node starts on the device of its pinned op, or else of its costliest.
        order = np.lexsort((tables.cost.max(axis=1), tables.pinned >= 0))
        self._representative = np.zeros(len(self.graph.cost), dtype=np.int64)
        self._representative[self.graph.node[order]] = order
        devices = problem.hardware.devices
        stage = np.arange(devices * problem.contiguous, dtype=np.int64)
        self._near = new_neighbourhood(tables, self.graph, stage, rng)
        limits = problem.limits[: devices * incumbent.can_overflow].copy()
        self._memory = MemoryEstimate(limits, np.ones(len(limits)), np.zeros(len(limits)))
        self._penalty = 1.0
        batch = _MOVES_PER_OP_IN_BATCH * len(tables.cost) // MOVES_PER_EVALUATION
        self._batch = min(max(batch, _MIN_BATCH), _MAX_BATCH)

    @property
    def seconds_left(self) -> float:
        """The time that is left for annealing."""
        evaluator = self._incumbent.evaluator
        return evaluator.seconds_left - _RESERVED_TIME * (evaluator.max_seconds or 0)

    def run(
        self, start: Ints, evaluations: int, hot: float, cold: float, smoothing: float
    ) -> tuple[float, Ints]:
        """Anneal from a placement, cooling faster if the budget or the time is about to end.

        Args:
            start: `[op]` A valid placement.
            evaluations: The length of the run, in evaluations.
            hot: The first temperature, as a fraction of the best time per sample.
            cold: The last temperature, in the same unit.
            smoothing: The width of the smooth maximum, as a multiple of the temperature.

        Returns:
            The last batch's best time per sample, and the placement of the ops that has it.
        """
        incumbent, evaluator, graph = self._incumbent, self._incumbent.evaluator, self.graph
        tables, device = incumbent.problem.tables, self._nodes_of(start)
        evaluations, seconds = min(evaluations, evaluator.evaluations_left), self.seconds_left
        scale, best = evaluator.trace[-1].cost or 1.0, device.copy()
        batch = min(max(evaluations // _MIN_BATCHES, 1), self._batch)
        self._calibrate(device)
        done, progress, load = 0, 0.0, math.inf
        while progress < 1 and done < evaluations and seconds > 0:
            count = min(batch, evaluations - done)
            done += count
            ends = (progress, max(progress, done / evaluations))
            first, last = (scale * hot * (cold / hot) ** each for each in ends)
            partition = new_partition(tables, graph, device)  # This discards rounding errors.
            load, excess = anneal(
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
            if incumbent.meets(incumbent.problem.lower_bound):
                break
            time_spent = 1 - self.seconds_left / seconds if seconds < math.inf else 0.0
            progress = max(done / evaluations, time_spent)
        return load, best[graph.node]

    def _nodes_of(self, placement: Ints) -> Ints:
        """Return each node's device. In a contiguous problem, also put the devices in a chain."""
        device, stage = placement[self._representative], self._near.stage
        if len(stage):
            try:
                stage[_device_order(self.graph, device, len(stage))] = np.arange(len(stage))
            except CycleError:  # A user's contiguous start needn't be a chain.
                return self._nodes_of(self._incumbent.pipeline.balanced_split())
        return device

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


def _device_order(graph: Hypergraph, device: Ints, count: int) -> list[int]:
    """Sort the devices so that no forward edge leads to an earlier one, or raise `CycleError`."""
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(count), ()))
    pairs = device[owners(graph.successor_start)] * count + device[graph.successors]
    for source, target in (divmod(pair, count) for pair in np.unique(pairs).tolist()):
        if source != target:
            sorter.add(target, source)
    return list(sorter.static_order())
