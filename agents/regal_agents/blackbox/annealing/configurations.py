"""Simulated annealing over a kernel's configurations."""

import math
from collections.abc import Container
from typing import Any

import numpy as np

from regal_agents.tuners.neighbours import neighbours
from regal_env import Evaluator, ParameterSpace, TuningProblem

HOT, COLD = 0.05, 0.005
_START_SHARE = 0.1
_MOST_STARTS = 20


def anneal(evaluator: Evaluator[Any], rng: np.random.Generator, hot: float, cold: float) -> None:
    """Walk from the best of the start and a few random configurations.

    A step moves one parameter to a neighbouring value, or further once those are tried. Only new
    configurations are proposed: where no step leads to one, the walk goes on from the best
    configuration that has such a step.
    """
    problem = evaluator.problem
    assert isinstance(problem, TuningProblem)
    space, budget = problem.space, evaluator.remaining
    count = min(max(round(budget * _START_SHARE), 2), _MOST_STARTS, budget)
    starts = rng.choice(len(space), count, replace=False)
    times = dict(
        zip(starts.tolist(), evaluator.evaluate_keys(problem.keys_of(starts)), strict=True)
    )
    if evaluator.start:
        times[space.nearest(evaluator.start.solution)] = evaluator.start.score
    # Those that may still have untried neighbours.
    frontier = dict(times)
    current = min(times, key=times.__getitem__)
    while evaluator.remaining:
        untried = _untried_neighbours(space, current, times)
        if not untried:
            frontier.pop(current, None)
            if frontier:
                current = min(frontier, key=frontier.__getitem__)
                continue
            untried = np.setdiff1d(np.arange(len(space)), list(times)).tolist()
        trial = untried[rng.integers(len(untried))]
        times[trial] = frontier[trial] = evaluator.evaluate(space[trial])
        cooled = 1 - evaluator.remaining / budget
        temperature = hot * (cold / hot) ** cooled
        if times[trial] <= times[current] * math.exp(temperature * rng.exponential()):
            current = trial


def _untried_neighbours(space: ParameterSpace, number: int, tried: Container[int]) -> list[int]:
    """Those in which nothing moves by more than one place, while there are any."""
    untried = [each for each in neighbours(space, [number]).tolist() if each not in tried]
    origin = space.positions(number)
    near = [each for each in untried if np.abs(space.positions(each) - origin).max() <= 1]
    return near or untried
