"""The `brkga` agent, which is the baseline that other agents are compared with."""

from contextlib import ExitStack
from importlib import import_module
from typing import Any

import numpy as np

from regal_env import Evaluator
from regal_env.toolkit.brkga import BrkgaConfig, evolve


def brkga(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    population: int | None = None,
    elite_share: float = BrkgaConfig.elite_share,
    mutant_share: float = BrkgaConfig.mutant_share,
    elite_bias: float = BrkgaConfig.elite_bias,
) -> None:
    """The biased random-key genetic algorithm (BRKGA), the baseline for every reported gain.

    Args:
        evaluator: Evaluates solutions and enforces the budget.
        rng: The source of randomness.
        population: The population size. By default it is 100, or for a budget under 400 a quarter
            of the budget but at least 10, so that there are still several generations. Under a time
            limit it is reduced likewise, to what a quarter of the time can evaluate.
        elite_share: The fraction of the population that survives unchanged, as the elite.
        mutant_share: The fraction of each generation that is drawn at random.
        elite_bias: The probability that a child inherits a key from its elite parent.
    """
    time_share = None
    if population is None:
        population, time_share = BrkgaConfig.for_budget(evaluator.budget).population, 1.0
    config = BrkgaConfig(population, elite_share, mutant_share, elite_bias)
    with ExitStack() as stack:
        if evaluator.max_seconds:
            # The crossover is compiled, and a tuning problem has not imported numba yet.
            with evaluator.clock.paused():
                import_module("numba")
                stack.enter_context(evaluator.clock.excluding_compilation())
        evolve(evaluator, rng, config, evaluator.problem.sample_keys, time_share=time_share)
