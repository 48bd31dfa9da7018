"""The biased random-key genetic algorithm, against which every gain is quoted."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env.core.errors import InputError, whole_number
from regal_env.core.evaluator import Evaluator

_MIN_POPULATION = 10
_MIN_GENERATIONS = 4


@dataclass(frozen=True)
class Generation:
    """What each generation is made of. The defaults are the reference search."""

    population: int = 100
    elite_share: float = 0.2
    mutant_share: float = 0.15
    elite_bias: float = 0.7
    """The probability that a child takes a key from its elite parent."""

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
        """The reference search's, with a smaller population where that would leave no breeding."""
        return cls(min(cls.population, max(_MIN_POPULATION, budget // _MIN_GENERATIONS)))

    @property
    def elites(self) -> int:
        return max(1, round(self.population * self.elite_share))

    @property
    def mutants(self) -> int:
        return round(self.population * self.mutant_share)

    @property
    def children(self) -> int:
        return self.population - self.elites - self.mutants


def evolve(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    generation: Generation,
    sample: Callable[[np.random.Generator, int], Floats],
    evaluations: int | None = None,
) -> Floats:
    """Spend so many evaluations, and return the keys of the elites, best first.

    By default it spends the whole budget, and `SearchOver` ends a generation that doesn't fit.

    `sample(rng, count)` draws the keys of the first generation and of the mutants. The evaluator's
    start, if it has one, is in the first generation.
    """
    from regal_env.graph.decoding.crossover import breed  # Only a search loads numba.

    end = sys.maxsize if evaluations is None else evaluator.spent + evaluations

    def evaluate(rows: Floats) -> Floats:
        return evaluator.evaluate_keys(rows[: end - evaluator.spent])

    keys = sample(rng, generation.population)
    if evaluator.start:
        keys[0] = evaluator.problem.encode(evaluator.start.solution)
    scores = evaluate(keys)
    following = np.empty_like(keys)  # Slow to allocate, so two generations' arrays take turns.
    num_elites, num_children = generation.elites, generation.children
    while evaluator.remaining and evaluator.spent < end:
        ranking = scores.argsort(kind="stable")
        elites, others = ranking[:num_elites], ranking[num_elites:]
        elite_parents = elites[rng.integers(len(elites), size=num_children)]
        other_parents = others[rng.integers(len(others), size=num_children)]
        keys.take(elites, axis=0, out=following[:num_elites], mode="clip")  # "raise" copies twice.
        children = following[num_elites : num_elites + num_children]
        breed(keys, elite_parents, other_parents, generation.elite_bias, rng, children)
        following[num_elites + num_children :] = sample(rng, generation.mutants)
        keys, following = following, keys
        scores = np.concatenate((scores[elites], evaluate(keys[num_elites:])))
    return keys[scores.argsort(kind="stable")[:num_elites]]
