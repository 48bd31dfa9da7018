"""Finding out whether an agent ends when its time is up, without the risk that it never does."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from regal_env.core.agent import Agent
from regal_env.core.evaluator import Evaluator

_MAX_REFUSALS = 10_000
_SECONDS = 1e-9
"""A limit that has passed by the end of the first evaluation, however fast the machine is."""


def with_expired_time_limit(agent: Agent, on_ignored: Callable[[], None]) -> Agent:
    """Wrap an agent so that its run's time is up after the first evaluation.

    Args:
        agent: The agent. Its run must also have a budget.
        on_ignored: Called if the agent keeps asking for evaluations. The limit is then removed,
            so that the agent can end by spending its budget.

    Returns:
        The wrapped agent.
    """

    class Watched(Evaluator[Any]):
        refusals = 0

        @property
        def evaluations_left(self) -> int:
            self.refusals += self._is_out_of_time
            if self._is_out_of_time and self.refusals > _MAX_REFUSALS:
                self.max_seconds, self._is_out_of_time = None, False
                on_ignored()
            return super().evaluations_left

    @wraps(agent.search)
    def search(evaluator: Evaluator[Any], rng: np.random.Generator, **options: Any) -> None:
        # The result is read from this evaluator, so it can't be replaced with another object.
        evaluator.__class__, evaluator.max_seconds = Watched, _SECONDS
        agent(evaluator, rng, **options)

    return replace(agent, search=search)
