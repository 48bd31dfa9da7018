"""The phases of `pipeline-search`: the dynamic program, and then rounds of annealing."""

import math

import numpy as np

from regal_agents.schedulers.pipeline.annealer import MOVES_PER_EVALUATION, Annealer
from regal_agents.schedulers.pipeline.chains import ChainSearch
from regal_agents.schedulers.pipeline.incumbent import TOLERANCE, Incumbent

_CHAIN_TIME_SHARE = 0.25
# A round's first temperature is drawn from this range of fractions of the time per sample.
_HOT, _COLD, _SMOOTHING = (3e-4, 1e-2), 3e-5, 5.0
_FIRST_MOVES_PER_NODE, _MOST_MOVES_PER_NODE, _GROWTH = 100, 5000, 1.4
_MAX_STALE_ROUNDS = 60


def run(incumbent: Incumbent, rng: np.random.Generator, max_ideals: int) -> None:
    """Search until the run is over, the plan is proved to be the best, or progress stops."""
    problem, evaluator = incumbent.problem, incumbent.evaluator
    ChainSearch(incumbent, rng, max_ideals, _CHAIN_TIME_SHARE).run()
    if problem.contiguous and evaluator.notes["exact"]:
        return
    if not problem.contiguous:
        incumbent.note_inexact("a local search can't prove that no other split is faster")
    annealer = Annealer(incumbent, rng)
    bound = evaluator.notes.get("chain_bound", 0) if problem.contiguous else 0
    moves_per_node, stale = float(_FIRST_MOVES_PER_NODE), 0
    while annealer.can_move and stale < _MAX_STALE_ROUNDS and evaluator.remaining:
        if incumbent.meets(problem.lower_bound) or annealer.seconds_left <= 0:
            break
        score = evaluator.trace[-1].score
        length = math.ceil(moves_per_node * len(annealer.graph.cost) / MOVES_PER_EVALUATION)
        hot = _HOT[0] * (_HOT[1] / _HOT[0]) ** rng.random()
        annealer.run(incumbent.placement, length, hot, _COLD, _SMOOTHING)
        moves_per_node = min(moves_per_node * _GROWTH, _MOST_MOVES_PER_NODE)
        stale = 0 if evaluator.trace[-1].score < score * (1 - TOLERANCE) else stale + 1
