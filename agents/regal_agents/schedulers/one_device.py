"""What a graph costs when no one places or schedules it."""

import numpy as np

from regal_env import Agent, Evaluator, Plan


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Everything on device 0, in the file's order, as far as edges and pins allow."""
    evaluator.evaluate_keys(np.zeros((1, evaluator.problem.num_keys)))


one_device = Agent(search, ["graph"])
