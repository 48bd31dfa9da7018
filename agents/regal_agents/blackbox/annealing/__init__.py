"""The `annealing` agent: simulated annealing that uses only the scores of solutions."""

from typing import Any

import numpy as np

from regal_agents.blackbox.annealing import configurations, plans
from regal_env import Agent, Evaluator, InputError

_ANNEALERS = {"graph": plans, "kernel": configurations}


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    start_temperature: float | None = None,
    end_temperature: float | None = None,
) -> None:
    """Simulated annealing over a graph's plans or a kernel's configurations.

    A solution whose score is `r` times the current one is accepted with probability
    `r ** (-1 / temperature)`. The temperature falls geometrically over the budget or the time
    limit, whichever is closer to its end.

    Args:
        evaluator: Evaluates solutions and enforces the budget.
        rng: The source of randomness.
        start_temperature: The initial temperature. By default it is 0.003 for a graph and 0.05 for
            a kernel.
        end_temperature: The final temperature. By default it is 0.0001 for a graph and 0.005 for a
            kernel, or the initial temperature if that is lower.

    Raises:
        InputError: If the problem is of another family, or the temperatures are not positive and
            non-increasing.
    """
    family = evaluator.problem.family
    if family not in _ANNEALERS:
        raise InputError(
            f"annealing has moves for {' and '.join(_ANNEALERS)} problems, not {family}"
        )
    annealer = _ANNEALERS[family]
    hot = annealer.HOT if start_temperature is None else start_temperature
    cold = min(annealer.COLD, hot) if end_temperature is None else end_temperature
    if not 0 < cold <= hot:
        raise InputError("the temperatures must be above 0, and the end no higher than the start")
    annealer.anneal(evaluator, rng, hot, cold)


annealing = Agent(search, list(_ANNEALERS))
