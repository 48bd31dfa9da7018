"""The `random` agent."""

from typing import Any

import numpy as np

from regal_env import Evaluator

_BATCH_SIZE = 100


def random_search(evaluator: Evaluator[Any], rng: np.random.Generator) -> None:
    """Random search over a graph's random keys or a kernel's valid configurations.

    Args:
        evaluator: Evaluates solutions and enforces the budget.
        rng: The source of randomness.
    """
    while evaluator.remaining:
        count = min(_BATCH_SIZE, evaluator.remaining)
        evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, count))
