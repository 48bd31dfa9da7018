"""The phases of `recompute-search`: initial plans, the lower bound, and rounds of annealing."""

import math
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from regal_agents.schedulers.recompute.annealer import SequenceAnnealer
from regal_agents.schedulers.recompute.baselines import apply_heuristic, corrected_capacity
from regal_agents.schedulers.recompute.bound import extra_compute_bound
from regal_agents.schedulers.recompute.eviction import evict_greedily
from regal_agents.schedulers.recompute.incumbent import Incumbent, outcome_key
from regal_agents.schedulers.recompute.placements import placement_agent, run_placement_agent
from regal_agents.schedulers.recompute.tasks import PlacedGraph, default_placement, place_like
from regal_env import Evaluator, Outcome, Plan
from regal_env.toolkit import Ints

MOVES_PER_EVALUATION = 2000
"""The number of annealing moves that are charged to the budget as one evaluation."""

# A round has this many moves per pair of tasks, up to a limit per task. The rest go to restarts.
_MOVES_PER_PAIR, _MAX_MOVES_PER_TASK, _MIN_BATCHES = 50, 10_000, 5
_POLISHING_MOVES_PER_TASK = 10
# Restarts begin at random temperatures, up to this multiple of the first round's.
_MAX_HEAT = 10.0
_MAX_STALE_ROUNDS = 40
# On several devices, the search concentrates on repeats if they improve a score by this factor.
_MIN_GAIN = 1.02
# The bound is left out if it would take too much of the run. Importing SciPy is most of its time.
_BOUND_MIN_SECONDS, _BOUND_SHARE, _BOUND_MAX_OPS = 2.0, 0.05, 5000


@dataclass
class _Candidate:
    """A placement, with the best sequence found for it.

    Attributes:
        placed: The task graph.
        sequence: The best sequence.
        outcome: That sequence's outcome.
        capacity: `[device]` The capacity within which a sequence is expected to be feasible.
        step: How far the next round aims below the current peak, as a share of the way to its goal.
        rounds: The number of rounds so far.
        slack: The factor on the memory limits when it was placed, or None for no limits.
    """

    placed: PlacedGraph
    sequence: Ints
    outcome: Outcome[Plan]
    capacity: Ints
    step: float
    rounds: int = 0
    slack: float | None = 1


