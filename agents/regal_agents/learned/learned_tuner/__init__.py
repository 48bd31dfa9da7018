"""The `learned-tuner` agent: transfer learning from a kernel's timings on other devices."""

from typing import Any

import numpy as np

from regal_agents.learned.learned_tuner.constants import NAME
from regal_agents.training import make_train_function, require_rl_extra
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike


def search(
    evaluator: Evaluator[Any], rng: np.random.Generator, *, policy: PathLike | None = None
) -> None:
    """Run Bayesian optimisation with a prior learned from other devices' recordings.

    Args:
        evaluator: The evaluator of the problem, which enforces the budget.
        rng: The source of all randomness.
        policy: A folder written by `train`. The default is the pretrained policy for SGEMM's
            standard search space. For any other kernel, the default is to run the `bayes` agent
            without a prior, and to say so in the result's `notes`.
    """
    require_rl_extra()
    from regal_agents.learned.learned_tuner import inference

    inference.run(evaluator, rng, policy)


learned_tuner = Agent(
    search,
    ["kernel"],
    make_train_function(NAME, "regal_agents.learned.learned_tuner.learner:PriorLearner"),
)
