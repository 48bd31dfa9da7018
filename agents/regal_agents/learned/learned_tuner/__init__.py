"""A tuner that has learned a kernel on other devices. torch is loaded only when it runs."""

from typing import Any

import numpy as np

from regal_agents.training import require_rl, trainer
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike

NAME = "learned-tuner"
TRAINED_ON, DIGEST_LENGTH = "recording_digests", 16
"""The key, in a training's record, of its recordings' digests, and how much of each is kept."""


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    policy: PathLike | None = None,
) -> None:
    """Bayesian optimisation under a prior that was learned from other devices' recordings.

    Args:
        policy: a folder that `train` wrote. By default the shipped one, which is for SGEMM's
            standard space. On any other kernel the default is a cold `bayes`, and `notes` says so.
    """
    require_rl()
    from regal_agents.learned.learned_tuner.play import play

    play(evaluator, rng, policy)


learned_tuner = Agent(
    search, ["kernel"], trainer(NAME, "regal_agents.learned.learned_tuner.learner:PriorLearner")
)
