"""The `graph-policy` agent: a GNN policy, trained with PPO, that builds plans step by step."""

from typing import Any

import numpy as np

from regal_agents.learned.graph_policy.constants import NAME
from regal_agents.training import make_train_function, require_rl_extra
from regal_agents.training.config import GRAPH_OBJECTIVES
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike


def search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    policy: PathLike | None = None,
    strict_time_limit: bool = False,
) -> None:
    """Build plans with a trained GNN policy: first greedily, then by sampling.

    Each plan is one episode, and uses one evaluation of the budget.

    Args:
        evaluator: The evaluator of the problem, which enforces the budget.
        rng: The source of all randomness.
        policy: A folder written by `train`. The default is the pretrained policy for the problem's
            objective and memory limit.
        strict_time_limit: Whether to abandon the episodes in progress when the time is up. The run
            then fails if it has no plan. Otherwise they are finished, which on thousands of ops
            takes tens of seconds.
    """
    require_rl_extra()
    from regal_agents.learned.graph_policy import inference

    inference.run(evaluator, rng, policy, strict_time_limit=strict_time_limit)


graph_policy = Agent(
    search,
    ["graph"],
    make_train_function(NAME, "regal_agents.learned.graph_policy.learner:GraphPolicyLearner"),
    reads_costs=True,
    objectives=GRAPH_OBJECTIVES,
)
