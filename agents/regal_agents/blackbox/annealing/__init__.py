"""Simulated annealing, which sees only scores."""

from typing import Any

import numpy as np

from regal_agents.blackbox.annealing import configurations, plans
from regal_env import Agent, Evaluator, InputError

_WALKS = {"graph": plans, "kernel": configurations}


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    start_temperature: float | None = None,
    end_temperature: float | None = None,
) -> None:
    """Simulated annealing over a graph's plans, or over a kernel's configurations.

    What scores r times worse is accepted with probability r^(-1/temperature), and the temperature
    falls geometrically over the budget: from 0.003 to 0.0001 for a graph, and from 0.05 to 0.005
    for a kernel.
    """
    walk = _WALKS[evaluator.problem.family]
    hot = walk.HOT if start_temperature is None else start_temperature
    cold = min(walk.COLD, hot) if end_temperature is None else end_temperature
    if not 0 < cold <= hot:
        raise InputError("the temperatures must be above 0, and the end no higher than the start")
    walk.anneal(evaluator, rng, hot, cold)


annealing = Agent(search, list(_WALKS))
