"""The phases of the search, and their shares of the budget and of the time limit.

These settings were tuned without any test split or any graph of `models-v1`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.device_clusters import has_topology
from regal_agents.schedulers.list_search import initial_solutions as starts
from regal_agents.schedulers.list_search.annealer import Allowance, SearchContext
from regal_agents.schedulers.list_search.energy import new_energy_function
from regal_agents.schedulers.list_search.order_annealer import OrderAnnealer
from regal_agents.schedulers.list_search.priority_annealer import PriorityAnnealer
from regal_agents.schedulers.list_search.priority_rule import PriorityRule
from regal_agents.schedulers.list_search.topology_starts import TopologyStarts
from regal_agents.schedulers.send_scheduler import OpSchedule
from regal_env.toolkit import Bools, Floats

# The initial and final temperatures, in units of relative change in cost.
_FOR_MEMORY, _FOR_RUNTIME, _UNDER_LIMIT = (3e-3, 3e-4), (1.5e-3, 1e-4), (3e-3, 1e-4)


class Starts(NamedTuple):
    """The generators of initial solutions for runtime, and the clusters of any topology."""

    baseline_keys: Callable[[], Iterator[Floats]]
    priority_rules: Callable[[Sequence[OpSchedule]], Iterator[PriorityRule]]
    schedules: Callable[[], Iterator[OpSchedule]]
    members: Bools | None = None


def runtime_starts(context: SearchContext, *, has_limit: bool) -> Starts:
    if has_topology(context.tables):
        topology = TopologyStarts(context, has_limit=has_limit)
        return Starts(
            topology.baseline_keys, topology.priority_rules, topology.schedules, topology.members
        )
    return Starts(
        partial(starts.baseline_keys, context),
        partial(starts.priority_rules, context),
        partial(starts.randomized_schedules, context),
    )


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
    source = runtime_starts(context, has_limit=energy_fn.capacity is not None)
    by_priority = PriorityAnnealer(context, energy_fn, source.members)
    by_priority.initialize(source.priority_rules([]), Allowance(1))
    context.evaluate(np.array(list(source.baseline_keys())))
    references = starts.known_schedules(context)
    if energy_fn.capacity is None:
        # Annealing converges quickly on a small graph, so the budget is divided among restarts.
        per_round = 100 + 2 * len(context.reduced.active) ** 2
        rounds = max(1, int(context.evaluator.budget / per_round))
        priority_rules = source.priority_rules(references)
        while True:
            # A round that the time left can't pay for in full is compressed into that time.
            sample, steps = (context.share(each / rounds).evaluations for each in (0.12, 0.88))
            seconds = 0.12 * context.evaluator.seconds_left
            by_priority.initialize(priority_rules, Allowance(sample, seconds))
            by_priority.anneal(Allowance(steps), *_FOR_RUNTIME)

    initial, final = _UNDER_LIMIT
    memory = _minimize_memory(context, 0.15)
    if context.evaluator.trace[-1].feasible:
        references.append(memory.current)
    else:  # Runtime doesn't count until a plan fits, so this may take the whole run.
        memory.anneal(context.share(1), *_FOR_MEMORY, until_feasible=True)
        references += [memory.current, *starts.known_schedules(context)[-1:]]
    by_order = OrderAnnealer(context, energy_fn)
    schedules = chain(references, source.schedules())
    by_order.initialize(schedules, context.share(0.02))
    by_order.anneal(context.share(0.08), initial, final)
    references.append(by_order.current)
    by_priority.initialize(source.priority_rules(references), context.share(0.12))
    by_priority.anneal(context.share(0.15), initial, initial)
    better = by_priority if by_priority.lowest <= by_order.lowest else by_order
    better.anneal(context.share(1), initial, final)
