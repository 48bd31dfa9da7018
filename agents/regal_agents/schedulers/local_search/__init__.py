"""Simulated annealing over the steps of a plan, in which each move is evaluated incrementally."""

import numpy as np

from regal_env import Agent, Evaluator, Plan


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Improve the plans of several heuristics by local search. This is the best graph agent.

    A move changes the devices or the order of a few ops and sends, and only the part of the plan
    around it is simulated again. Moves are charged to the budget by their work, so that an
    evaluation takes about as long as one of `list-search`. Under staged transfers, on queued
    routes of more than two links, and with more than 62 devices, it runs `list-search` instead.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of all random choices.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.local_search.phases import run

    run(evaluator, rng)


search.__name__ = "local-search"
local_search = Agent(search, ["graph"], reads_costs=True, objectives=("runtime", "peak_memory"))
