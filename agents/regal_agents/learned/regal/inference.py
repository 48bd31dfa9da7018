"""Solving a problem with a trained proposal network."""

from typing import Any

import numpy as np

from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.regal.constants import ENV_ID
from regal_agents.training.graphs import load_graph_policy
from regal_agents.training.learner import torch_threads
from regal_env import Evaluator, make_env
from regal_env.toolkit.files import PathLike


def run(
    evaluator: Evaluator[Any], rng: np.random.Generator, agent: str, policy: PathLike | None
) -> None:
    """Run one episode of GraphProposal, which spends the evaluator's remaining budget or time."""
    _, network = load_graph_policy(evaluator, agent, policy, ProposalNetwork, ENV_ID)
    env = make_env(evaluator, ENV_ID, levels=network.levels)
    env.np_random = rng
    observation, _ = env.reset()
    with torch_threads():
        action = network.greedy_action(observation)
    env.step(action)
