"""The baseline without placement or scheduling: a single device, and the graph's own order."""

import numpy as np

from regal_env import Agent, Evaluator, Plan


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Run every op on device 0 in the graph's order, as far as dependencies and pins allow.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: Unused, because the plan is deterministic.
    """
    evaluator.evaluate_keys(np.zeros((1, evaluator.problem.num_keys)))


one_device = Agent(search, ["graph"])
