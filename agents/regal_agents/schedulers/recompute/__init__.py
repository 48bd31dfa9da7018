"""Agents that trade time for memory by running ops more than once."""

import numpy as np

from regal_env import Agent, Evaluator, GraphProblem, Plan


def evict(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Run the ops in order, and evict the tensor that is cheapest to recompute when memory is full.

    This is the heuristic of Dynamic Tensor Rematerialization, with exact knowledge of future uses.
    On several devices it takes the placement and order of `GraphProblem.greedy_steps`.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: Unused, because the algorithm is deterministic.
    """
    from regal_agents.schedulers.recompute.baselines import apply_heuristic
    from regal_agents.schedulers.recompute.eviction import evict_greedily
    from regal_agents.schedulers.recompute.tasks import default_placement

    assert isinstance(evaluator.problem, GraphProblem)
    _, outcome = apply_heuristic(default_placement(evaluator.problem), evict_greedily)
    evaluator.evaluate(outcome.solution)


greedy_eviction = Agent(evict, ["graph"], reads_costs=True, features=["recompute"])
