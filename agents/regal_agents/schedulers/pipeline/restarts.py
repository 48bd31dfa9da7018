"""The phases of `pipeline-search`: the dynamic program, and then rounds of annealing.

The settings were chosen on the instances of dnn-partitioning and the graphs of `models-v1`.
"""

import math

import numpy as np

from regal_agents.schedulers.pipeline.annealer import MOVES_PER_EVALUATION, Annealer, Cooling
from regal_agents.schedulers.pipeline.chains import ChainSearch, Effort
from regal_agents.schedulers.pipeline.incumbent import TOLERANCE, Incumbent
from regal_env.toolkit import Ints

# Rounds take turns at these first temperatures, as no single one suits every graph.
_HOT = (1e-3, 4e-3, 3e-4, 2e-3, 1.5e-2)
_HOT_OVER_COLD, _SMOOTHINGS = 15, (1.0, 15.0)
_POLISH = Cooling(hot=3e-4, cold=2e-5, smoothing=4.0)
_FIRST_MOVES_PER_NODE, _MOST_MOVES_PER_NODE, _GROWTH = 100, 3000, 1.4
_MAX_STALE_ROUNDS = 40
# Where one node is a large part of a load, only a far higher temperature leaves a local optimum.
_REHEAT_AFTER_ROUNDS, _REHEATED, _SAMPLES = 10, 0.5, 15


def run(incumbent: Incumbent, rng: np.random.Generator, effort: Effort) -> None:
    """Search until the run is over, the plan is proved to be the best, or progress stops."""
    problem, evaluator = incumbent.problem, incumbent.evaluator
    try:
        ChainSearch(incumbent, rng, effort).run()
    finally:
        if not problem.contiguous:
            incumbent.note_inexact("a local search can't prove that no other split is faster")
    bound = problem.lower_bound
    if problem.contiguous:
        bound = max(bound, incumbent.chain_bound)
    if bound == math.inf or incumbent.meets(bound) or not evaluator.remaining:
        return
    main = staged = Annealer(incumbent, rng, bound, in_stages=problem.contiguous)
    # A chain holds the fewest activations, so under a limit it is also searched on its own.
    if incumbent.can_overflow and problem.tables.size.any() and not problem.contiguous:
        staged = Annealer(incumbent, rng, bound, in_stages=True)
    moves_per_node, rounds, last_gain = float(_FIRST_MOVES_PER_NODE), 0, 0
    latest: Ints | None = None
    while main.can_continue and rounds - last_gain < _MAX_STALE_ROUNDS:
        score, hot = evaluator.trace[-1].score, _HOT[rounds % len(_HOT)]
        start, is_staged = incumbent.placement, rounds % 2 == 0 and staged.can_continue
        annealer = staged if is_staged and staged.accepts(start) else main
        if not annealer.accepts(start):  # The user's start or the greedy plan may break a rule.
            start = incumbent.balanced_chain if latest is None else latest
        length = math.ceil(moves_per_node * len(annealer.graph.cost) / MOVES_PER_EVALUATION)
        smoothing = _SMOOTHINGS[0] * (_SMOOTHINGS[1] / _SMOOTHINGS[0]) ** rng.random()
        cooling = Cooling(hot, hot / _HOT_OVER_COLD, smoothing)
        if rounds - last_gain >= _REHEAT_AFTER_ROUNDS and rng.random() < 0.5:
            cooling = cooling._replace(hot=_REHEATED, smoothing=1.0)
            if incumbent.can_overflow:
                annealer.sample(start, _SAMPLES, _REHEATED)
        latest = annealer.run(start, length, cooling)
        if annealer.can_continue:
            latest = annealer.run(latest, math.ceil(length / 2), _POLISH)
        moves_per_node, rounds = min(moves_per_node * _GROWTH, _MOST_MOVES_PER_NODE), rounds + 1
        if evaluator.trace[-1].score < score * (1 - TOLERANCE):
            last_gain = rounds
