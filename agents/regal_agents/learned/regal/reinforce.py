"""Training of a proposal network from GraphProposal's own reward, as in the REGAL paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from regal_agents.learned.regal.base_learner import ProposalLearner
from regal_agents.learned.regal.constants import REINFORCE_NAME
from regal_agents.training.config import TrainConfig
from regal_agents.training.learner import IterationResult
from regal_env import InputError
from regal_env.toolkit import whole_number


class ReinforceLearner(ProposalLearner):
    """REINFORCE with a baseline, on whole episodes. One training step is one episode.

    The network reads only the observation, without the placement priors. The policy adds Gaussian
    noise to the network's levels, and rounds them. Each iteration takes one gradient step on `envs`
    graphs (8 by default).

    Args:
        config: The options that all agents share.
        learning_rate: Adam's peak learning rate, which warms up and then follows a cosine decay.
        pairs: The number of pairs of episodes on each graph. The two actions of a pair have
            opposite noise. All of a graph's episodes have the same seed, and their mean reward is
            the baseline.
        action_std: The standard deviation of the noise, as a share of the range of the levels.
        width: The size of a node's embedding.
        rounds: The number of message-passing layers.
        env_variants: Overrides of the environment's options, for training on several kinds of
            hardware, such as `[{}, {"bandwidth": 1}]`. Each graph draws one of them.
    """

    default_envs = 8

    def __init__(
        self,
        config: TrainConfig,
        *,
        learning_rate: float = 1e-3,
        pairs: int = 2,
        action_std: float = 0.15,
        width: int = 32,
        rounds: int = 3,
        env_variants: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(
            REINFORCE_NAME, config, env_variants, width=width, rounds=rounds, priors=False
        )
        if not 0 < action_std <= 1:
            raise InputError(f"action_std must be above 0 and at most 1, not {action_std}")
        self._pairs = whole_number("pairs", pairs)
        self._std = action_std * (self.network.levels - 1)
        self.set_up_optimizer(learning_rate)

    def learn(self, rng: np.random.Generator, steps_done: int) -> IterationResult:
        played = [self._play_graph(rng) for _ in range(self.num_envs)]
        log_probs, rewards = (torch.stack(each) for each in zip(*played, strict=True))
        advantages = rewards - rewards.mean(dim=1, keepdim=True)
        advantages /= advantages.std() + 1e-8
        self.gradient_step(-(advantages * log_probs).mean(), steps_done)
        return IterationResult(rewards.numel(), {"return": rewards.mean().item()})

    def _play_graph(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Play the episodes of one graph, and return their log-probabilities and their rewards."""
        env, seed = self._envs[rng.integers(len(self._envs))], int(rng.integers(2**63))
        observation, _ = env.reset(seed=seed)
        centres = self.network({name: each[None] for name, each in observation.items()}).centres
        noise = centres.new_tensor(rng.normal(0, self._std, (self._pairs, *centres.shape)))
        samples, rewards = centres.detach() + torch.cat((noise, -noise)), []
        for episode, levels in enumerate(samples):
            if episode:
                env.reset(seed=seed)
            rewards.append(env.step(self.network.action_of(observation, levels))[1])
        # The Gaussian's normalising constant has no gradient, so it is left out.
        log_probs = -(((samples - centres) / self._std) ** 2).flatten(1).sum(dim=1) / 2
        return log_probs, centres.new_tensor(rewards)
