"""REGAL: a graph network chooses where BRKGA looks. torch is loaded only when it runs."""

from typing import Any

import numpy as np

from regal_agents.training import require_rl, trainer
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike

NAME, ENV_ID = "regal", "regal/GraphProposal-v0"


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    policy: PathLike | None = None,
) -> None:
    """BRKGA, with its keys drawn from distributions that a trained graph network proposes.

    Args:
        policy: a folder that `train` wrote. By default the shipped one for the problem's task.
    """
    require_rl()
    from regal_agents.learned.regal.play import play

    play(evaluator, rng, policy)


regal = Agent(
    search,
    ["graph"],
    trainer(NAME, "regal_agents.learned.regal.learner:RegalLearner"),
    reads_costs=True,
)
