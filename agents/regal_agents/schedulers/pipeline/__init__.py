"""Agents for the throughput objective: a dynamic program over stages, and a local search."""

import numpy as np

from regal_env import Agent, Evaluator, Plan
from regal_env.toolkit import whole_number

MAX_IDEALS = 100_000


def split(
    evaluator: Evaluator[Plan], rng: np.random.Generator, *, max_ideals: int = MAX_IDEALS
) -> None:
    """Split a graph into a chain of pipeline stages by dynamic programming.

    The result's `notes` say whether it is `exact`, which means that no chain of stages is faster,
    and give the `reason` if it isn't known to be.

    Args:
        evaluator: The evaluator of a throughput problem.
        rng: The source of the topological orders that are tried if there are too many ideals.
        max_ideals: The most ideals to enumerate. An ideal is a set of ops that the first stages
            could hold. A graph that has more is cut along a few topological orders instead.
    """
    max_ideals = whole_number("max_ideals", max_ideals)
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.pipeline.chains import ChainSearch, Effort
        from regal_agents.schedulers.pipeline.incumbent import Incumbent

    with Incumbent(evaluator) as incumbent:
        ChainSearch(incumbent, rng, Effort(max_ideals, stages=200_000_000, time_share=0.95)).run()


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Optimise throughput by simulated annealing over placements, starting from pipeline-dp's.

    Every 1,000 moves count as one evaluation. A contiguous problem's plan stays a chain of stages.
    The search ends early if the plan is proved to be the best, which sets `notes["exact"]`, or if
    many restarts in a row don't improve it.

    Args:
        evaluator: The evaluator of a throughput problem.
        rng: The source of all random choices.
    """
    with evaluator.clock.paused():
        from regal_agents.schedulers.pipeline.chains import Effort
        from regal_agents.schedulers.pipeline.incumbent import Incumbent
        from regal_agents.schedulers.pipeline.restarts import run

    with Incumbent(evaluator) as incumbent:
        run(incumbent, rng, Effort(MAX_IDEALS, stages=50_000_000, time_share=0.4))


split.__name__, search.__name__ = "pipeline-dp", "pipeline-search"
pipeline_dp = Agent(split, ["graph"], reads_costs=True, objectives=["throughput"])
pipeline_search = Agent(search, ["graph"], reads_costs=True, objectives=["throughput"])
