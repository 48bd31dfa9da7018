"""The phases of the search, and their shares of the budget and of the time limit.

The settings were tuned without any test split or any graph of `models-v1`.
"""

from itertools import chain

import numpy as np

from regal_agents.schedulers.list_search import initial_solutions as starts
from regal_agents.schedulers.list_search.annealer import Allowance, SearchContext
from regal_agents.schedulers.list_search.energy import new_energy_function
from regal_agents.schedulers.list_search.order_annealer import OrderAnnealer
from regal_agents.schedulers.list_search.priority_annealer import PriorityAnnealer

# The initial and final temperatures, in units of relative change in cost.
_FOR_MEMORY, _FOR_RUNTIME, _UNDER_LIMIT = (3e-3, 3e-4), (1.5e-3, 1e-4), (3e-3, 1e-4)


def run(context: SearchContext) -> None:
    """Run the search. Whichever phase exhausts the budget or the time raises `SearchOver`."""
    problem = context.problem
    if problem.memory_limit is not None or not len(context.reduced.active):
        context.evaluate(starts.greedy_keys(context)[None])
    if not len(context.reduced.active):
        return
    if problem.objective == "runtime":
        _minimize_runtime(context)
    else:
        _minimize_memory(context, 1.0)


def _minimize_memory(context: SearchContext, fraction: float) -> OrderAnnealer:
    """Minimise peak memory with a fraction of the budget, and return the annealer."""
    memory = OrderAnnealer(context, new_energy_function(context.problem, for_runtime=False))
    known = starts.known_schedules(context)
    count, seconds = context.share(fraction / 12)
    schedules = chain(known, starts.randomized_schedules(context))
    memory.initialize(schedules, Allowance(len(known) + count, seconds))
    if fraction == 1:
        context.evaluate(np.array(list(starts.baseline_keys(context))))
    memory.anneal(context.share(fraction), *_FOR_MEMORY)
    return memory


def _minimize_runtime(context: SearchContext) -> None:
    """Minimise runtime. Under a memory limit, low-memory schedules seed the priority rules."""
    energy_fn = new_energy_function(context.problem, for_runtime=True)
    by_priority = PriorityAnnealer(context, energy_fn)
    by_priority.initialize(starts.priority_rules(context, []), Allowance(1))
    context.evaluate(np.array(list(starts.baseline_keys(context))))
    references = starts.known_schedules(context)
    if energy_fn.capacity is None:
        # Annealing converges quickly on a small graph, so the budget is divided among restarts.
        per_round = 100 + 2 * len(context.reduced.active) ** 2
        rounds = max(1, int(context.evaluator.budget / per_round))
        priority_rules = starts.priority_rules(context, references)
        while True:
            # A round that the time left can't pay for in full is compressed into that time.
            sample, steps = (context.share(each / rounds).evaluations for each in (0.12, 0.88))
            seconds = 0.12 * context.evaluator.seconds_left
            by_priority.initialize(priority_rules, Allowance(sample, seconds))
            by_priority.anneal(Allowance(steps), *_FOR_RUNTIME)

    initial, final = _UNDER_LIMIT
    references.append(_minimize_memory(context, 0.15).current)
    by_order = OrderAnnealer(context, energy_fn)
    schedules = chain(references, starts.randomized_schedules(context))
    by_order.initialize(schedules, context.share(0.02))
    by_order.anneal(context.share(0.08), initial, final)
    references.append(by_order.current)
    by_priority.initialize(starts.priority_rules(context, references), context.share(0.12))
    by_priority.anneal(context.share(0.15), initial, initial)
    better = by_priority if by_priority.lowest <= by_order.lowest else by_order
    better.anneal(context.share(1), initial, final)
