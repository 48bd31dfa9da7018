"""Playing one episode in each of several environments, side by side."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from regal_agents.learned.graph_network.choice_features import ChoiceFinder, Choices
from regal_agents.learned.graph_network.choices import ChoiceNetwork
from regal_agents.learned.graph_network.packing import Seen
from regal_env import InputError
from regal_env.toolkit import Bools, Floats, Ints

Step = Callable[[Ints, Bools], tuple[Floats, Bools]]
"""Takes actions in the environments that are live, and gives their rewards and which have ended."""


class Transitions(NamedTuple):
    """A step of the environments that were live."""

    choices: Choices
    logits: Floats  # [choice]
    graphs: Ints  # [state]
    chosen: Ints  # [state] among the choices
    values: Floats  # [state]
    rewards: Floats  # [state]


@torch.no_grad()
def play_episodes(
    network: ChoiceNetwork, seen: Seen, step: Step, rng: np.random.Generator, noise: Floats
) -> Iterator[Transitions]:
    """`seen` is what `step` overwrites. `noise` by episode is 1 to sample, 0 for the likeliest."""
    prepared, find = network.prepare(seen), ChoiceFinder(seen)
    live, actions = np.ones(len(noise), dtype=np.bool_), np.zeros(len(noise), dtype=np.int64)
    while live.any():
        choices, graphs = find(seen, live), live.nonzero()[0]
        logits, values = (each.cpu().numpy() for each in network(prepared, choices))
        if not np.isfinite(logits).all():
            raise InputError("the policy's logits aren't finite: its weights are far too large")
        # The highest of logits plus Gumbel noise is a sample of their softmax.
        noisy = logits + noise[choices.graph] * rng.gumbel(size=len(logits))
        starts = choices.state.searchsorted(np.arange(len(graphs)))
        (tops,) = (noisy == np.maximum.reduceat(noisy, starts)[choices.state]).nonzero()
        chosen = tops[tops.searchsorted(starts)]
        actions[graphs] = choices.action[chosen]
        rewards, ended = step(actions, live)
        yield Transitions(choices, logits, graphs, chosen, values, rewards[graphs])
        live &= ~ended
