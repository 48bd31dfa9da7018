"""The best placement of a run, and the evaluation of placements through the run's evaluator."""

import math
import warnings
from functools import cached_property
from typing import Self

import numpy as np

from regal_agents.schedulers.pipeline.backward_pass import BackwardRules, backward_rules
from regal_agents.schedulers.pipeline.infeasibility import describe_overflow, why_nothing_fits
from regal_agents.schedulers.pipeline.stage_order import StageNumbering
from regal_env import Evaluator, GraphProblem, InfeasibleWarning, Plan
from regal_env.graph.builders import placement_of_steps, simulate, steps_of_placement, worst_memory
from regal_env.toolkit import Ints

CHAINS = "chains of stages"
NO_CHAIN = "no chain of stages fits: wherever it is cut, a stage exceeds a limit or violates a pin"
TOLERANCE = 1e-9
"""The relative difference below which two loads are equal, as sums depend on their order."""


class Incumbent:
    """The best placement so far. As a context manager, it completes the run's notes on exit.

    Attributes:
        evaluator: The run's evaluator.
        problem: Its problem.
        pipeline: The problem's pipeline.
        placement: `[op]` The best plan's devices or, before any evaluation, the greedy plan's.
        can_overflow: Whether some plan might exceed a memory limit.
        chain_bound: A time per sample that no feasible chain of stages beats.
    """

    def __init__(self, evaluator: Evaluator[Plan]) -> None:
        problem = evaluator.problem
        assert isinstance(problem, GraphProblem)
        assert problem.pipeline is not None
        self.evaluator, self.problem, self.pipeline = evaluator, problem, problem.pipeline
        if best := evaluator.best:
            self.placement = placement_of_steps(problem.tables, problem.steps_of(best.solution))
        else:
            self.placement = self.pipeline.balanced_split()
        batching = self.pipeline.batching
        in_flight = batching.microbatches if batching.is_backward.any() else 1
        self.can_overflow = bool(in_flight * worst_memory(problem.tables) > problem.limits.min())
        self.chain_bound = 0.0
        self._numbering = StageNumbering(problem)
        self.note_inexact("the budget or the time ran out first")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.meets(self.problem.lower_bound):
            self.note_exact("all plans")
        elif self.problem.contiguous and self.meets(self.chain_bound):
            self.note_exact(CHAINS)
        elif self.cost == math.inf and (cause := self._why_nothing_fits()):
            self.note_inexact(cause)
            warnings.warn(cause, InfeasibleWarning, stacklevel=5)

    def _why_nothing_fits(self) -> str | None:
        if cause := why_nothing_fits(self.problem):
            return cause
        is_proved = self.problem.contiguous and self.chain_bound == math.inf
        best = self.evaluator.best
        if best and (overflow := describe_overflow(self.problem, best.solution)):
            verdict = NO_CHAIN if is_proved else "no split that was tried fits in memory"
            return f"{verdict}. In the best plan found, {overflow}"
        return NO_CHAIN if is_proved else None

    @cached_property
    def rules(self) -> BackwardRules:
        """The order that a chain of stages keeps in the backward pass."""
        return backward_rules(self.problem)

    @cached_property
    def balanced_chain(self) -> Ints:
        """`[op]` The greedy split, with its backward ops moved to where `rules` puts them."""
        placement, pinned = self.pipeline.balanced_split(), self.problem.tables.pinned
        node, is_member = self.rules.node, self.pipeline.contracted.is_member
        device = np.zeros(node.max() + 1, dtype=np.int64)
        device[node[is_member]] = placement[is_member]
        return np.where(pinned < 0, device[node], pinned)

    @property
    def cost(self) -> float:
        """The best time per sample of a feasible plan, which is infinite until one is found."""
        trace = self.evaluator.trace
        return trace[-1].cost if trace and trace[-1].feasible else math.inf

    def meets(self, bound: float) -> bool:
        """Return whether the best plan is feasible, and as fast as a lower bound."""
        return self.cost < math.inf and self.cost <= bound * (1 + TOLERANCE)

    def note_exact(self, plans: str) -> None:
        """Record that no feasible plan of the given kind is faster than the best one."""
        self.evaluator.notes.pop("reason", None)
        self.evaluator.notes.update(exact=True, exact_over=plans)

    def note_inexact(self, reason: str) -> None:
        """Record why a faster plan may exist."""
        self.evaluator.notes.pop("exact_over", None)
        self.evaluator.notes.update(exact=False, reason=reason)

    def evaluate(self, placement: Ints) -> None:
        """Evaluate a valid placement, or raise `SearchOver` if no evaluation is left."""
        problem, trace = self.problem, self.evaluator.trace
        placement = self._numbering.apply(placement)
        steps, count = steps_of_placement(problem.graph, problem.tables, placement), len(trace)
        self.evaluator.evaluate_keys(problem.encode_steps(steps)[None])
        if len(trace) > count:
            self.placement = placement

    def evaluate_baselines(self) -> None:
        """Evaluate the greedy plan and, if the pins allow it, the best single device."""
        self.evaluate(self.pipeline.balanced_split())
        tables = self.problem.tables
        pins = np.unique(tables.pinned[tables.pinned >= 0])
        if len(pins) <= 1:
            device = pins[0] if len(pins) else tables.cost.sum(axis=0).argmin()
            self.evaluate(np.full(len(tables.cost), device, dtype=np.int64))

    def memory_of(self, placement: Ints) -> tuple[Ints, Ints]:
        """Return each device's peak memory, and its number of microbatches in flight."""
        problem = self.problem
        steps = steps_of_placement(problem.graph, problem.tables, placement)
        loads = self.pipeline.loads(steps)
        return simulate(problem.tables, steps)[1] + loads.in_flight_bytes, loads.in_flight
