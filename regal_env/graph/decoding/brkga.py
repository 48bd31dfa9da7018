"""The biased random-key genetic algorithm (BRKGA), the baseline for every reported gain."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env.core.errors import InputError, whole_number
from regal_env.core.evaluator import Evaluator

_MIN_POPULATION = 10
_MIN_GENERATIONS = 4


@dataclass(frozen=True)
class BrkgaConfig:
    """The hyperparameters of BRKGA. The defaults are those of the baseline.

    Attributes:
        population: The number of solutions in each generation.
        elite_share: The fraction of the population, taken from the best, that survives unchanged.
        mutant_share: The fraction of each generation that is sampled at random.
        elite_bias: The probability that a child inherits a key from its elite parent.
    """

    population: int = 100
    elite_share: float = 0.2
    mutant_share: float = 0.15
    elite_bias: float = 0.7

    def __post_init__(self) -> None:
        whole_number("population", self.population, minimum=2)
        for name in ("elite_share", "mutant_share", "elite_bias"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must lie in [0, 1], not {getattr(self, name)}")
        if self.children < 1:
            raise InputError(
                f"{self.elites} elites and {self.mutants} mutants leave no room for children "
                f"in a population of {self.population}"
            )

    @classmethod
    def for_budget(cls, budget: int) -> Self:
        """Return the default hyperparameters, with a smaller population if the budget is small.

        Args:
            budget: The number of evaluations available.

        Returns:
            Hyperparameters whose population is a quarter of the budget, clipped to [10, 100].
        """
        return cls(min(cls.population, max(_MIN_POPULATION, budget // _MIN_GENERATIONS)))

    @property
    def elites(self) -> int:
        """The number of solutions that survive unchanged into the next generation."""
        return max(1, round(self.population * self.elite_share))

    @property
    def mutants(self) -> int:
        """The number of solutions in each generation that are sampled at random."""
        return round(self.population * self.mutant_share)

    @property
    def children(self) -> int:
        """The number of solutions in each generation that are produced by crossover."""
        return self.population - self.elites - self.mutants


def evolve(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    config: BrkgaConfig,
    sample: Callable[[np.random.Generator, int], Floats],
    evaluations: int | None = None,
    *,
    time_share: float | None = None,
) -> Floats:
    """Run BRKGA. If the evaluator has a starting solution, it joins the initial population.

    Args:
        evaluator: The evaluator that scores rows of keys and enforces the budget.
        rng: The source of randomness.
        config: The hyperparameters.
        sample: Called as `sample(rng, count)` to draw the initial population and the mutants.
        evaluations: The number of evaluations to spend. By default the search uses the whole
            budget, and the evaluator raises `SearchOver` if that ends within a generation.
        time_share: The fraction of the evaluator's time limit, if it has one, after which no new
            generation starts. The population is then reduced to the number of solutions that a
            quarter of that time can evaluate, but to no fewer than 10.

    Returns:
        `[elite, key]` The keys of the last generation's elites, best first.

    Examples:
        >>> from regal_env import GraphProblem, generate_graph
        >>> problem = GraphProblem(generate_graph(0))
        >>> evaluator, rng = Evaluator(problem, 1000), np.random.default_rng(0)
        >>> elites = evolve(evaluator, rng, BrkgaConfig(), problem.sample_keys, evaluations=300)
        >>> len(elites), evaluator.spent
        (20, 300)
    """
    # Importing this here means that numba is loaded only when a search runs.
    from regal_env.graph.decoding.crossover import uniform_crossover

    end = sys.maxsize if evaluations is None else evaluator.spent + evaluations

    def evaluate(rows: Floats) -> Floats:
        return evaluator.evaluate_keys(rows[: end - evaluator.spent])

    keys = sample(rng, config.population)
    if evaluator.start:
        keys[0] = evaluator.problem.encode(evaluator.start.solution)
    deadline = math.inf
    if time_share is None or evaluator.max_seconds is None:
        scores = evaluate(keys)
    else:
        deadline = evaluator.clock.seconds + time_share * evaluator.max_seconds
        rows, share = keys[: end - evaluator.spent], time_share / _MIN_GENERATIONS
        scores = evaluator.evaluate_keys_within(rows, share, _MIN_POPULATION)
        if len(scores) < len(rows):
            try:
                config, keys = replace(config, population=len(scores)), keys[: len(scores)]
            except InputError:  # The shares leave no room for children in a smaller population.
                scores = np.concatenate((scores, evaluate(keys[len(scores) :])))
    next_keys = np.empty_like(keys)  # Two buffers alternate, since allocating them is slow.
    num_elites, num_children = config.elites, config.children
    while evaluator.remaining and evaluator.spent < end and evaluator.clock.seconds < deadline:
        ranking = scores.argsort(kind="stable")
        elites, others = ranking[:num_elites], ranking[num_elites:]
        elite_parents = elites[rng.integers(len(elites), size=num_children)]
        other_parents = others[rng.integers(len(others), size=num_children)]
        # In its default mode, `take` would copy the rows through a temporary buffer.
        keys.take(elites, axis=0, out=next_keys[:num_elites], mode="clip")
        children = next_keys[num_elites : num_elites + num_children]
        uniform_crossover(keys, elite_parents, other_parents, config.elite_bias, rng, children)
        next_keys[num_elites + num_children :] = sample(rng, config.mutants)
        keys, next_keys = next_keys, keys
        scores = np.concatenate((scores[elites], evaluate(keys[num_elites:])))
    return keys[scores.argsort(kind="stable")[:num_elites]]
