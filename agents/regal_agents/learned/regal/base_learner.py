"""What the two trainers of a proposal network share: the environments, and validation."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import gymnasium as gym

from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.regal.constants import ENV_ID
from regal_agents.training.config import TrainConfig
from regal_agents.training.graphs import require_env, validation_setup, variant_options
from regal_agents.training.learner import Learner


class ProposalLearner(Learner):
    """The base class of the learners in GraphProposal.

    Args:
        agent: The agent's registered name.
        config: The options that all agents share.
        env_variants: Overrides of the environment's options, each of which gets an environment.
        **architecture: The arguments of `ProposalNetwork`, except for `levels`.
    """

    network: ProposalNetwork

    def __init__(
        self,
        agent: str,
        config: TrainConfig,
        env_variants: Sequence[Mapping[str, Any]],
        **architecture: Any,
    ) -> None:
        super().__init__(config)
        require_env(agent, config, ENV_ID)
        variants = variant_options(config, env_variants)
        self._envs: list[Any] = [gym.make(ENV_ID, **each) for each in variants]
        options, self._num_validation = validation_setup(config, self.default_validation_episodes)
        self._validation_env = gym.make(ENV_ID, **options)
        self.spaces = {"levels": self._validation_env.get_wrapper_attr("levels")}
        self.architecture = {**self.spaces, **architecture}
        self.network = ProposalNetwork(**self.architecture)

    def validate(self) -> float | None:
        env, returns = self._validation_env, []
        for graph in range(self._num_validation):
            observation, _ = env.reset(seed=graph, options={"graph": graph})
            returns.append(float(env.step(self.network.greedy_action(observation))[1]))
        return fmean(returns) if returns else None
