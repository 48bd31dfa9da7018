"""Fitting a heuristic's sequence to a problem's objective and memory limits."""

from collections.abc import Callable

import numpy as np

from regal_agents.schedulers.recompute.tasks import PlacedGraph
from regal_env import Outcome, Plan
from regal_env.toolkit import Ints

Heuristic = Callable[[PlacedGraph, Ints], Ints]
"""A function of a task graph and each device's capacity, which returns a sequence."""

_BISECTIONS, _CORRECTIONS = 8, 4


def apply_heuristic(placed: PlacedGraph, heuristic: Heuristic) -> tuple[Ints, Outcome[Plan]]:
    """Return the best sequence that a heuristic finds for the problem, and its outcome.

    For the objective `peak_memory`, the heuristic's capacity is bisected.
    """
    problem = placed.problem
    tried = [(placed.plain, plain := placed.evaluate(placed.plain))]

    def attempt(capacity: Ints) -> Outcome[Plan]:
        sequence = heuristic(placed, capacity)
        tried.append((sequence, placed.evaluate(sequence)))
        return tried[-1][1]

    if problem.recompute and not plain.feasible:
        capacity = placed.capacity()
        for _ in range(_CORRECTIONS):
            outcome = attempt(capacity)
            if outcome.feasible or placed.rank(tried[-1][0], capacity)[0]:
                break
            capacity = corrected_capacity(placed, capacity, outcome)
    if problem.recompute and problem.objective == "peak_memory":
        low, high = problem.memory_bound, plain.details["peak_memory"]
        for _ in range(_BISECTIONS):
            if low < high:
                target = (low + high) // 2
                peak = attempt(placed.capacity(target)).details["peak_memory"]
                low, high = low if peak <= target else target + 1, min(high, peak)
    return min(tried, key=lambda pair: (pair[1].score, pair[1].details["runtime"]))


def corrected_capacity(placed: PlacedGraph, capacity: Ints, outcome: Outcome[Plan]) -> Ints:
    """Lower each capacity by the plan's excess, which overlapped transfers hide from sequences."""
    excess = placed.problem.profile(outcome.solution).peaks - placed.problem.limits
    return np.maximum(capacity - excess.clip(min=0).astype(np.int64), 0)
