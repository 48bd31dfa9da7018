"""Search over schedule builders that know the cost model. They are compiled only when it runs."""

import numpy as np

from regal_env import Agent, Evaluator, Plan


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Annealing over list schedulers that time their sends well: our best agent for graphs.

    Every plan that it builds is an evaluation. It stops early if one meets the lower bound.
    """
    from regal_agents.schedulers.list_search.phases import run
    from regal_agents.schedulers.list_search.walk import Search

    run(Search(evaluator, rng))


list_search = Agent(search, ["graph"], reads_costs=True)
