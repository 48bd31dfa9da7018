"""The `dispatch-policy` agent: a small trained network that plays GraphDispatch."""

from typing import Any

import numpy as np

from regal_agents.learned.dispatch_policy.constants import NAME
from regal_agents.training import make_train_function
from regal_agents.training.config import GRAPH_OBJECTIVES
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike


def search(
    evaluator: Evaluator[Any], rng: np.random.Generator, *, policy: PathLike | None = None
) -> None:
    """Build plans with a trained policy for GraphDispatch, which runs in compiled code.

    The first evaluation is one deterministic rollout. Each further one is a rollout with noise on
    the weights that gave the best plan so far. It doesn't need torch.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of the noise.
        policy: A folder written by `train`, or the name of a pretrained policy: `"mlp"`, which is
            the default, or `"linear"`.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.learned.dispatch_policy import inference

    inference.run(evaluator, rng, policy)


search.__name__ = NAME
dispatch_policy = Agent(
    search,
    ["graph"],
    make_train_function(NAME, "regal_agents.learned.dispatch_policy.learner:DispatchLearner"),
    reads_costs=True,
    objectives=GRAPH_OBJECTIVES,
)
