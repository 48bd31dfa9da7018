"""A graph network that builds plans step by step. torch is loaded only when it runs."""

from typing import Any

import numpy as np

from regal_agents.training import require_rl, trainer
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike

NAME, ENV_IDS = "graph-policy", ("regal/GraphSchedule-v0", "regal/GraphPlacement-v0")


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    policy: PathLike | None = None,
) -> None:
    """A trained graph network builds its likeliest plan, and then samples more.

    Args:
        policy: a folder that `train` wrote. By default the shipped one for the problem's task.
    """
    require_rl()
    from regal_agents.learned.graph_policy.play import play

    play(evaluator, rng, policy)


graph_policy = Agent(
    search,
    ["graph"],
    trainer(NAME, "regal_agents.learned.graph_policy.learner:PlanLearner"),
    reads_costs=True,
)
