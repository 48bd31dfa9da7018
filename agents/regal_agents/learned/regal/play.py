"""One episode of GraphProposal, on the evaluator's budget."""

from typing import Any

import numpy as np

from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.regal import ENV_ID, NAME
from regal_agents.training.graphs import shipped_for
from regal_agents.training.learner import torch_threads
from regal_agents.training.policies import open_network, training_note
from regal_env import Evaluator, GraphProblem, make_env
from regal_env.toolkit.files import PathLike


def play(evaluator: Evaluator[Any], rng: np.random.Generator, policy: PathLike | None) -> None:
    assert isinstance(evaluator.problem, GraphProblem)
    path = shipped_for(NAME, evaluator.problem) if policy is None else policy
    description, network = open_network(path, NAME, ProposalNetwork)
    evaluator.notes["trained_beforehand"] = training_note(description)
    env = make_env(evaluator, ENV_ID, levels=network.levels)
    env.np_random = rng
    observation, _ = env.reset()
    with torch_threads():
        action = network.likeliest(observation)
    env.step(action)
