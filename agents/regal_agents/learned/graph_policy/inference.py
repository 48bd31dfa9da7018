"""Solving a problem with a trained `graph-policy` network."""

from typing import Any, cast

import numpy as np

from regal_agents.learned.graph_network.action_network import ActionNetwork
from regal_agents.learned.graph_policy.constants import ENV_IDS, NAME
from regal_agents.learned.graph_policy.episodes import run_episodes
from regal_agents.training.graphs import load_graph_policy
from regal_agents.training.learner import torch_threads
from regal_env import Evaluator, GraphProblem
from regal_env.toolkit import CannotContinue
from regal_env.toolkit.envs import EpisodeBatch
from regal_env.toolkit.files import PathLike

_MAX_BATCH_EPISODES, _MAX_BATCH_OPS = 64, 100_000
# A pessimistic time per op of an episode, which sizes the first batch under a time limit. Each step
# reads the whole graph, so the time per op grows in proportion above `_REFERENCE_OPS`.
_SECONDS_PER_OP, _REFERENCE_OPS = 1e-3, 500


def run(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    policy: PathLike | None,
    *,
    strict_time_limit: bool,
) -> None:
    """Run one greedy episode, and then sampled episodes in batches until the run ends."""
    env_id, network = load_graph_policy(evaluator, NAME, policy, ActionNetwork, *ENV_IDS)
    num_ops = len(cast(GraphProblem, evaluator.problem).tables.cost)
    size = max(min(evaluator.remaining, _MAX_BATCH_EPISODES, _MAX_BATCH_OPS // num_ops), 1)
    batch, is_first = EpisodeBatch(evaluator, env_id, size=size), True
    seconds_per_episode = num_ops * _SECONDS_PER_OP * max(num_ops / _REFERENCE_OPS, 1)
    while evaluator.remaining:
        began = evaluator.clock.seconds
        # A batch's episodes end together, so only as many start as the time left can finish.
        count = max(int(min(evaluator.seconds_left / seconds_per_episode, size)), 1)
        is_strict = strict_time_limit and evaluator.max_seconds is not None
        obs = batch.reset(1 if is_strict and is_first else count)
        noise = np.ones(len(batch.ended))
        if is_first:
            noise[0], is_first = 0, False  # The very first episode is greedy.
        with torch_threads():
            for _ in run_episodes(network, obs, batch.step, rng, noise):
                if is_strict and not evaluator.seconds_left:
                    if evaluator.trace:
                        return
                    raise CannotContinue(f"{NAME} finished no plan within its time limit")
        seconds_per_episode = max(evaluator.clock.seconds - began, 1e-9) / len(noise)
