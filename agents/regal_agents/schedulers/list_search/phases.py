"""How the budget is divided. No test split, and no graph of `models-v1`, chose these settings."""

from itertools import chain

import numpy as np

from regal_agents.schedulers.list_search import starts
from regal_agents.schedulers.list_search.energy import new_judge
from regal_agents.schedulers.list_search.rearranging import Rearranging
from regal_agents.schedulers.list_search.steering import Steering
from regal_agents.schedulers.list_search.walk import Search
from regal_agents.schedulers.memory_greedy import room_of

# Temperatures, as shares of the cost.
_FOR_MEMORY, _FOR_RUNTIME, _UNDER_LIMIT = (3e-3, 3e-4), (1.5e-3, 1e-4), (3e-3, 1e-4)


def run(search: Search) -> None:
    """Spend the budget. Running out of it raises `SearchOver`, in whichever phase that is."""
    problem = search.problem
    if problem.memory_limit is not None or not len(search.outline.active):
        search.charge(starts.safe_plan(search)[None])
    if not len(search.outline.active):
        return
    if problem.objective == "runtime":
        _shorten(search)
    else:
        _shrink(search, 1.0)


def _shrink(search: Search, share: float) -> Rearranging:
    """Lower the peak memory, with a share of the budget."""
    problem = search.problem
    memory = Rearranging(search, new_judge(problem, room_of(problem), for_runtime=False))
    known = starts.known_arrangements(search)
    memory.consider(
        chain(known, starts.arrangements(search)), len(known) + search.share(share / 12)
    )
    if share == 1:
        search.charge(np.array(list(starts.plain_plans(search))))
    memory.anneal(search.share(share), *_FOR_MEMORY)
    return memory


def _shorten(search: Search) -> None:
    """Lower the runtime. Under a limit, a plan of low memory shows the list scheduler the way."""
    problem = search.problem
    judge = new_judge(problem, room_of(problem), for_runtime=True)
    steering = Steering(search, judge)
    steering.consider(starts.guides(search, []), 1)
    search.charge(np.array(list(starts.plain_plans(search))))
    followed = starts.known_arrangements(search)
    if not judge.has_limit:
        # On a small graph a walk soon settles, and then a new one gains more.
        rounds = max(1, int(search.evaluator.budget / (100 + 2 * len(search.outline.active) ** 2)))
        guides = starts.guides(search, followed)
        while True:
            steering.consider(guides, search.share(0.12 / rounds))
            steering.anneal(search.share(0.88 / rounds), *_FOR_RUNTIME)

    hot, cold = _UNDER_LIMIT
    followed.append(_shrink(search, 0.15).current)
    rearranging = Rearranging(search, judge)
    rearranging.consider(chain(followed, starts.arrangements(search)), search.share(0.02))
    rearranging.anneal(search.share(0.08), hot, cold)
    followed.append(rearranging.current)
    steering.consider(starts.guides(search, followed), search.share(0.12))
    steering.anneal(search.share(0.15), hot, hot)
    better = steering if steering.least <= rearranging.least else rearranging
    better.anneal(search.share(1), hot, cold)
