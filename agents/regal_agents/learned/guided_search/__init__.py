"""The `guided-search` agent: `local-search`, from plans that the dispatch policy proposes."""

import numpy as np

from regal_agents.training.config import GRAPH_OBJECTIVES
from regal_env import Agent, Evaluator, Plan
from regal_env.toolkit.files import PathLike


def search(
    evaluator: Evaluator[Plan], rng: np.random.Generator, *, policy: PathLike | None = None
) -> None:
    """Improve the plans of a trained policy by local search. It doesn't need torch.

    Part of the run is the search of `dispatch-policy`, which perturbs the policy's weights. Its
    best plan is a start for annealing. Only a long run also samples list schedules.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of all random choices.
        policy: A policy of `dispatch-policy`, as for that agent.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.learned.guided_search.phases import run

    run(evaluator, rng, policy)


search.__name__ = "guided-search"
guided_search = Agent(search, ["graph"], reads_costs=True, objectives=GRAPH_OBJECTIVES)
