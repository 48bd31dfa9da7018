"""Random search."""

from typing import Any

import numpy as np

from regal_env import Evaluator

_BATCH = 100


def random_search(evaluator: Evaluator[Any], rng: np.random.Generator) -> None:
    """Uniform random keys for a graph, or uniform valid configurations for a kernel."""
    while evaluator.remaining:
        count = min(_BATCH, evaluator.remaining)
        evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, count))
