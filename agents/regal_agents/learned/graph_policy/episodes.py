"""Running a batch of episodes in lockstep with the policy network."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from regal_agents.learned.graph_network.action_network import ActionNetwork
from regal_agents.learned.graph_network.choice_features import ChoiceFinder, LegalActions
from regal_agents.learned.graph_network.packing import ObservationBatch
from regal_env import InputError
from regal_env.toolkit import Bools, Floats, Ints

StepFunction = Callable[[Ints], tuple[Floats, Bools]]
"""A function that takes one action per episode, and returns the rewards and the done flags."""


class Transitions(NamedTuple):
    """One step of all the episodes in a batch that had not yet ended."""

    legal: LegalActions
    logits: Floats  # [action]
    graphs: Ints  # [state] the index of its episode in the batch
    chosen: Ints  # [state] the index in `legal` of the action taken
    values: Floats  # [state]
    rewards: Floats  # [state]


@torch.no_grad()
def run_episodes(
    network: ActionNetwork,
    obs: ObservationBatch,
    step: StepFunction,
    rng: np.random.Generator,
    noise: Floats,
) -> Iterator[Transitions]:
    """Run a batch of episodes to their ends, and yield the transitions of each step.

    Args:
        network: The policy.
        obs: The initial observations, which `step` must update in place.
        step: The function that steps the environments.
        rng: The source of the sampling noise.
        noise: For each episode, 1 to sample actions, or 0 to take the most likely action.
    """
    embeddings, featurize = network.embed(obs), ChoiceFinder(obs)
    active, actions = np.ones(len(noise), dtype=np.bool_), np.zeros(len(noise), dtype=np.int64)
    while active.any():
        legal, graphs = featurize(obs, active), active.nonzero()[0]
        logits, values = (each.cpu().numpy() for each in network(embeddings, legal))
        if not np.isfinite(logits).all():
            raise InputError("the policy's logits aren't finite: its weights are far too large")
        # The Gumbel-max trick: the argmax of the noisy logits is a sample from their softmax.
        noisy = logits + noise[legal.graph] * rng.gumbel(size=len(logits))
        starts = legal.state.searchsorted(np.arange(len(graphs)))
        (maxima,) = (noisy == np.maximum.reduceat(noisy, starts)[legal.state]).nonzero()
        chosen = maxima[maxima.searchsorted(starts)]
        actions[graphs] = legal.action[chosen]
        rewards, ended = step(actions)
        yield Transitions(legal, logits, graphs, chosen, values, rewards[graphs])
        active &= ~ended
