"""The reference search."""

from typing import Any

import numpy as np

from regal_env import Evaluator
from regal_env.toolkit.brkga import Generation, evolve


def brkga(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    population: int | None = None,
    elite_share: float = Generation.elite_share,
    mutant_share: float = Generation.mutant_share,
    elite_bias: float = Generation.elite_bias,
) -> None:
    """The biased random-key genetic algorithm, which every gain is quoted against.

    The population is 100. Under a budget of 400 it is a quarter of the budget, but at least 10, so
    that there is still some breeding.
    """
    if population is None:
        population = Generation.for_budget(evaluator.budget).population
    generation = Generation(population, elite_share, mutant_share, elite_bias)
    evolve(evaluator, rng, generation, evaluator.problem.sample_keys)
