"""The `regal` agents: a GNN chooses the distributions from which a genetic algorithm samples."""

from typing import Any

import numpy as np

from regal_agents.learned.regal.constants import NAME, REINFORCE_NAME
from regal_agents.training import make_train_function, require_rl_extra
from regal_agents.training.config import GRAPH_OBJECTIVES, SHIPPED_POLICIES
from regal_env import Agent, Evaluator
from regal_env.toolkit.files import PathLike


def search(
    evaluator: Evaluator[Any], rng: np.random.Generator, *, policy: PathLike | None = None
) -> None:
    """Run BRKGA with random keys sampled from distributions that a trained GNN proposes.

    This is REGAL (reinforced genetic algorithm learning). A short run of the plain biased
    random-key genetic algorithm (BRKGA) provides input features. The GNN then chooses a beta
    distribution for each key, and a second BRKGA run spends the rest of the budget.

    Args:
        evaluator: The evaluator of the problem, which enforces the budget.
        rng: The source of all randomness.
        policy: A folder written by `train`. The default is the pretrained policy for the problem's
            objective and memory limit.
    """
    require_rl_extra()
    from regal_agents.learned.regal import inference

    inference.run(evaluator, rng, NAME, policy)


def search_as_published(
    evaluator: Evaluator[Any], rng: np.random.Generator, *, policy: PathLike | None = None
) -> None:
    """Run `regal`'s search with a GNN that learned only from the rewards of whole searches.

    The network has none of the heuristic inputs of `regal`, so all of its gain is learned.

    Args:
        evaluator: The evaluator of the problem, which enforces the budget.
        rng: The source of all randomness.
        policy: A folder written by `train`. The default is the pretrained policy, which was trained
            for runtime without a memory limit.
    """
    require_rl_extra()
    from regal_agents.learned.regal import inference

    pretrained = SHIPPED_POLICIES / REINFORCE_NAME / "runtime"
    inference.run(evaluator, rng, REINFORCE_NAME, pretrained if policy is None else policy)


regal = Agent(
    search,
    ["graph"],
    make_train_function(NAME, "regal_agents.learned.regal.learner:RegalLearner"),
    reads_costs=True,
    objectives=GRAPH_OBJECTIVES,
)
search_as_published.__name__ = REINFORCE_NAME
regal_reinforce = Agent(
    search_as_published,
    ["graph"],
    make_train_function(REINFORCE_NAME, "regal_agents.learned.regal.reinforce:ReinforceLearner"),
    reads_costs=True,
    objectives=GRAPH_OBJECTIVES,
)
