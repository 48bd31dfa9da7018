"""Bayesian optimisation of a kernel's configuration. SciPy is loaded only when it runs."""

from typing import Any

import numpy as np

from regal_env import Agent, Evaluator
from regal_env.toolkit import whole_number


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    starts: int = 10,
    features: bool = True,
    recordings: Any = (),
) -> None:
    """Bayesian optimisation, with the kernel's features and any other devices' recordings.

    Args:
        starts: random configurations tried before the model is used; at most a third of the budget.
        features: whether the model is given the features that the kernel declares.
        recordings: one recording of this kernel elsewhere, or a list. Their best configurations are
            tried first, and their times are inputs, which the model can learn to ignore.
    """
    from regal_agents.tuners.bayes.loop import optimise
    from regal_env import load_recordings

    starts = min(whole_number("starts", starts), max(evaluator.remaining // 3, 1))
    loaded = load_recordings(recordings)
    if loaded:
        evaluator.notes["started_from"] = [recording.name for recording in loaded]
    optimise(evaluator, rng, starts, features, loaded)


bayes = Agent(search, ["kernel"])
