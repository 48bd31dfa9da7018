"""The `eviction-policy` agent: a small network chooses which tensor to evict in GraphRecompute."""

from typing import Any

import numpy as np

from regal_agents.learned.eviction_policy.constants import NAME
from regal_agents.training import make_train_function
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike


def search(
    evaluator: Evaluator[Any], rng: np.random.Generator, *, policy: PathLike | None = None
) -> None:
    """Run the ops in order, and let a trained network choose the tensors to evict and recompute.

    The first evaluation is one deterministic episode of GraphRecompute. Each further one is an
    episode with noise on the network's weights. `greedy-eviction` runs second if the first episode
    exceeds the limit, and instead of it on several devices or when the time is up. If its plan is
    the result, the `notes` have the key `fallback`.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of the noise.
        policy: A folder written by `train`, or the name of a pretrained policy: `"mlp"`, which is
            the default, or `"linear"`.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.learned.eviction_policy.inference import run

    run(evaluator, rng, policy)


search.__name__ = NAME
eviction_policy = Agent(
    search,
    ["graph"],
    make_train_function(NAME, "regal_agents.learned.eviction_policy.learner:EvictionLearner"),
    reads_costs=True,
    objectives=("runtime",),
    features=["recompute"],
)
