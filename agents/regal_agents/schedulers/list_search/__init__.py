"""Simulated annealing over the inputs of two schedulers, one for runtime and one for memory."""

import numpy as np

from regal_env import Agent, Evaluator, Plan


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Optimise a plan by simulated annealing over list schedules.

    Every plan that it builds counts as an evaluation. It stops early if a plan meets the lower
    bound.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of all random choices.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.list_search.annealer import SearchContext
        from regal_agents.schedulers.list_search.phases import run

    run(SearchContext(evaluator, rng))


list_search = Agent(search, ["graph"], reads_costs=True, objectives=("runtime", "peak_memory"))
