"""Simulated annealing over a kernel's configurations."""

import math
from collections.abc import Container
from typing import Any

import numpy as np

from regal_agents.neighbours import neighbours
from regal_env import Agent, Evaluator, InputError, ParameterSpace, TuningProblem

_STARTS = 0.1
_MOST_STARTS = 20


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    start_temperature: float = 0.05,
    end_temperature: float = 0.005,
) -> None:
    """Simulated annealing, from the best of a few random configurations.

    A step moves one parameter to a neighbouring value, or further once those are tried. What is r
    times slower is accepted with probability r^(-1/temperature), and the temperature falls
    geometrically over the budget. Only new configurations are proposed: where no step leads to
    one, the walk goes on from the best configuration that has such a step.
    """
    if not 0 < end_temperature <= start_temperature:
        raise InputError("the temperatures must be above 0, and the end no higher than the start")
    problem = evaluator.problem
    assert isinstance(problem, TuningProblem)
    space, budget = problem.space, evaluator.remaining
    count = min(max(round(budget * _STARTS), 2), _MOST_STARTS, budget)
    starts = rng.choice(len(space), count, replace=False)
    times = dict(
        zip(starts.tolist(), evaluator.evaluate_keys(problem.keys_of(starts)), strict=True)
    )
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
        temperature = start_temperature * (end_temperature / start_temperature) ** cooled
        if times[trial] <= times[current] * math.exp(temperature * rng.exponential()):
            current = trial


def _untried_neighbours(space: ParameterSpace, number: int, tried: Container[int]) -> list[int]:
    """Those in which nothing moves by more than one place, while there are any."""
    untried = [each for each in neighbours(space, [number]).tolist() if each not in tried]
    origin = space.positions(number)
    near = [each for each in untried if np.abs(space.positions(each) - origin).max() <= 1]
    return near or untried


annealing = Agent(search, ["kernel"])
