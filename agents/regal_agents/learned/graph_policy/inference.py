"""Solving a problem with a trained `graph-policy` network."""

from collections import deque
from typing import Any, cast

import numpy as np

from regal_agents.learned.graph_network.action_network import ActionNetwork
from regal_agents.learned.graph_policy.constants import ENV_IDS, NAME
from regal_agents.learned.graph_policy.episodes import run_episodes
from regal_agents.training.graphs import load_graph_policy
from regal_agents.training.learner import torch_threads
from regal_env import Evaluator, GraphProblem
from regal_env.toolkit.envs import EpisodeBatch
from regal_env.toolkit.files import PathLike

_MAX_BATCH_EPISODES, _MAX_BATCH_OPS = 64, 100_000


def run(evaluator: Evaluator[Any], rng: np.random.Generator, policy: PathLike | None) -> None:
    """Run one greedy episode, and then sampled episodes in batches until the budget is spent."""
    env_id, network = load_graph_policy(evaluator, NAME, policy, ActionNetwork, *ENV_IDS)
    num_ops = len(cast(GraphProblem, evaluator.problem).tables.cost)
    size = max(min(evaluator.remaining, _MAX_BATCH_EPISODES, _MAX_BATCH_OPS // num_ops), 1)
    batch, is_first = EpisodeBatch(evaluator, env_id, size=size), True
    while evaluator.remaining:
        obs = batch.reset()
        noise = np.ones(len(batch.ended))
        if is_first:
            noise[0], is_first = 0, False  # The very first episode is greedy.
        with torch_threads():
            deque(run_episodes(network, obs, batch.step, rng, noise), maxlen=0)
