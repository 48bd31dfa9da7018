"""One run of `recompute-exact`: improve on the greedy plan, and report what was proved."""

import math
import warnings

import numpy as np

from regal_agents.schedulers.recompute.baselines import apply_heuristic
from regal_agents.schedulers.recompute.eviction import evict_greedily
from regal_agents.schedulers.recompute.exact import MemoryStates, StateLimitReached
from regal_agents.schedulers.recompute.incumbent import Incumbent
from regal_agents.schedulers.recompute.phases import run as run_search
from regal_agents.schedulers.recompute.tasks import PlacedGraph, default_placement
from regal_env import Evaluator, InputError, Plan

MAX_TASKS = 64
"""The most ops that the agent accepts, not counting weights."""


def run(evaluator: Evaluator[Plan], rng: np.random.Generator, max_states: int) -> None:
    """Solve the problem, and write `status`, `optimal` and `infeasible` to the notes."""
    incumbent = Incumbent(evaluator)
    problem = incumbent.problem
    placed = default_placement(problem)
    if (count := len(placed.plain) - 1) > MAX_TASKS:
        raise InputError(
            f"this problem is too large for recompute-exact: it has {count:,} steps to order, and "
            f"the most is {MAX_TASKS}. Use recompute-search"
        )
    if problem.hardware.devices > 1:
        warnings.warn(
            "recompute-exact models one device. On several it runs recompute-search, whose plan is "
            "proved optimal only if it meets the lower bound",
            stacklevel=2,
        )
        run_search(evaluator, rng)
        is_proved = evaluator.notes["optimal"]
    else:
        incumbent.offer(apply_heuristic(placed, evict_greedily)[1])
        try:
            _solve(incumbent, placed, max_states)
            # The model never repeats an op with persistent memory, although `Op` can allow that.
            is_proved = not (problem.recomputable & (problem.tables.persistent > 0)).any()
        except StateLimitReached:
            is_proved = False
        is_proved |= incumbent.is_optimal
        incumbent.finish()
    assert evaluator.best
    feasible = evaluator.best.feasible
    statuses = ("INFEASIBLE", "OPTIMAL") if is_proved else ("UNKNOWN", "FEASIBLE")
    evaluator.notes.update(
        status=statuses[feasible],
        optimal=is_proved and feasible,
        infeasible=is_proved and not feasible,
    )


def _solve(incumbent: Incumbent, placed: PlacedGraph, max_states: int) -> None:
    """Offer the incumbent an optimal plan, if any plan is feasible."""
    problem, evaluator = incumbent.problem, incumbent.evaluator
    states = MemoryStates(placed.tasks, max_states, lambda: not evaluator.seconds_left)
    assert incumbent.best
    if problem.objective == "runtime":
        known = incumbent.best.cost - problem.tables.cost.sum()
        below = known if incumbent.best.feasible else math.inf
        if (sequence := states.fastest(int(placed.capacity()[0]), below)) is not None:
            incumbent.offer(placed.evaluate(sequence))
        return
    # The first search finds the fastest plan at the current peak, and each other one a lower peak.
    target = incumbent.best.details["peak_memory"]
    while target >= max(problem.memory_bound, 1):
        if (sequence := states.fastest(int(placed.capacity(target)[0]))) is None:
            return
        incumbent.offer(outcome := placed.evaluate(sequence))
        target = min(target, outcome.details["peak_memory"]) - 1