def run(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Search until the budget or the time is spent, or the best plan is proved optimal."""
    incumbent = Incumbent(evaluator)
    problem = incumbent.problem
    needs_memory = problem.objective == "peak_memory" or problem.memory_limit is not None
    try:
        if problem.hardware.devices == 1:
            _search_one_device(incumbent, rng)
        elif problem.recompute and needs_memory:
            _search_several_devices(incumbent, rng)
        elif evaluator.start and evaluator.start.solution.recomputes:
            run_placement_agent(incumbent, rng, 1.0)
        else:
            placement_agent(problem)(evaluator, rng)
    finally:  # An interrupted run keeps its best plan too.
        incumbent.finish()
        incumbent.best = evaluator.best
        evaluator.notes["optimal"] = incumbent.is_optimal


def _search_one_device(incumbent: Incumbent, rng: np.random.Generator) -> None:
    candidates = _initial_candidates(incumbent)
    if not incumbent.is_optimal:
        _add_bound(incumbent)
    elif incumbent.problem.objective == "runtime":
        incumbent.evaluator.notes["extra_compute_bound"] = 0.0
    _anneal_rounds(incumbent, rng, [min(candidates, key=_by_outcome)], 1.0)


def _search_several_devices(incumbent: Incumbent, rng: np.random.Generator) -> None:
    """Add repeats to placements that were found under the real limits and under higher ones.

    Short trials decide whether recomputation pays, and under which limits to search for placements.
    """
    problem, candidates = incumbent.problem, _initial_candidates(incumbent)

    def add_candidate(share: float, slack: float | None) -> None:
        if not incumbent.is_optimal and (
            outcome := run_placement_agent(incumbent, rng, share, slack=slack)
        ):
            placed = place_like(problem, problem.steps_of(outcome.solution))
            candidates.append(_greedy_candidate(incumbent, placed))
            candidates[-1].slack = slack

    for slack in (1,) if problem.objective == "peak_memory" else (1, 2, None):
        add_candidate(0.05, slack)
    _anneal_rounds(incumbent, rng, candidates, 0.25)
    best = min(candidates, key=_by_outcome)
    plain = min((each.placed.evaluate(each.placed.plain) for each in candidates), key=outcome_key)
    if plain.feasible and plain.score <= _MIN_GAIN * best.outcome.score:
        add_candidate(0.72, 1)
    else:
        add_candidate(0.35, best.slack)
        _anneal_rounds(incumbent, rng, [best, candidates[-1]], 0.8)
    _anneal_rounds(incumbent, rng, [min(candidates, key=_by_outcome)], 1.0)


def _initial_candidates(incumbent: Incumbent) -> list[_Candidate]:
    """Return the plan of `greedy-eviction`, and the starting plan if there is one."""
    problem, start = incumbent.problem, incumbent.evaluator.start
    candidates = [_greedy_candidate(incumbent, default_placement(problem))]
    if start:
        steps = problem.steps_of(start.solution)
        placed = PlacedGraph(problem, steps)
        candidates.append(_greedy_candidate(incumbent, placed))
        _update(incumbent, candidates[-1], placed.sequence_of(steps))
    return candidates


def _greedy_candidate(incumbent: Incumbent, placed: PlacedGraph) -> _Candidate:
    sequence, outcome = apply_heuristic(placed, evict_greedily)
    incumbent.offer(outcome)
    step = 0.5 if incumbent.problem.objective == "peak_memory" else 1.0
    return _Candidate(placed, sequence, outcome, placed.capacity(), step)


def _by_outcome(candidate: _Candidate) -> tuple[float, float]:
    return outcome_key(candidate.outcome)


def _add_bound(incumbent: Incumbent) -> None:
    evaluator, problem = incumbent.evaluator, incumbent.problem
    is_affordable = (evaluator.max_seconds or math.inf) >= _BOUND_MIN_SECONDS
    if (
        problem.objective == "runtime"
        and is_affordable
        and len(problem.graph.ops) <= _BOUND_MAX_OPS
    ):
        seconds = evaluator.max_seconds and _BOUND_SHARE * evaluator.seconds_left
        # The integer program is slower, and can make HiGHS print a line that no option silences.
        bound = extra_compute_bound(problem, ops=2, integer=False, max_seconds=seconds)
        evaluator.notes["extra_compute_bound"] = bound
        if bound < math.inf:
            incumbent.bound = (1 + bound) * float(problem.tables.cost.sum())


def _anneal_rounds(
    incumbent: Incumbent, rng: np.random.Generator, candidates: list[_Candidate], end: float
) -> None:
    """Anneal the candidates in turn, until the run's progress reaches `end`."""
    problem, stale = incumbent.problem, 0
    for_memory = problem.objective == "peak_memory"
    # A search for the lowest peak ends by removing the repeats which that peak doesn't need.
    last = end - 0.1 * (end - incumbent.progress) * (for_memory and problem.recompute)
    begin, in_turn = incumbent.progress, cycle(candidates)
    while stale < _MAX_STALE_ROUNDS and incumbent.progress < last and not incumbent.is_optimal:
        candidate, before = next(in_turn), incumbent.best
        if for_memory:
            rounds = 6
        else:
            rounds = 1 if candidate.outcome.feasible and problem.hardware.devices == 1 else 2
        share = (last - begin) / (rounds * len(candidates))
        now = incumbent.progress
        until = last if now + 1.3 * share > last else now + share
        _anneal(incumbent, rng, candidate, until, restarts=stale > 0 and not stale % 2)
        stale = stale + 1 if incumbent.best is before else 0
    best = min(candidates, key=_by_outcome)
    if for_memory and best.outcome.solution.recomputes:
        best.step = 0.0
        _anneal(incumbent, rng, best, end)


def _anneal(
    incumbent: Incumbent,
    rng: np.random.Generator,
    candidate: _Candidate,
    end: float,
    *,
    restarts: bool = False,
) -> None:
    """Run one cooling schedule, which is compressed if need be to finish by the progress `end`.

    It begins at the candidate's best sequence or, if it `restarts`, at a random order.
    """
    problem, placed = incumbent.problem, candidate.placed
    lowers_peak = problem.objective == "peak_memory" or not candidate.outcome.feasible
    capacity = _next_target(candidate) if lowers_peak else candidate.capacity
    # On several devices the order decides the runtime, which the annealer doesn't model.
    keeps_order = problem.hardware.devices > 1 and problem.objective != "peak_memory"
    keeps_order &= not candidate.rounds % 2
    heat = _MAX_HEAT ** rng.random() if candidate.rounds else 1.0
    start, count = candidate.sequence, len(placed.plain)
    if restarts and not keeps_order:
        start = placed.random_order(rng)
    elif not (candidate.rounds or candidate.outcome.feasible) and len(start) > 3 * count:
        start = placed.plain  # Greedy eviction has thrashed, and most of its repeats are useless.
    annealer = SequenceAnnealer(placed, start, capacity, rng, keeps_order=keeps_order, heat=heat)
    moves = count * min(_MOVES_PER_PAIR * count, _MAX_MOVES_PER_TASK)
    batches = max(moves // MOVES_PER_EVALUATION, _MIN_BATCHES)
    aims_at_limit = not lowers_peak or (capacity == candidate.capacity).all()
    enough = float(placed.tasks.cost.sum())
    if problem.hardware.devices == 1 and problem.objective == "runtime":
        enough = max(enough, incumbent.bound)
    begin = incumbent.progress
    for batch in range(batches):
        if (now := incumbent.progress) >= end:
            break
        annealer.advance(max(batch / batches, (now - begin) / (end - begin)), MOVES_PER_EVALUATION)
        incumbent.charge()
        excess, time = annealer.rank
        if not excess and (time <= enough * (1 + 1e-12) or (candidate.step and not aims_at_limit)):
            break
    annealer.polish(_POLISHING_MOVES_PER_TASK * count)
    incumbent.charge(_POLISHING_MOVES_PER_TASK * count // MOVES_PER_EVALUATION)
    outcome = _update(incumbent, candidate, annealer.best)
    candidate.rounds += 1
    if annealer.rank[0]:
        candidate.step = candidate.step / 3 if candidate.step > 0.01 else 1.0
    elif aims_at_limit and not outcome.feasible:
        candidate.capacity = corrected_capacity(placed, capacity, outcome)


def _next_target(candidate: _Candidate) -> Ints:
    """Return a capacity between the candidate's peak and its goal: the limit or the lower bound."""
    placed, problem = candidate.placed, candidate.placed.problem
    if problem.objective == "peak_memory" and candidate.outcome.feasible:
        peak = int((placed.memory(candidate.sequence).max(axis=1) + placed.persistent).max())
        target = peak - math.ceil(candidate.step * (peak - problem.memory_bound))
        return np.minimum(placed.capacity(target), candidate.capacity)
    excess = (placed.memory(candidate.sequence).max(axis=1) - candidate.capacity).clip(min=0)
    allowed: Ints = ((1 - candidate.step) * excess).astype(np.int64)
    return candidate.capacity + allowed


def _update(incumbent: Incumbent, candidate: _Candidate, sequence: Ints) -> Outcome[Plan]:
    """Evaluate a sequence, and keep it if it is the candidate's best."""
    outcome = candidate.placed.evaluate(sequence)
    if outcome_key(outcome) <= outcome_key(candidate.outcome):
        candidate.sequence, candidate.outcome = sequence, outcome
    incumbent.offer(outcome)
    return outcome
