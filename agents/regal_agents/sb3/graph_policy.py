"""A GNN policy for Stable-Baselines3, for any of the graph environments.

A saved model refers to its policy class by module path, so `GraphPolicy` must stay in this module.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor
from torch.distributions import Categorical

from regal_agents.learned.graph_network.action_network import ActionNetwork
from regal_agents.learned.graph_network.choice_features import ChoiceFinder
from regal_agents.learned.graph_network.encoder import to_tensors
from regal_agents.learned.graph_network.eviction_network import EvictionNetwork
from regal_agents.learned.graph_network.packing import ObservationBatch
from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.graph_network.validation import (
    check_edges,
    check_eviction_observations,
    check_shapes,
    check_values,
)
from regal_env import InputError

_MASKED_LOGIT = -1e8


class MaskedMultiCategorical:
    """Independent categorical distributions, `[batch, head]`, with a mask for padding heads.

    A masked head always gives 0, and adds nothing to the log-probability or the entropy.
    """

    def __init__(self, logits: Tensor, mask: Tensor, shape: tuple[int, ...]) -> None:
        self.distribution: Any = Categorical(logits=logits, validate_args=False)
        self._mask, self._shape = mask, shape

    def get_actions(self, deterministic: bool = False) -> Tensor:
        chosen: Tensor = self.distribution.mode if deterministic else self.distribution.sample()
        return (chosen * self._mask).view(-1, *self._shape)

    def log_prob(self, actions: Tensor) -> Tensor:
        each: Tensor = self.distribution.log_prob(actions.long().view(self._mask.shape))
        return (each * self._mask).sum(dim=1)

    def entropy(self) -> Tensor:
        each: Tensor = self.distribution.entropy()
        return (each * self._mask).sum(dim=1)


_Outputs = tuple[MaskedMultiCategorical, Tensor]
"""The action distributions of a batch of states, and their value estimates."""


class GraphPolicy(MaskableActorCriticPolicy):
    """A message-passing GNN policy for `PPO`, `A2C` or `MaskablePPO`.

    Pass it in place of `"MultiInputPolicy"`, and give `width` and `rounds` in `policy_kwargs`. It
    needs the environment's full observation, and chooses only legal actions with any of these
    algorithms. Its weights fit the same environment at any `max_ops` and any number of devices.
    In GraphRecompute it passes messages among the evictable tensors instead of along the edges, so
    the compact observation is enough there.

    On a topology it reads the mean latency and bandwidth and GraphPlacement's `preview`, but not
    the keys that describe each link.

    It scales its inputs itself, and rejects observations that a wrapper has changed. With
    `VecNormalize`, pass `norm_obs=False`.

    Args:
        observation_space: The observation space of a graph environment with `observation="full"`.
        action_space: The environment's action space.
        lr_schedule: The learning-rate schedule, which the algorithm supplies.
        width: The size of a node's embedding.
        rounds: The number of message-passing layers.
        use_sde: Must be false, since state-dependent exploration is for continuous actions.
        **optimizer: Arguments for the base policy, such as `optimizer_class` and
            `optimizer_kwargs`.

    Raises:
        InputError: The observation has no edges or is for throughput, or `use_sde` is true.

    Examples:
        >>> import gymnasium as gym
        >>> from stable_baselines3 import PPO
        >>> env = gym.make("regal/GraphSchedule-v0")
        >>> model = PPO(GraphPolicy, env, gamma=1, policy_kwargs={"width": 8, "rounds": 1})
        >>> observation, info = env.reset(seed=0)
        >>> action, _ = model.predict(observation)
        >>> bool(observation["action_mask"][action])
        True
    """

    network: ActionNetwork | EvictionNetwork | ProposalNetwork

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        *,
        width: int = 32,
        rounds: int = 3,
        use_sde: bool = False,
        **optimizer: Any,
    ) -> None:
        if use_sde:
            raise InputError("use_sde is for continuous actions")
        keys = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        self._evicts = "state_features" in keys
        if not (self._evicts or "edges" in keys):
            raise InputError('GraphPolicy needs a graph environment with observation="full"')
        if "load_features" in keys:
            raise InputError(
                "GraphPolicy has no input features for the objective 'throughput'. Use the dense "
                "network, or the agent pipeline-search"
            )
        self._sizes = {"width": width, "rounds": rounds}
        super().__init__(observation_space, action_space, lr_schedule, **optimizer)

    def _build(self, lr_schedule: Schedule) -> None:
        if isinstance(self.action_space, spaces.MultiDiscrete):
            self.network = ProposalNetwork(int(self.action_space.nvec[0]), **self._sizes)
        elif self._evicts:
            self.network = EvictionNetwork(**self._sizes)
        else:
            self.network = ActionNetwork(**self._sizes)
        options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        basic = BaseModel._get_constructor_parameters(self)
        return basic | self._sizes | {"lr_schedule": self._dummy_schedule}

    def _checked_arrays(self, obs: PyTorchObs) -> dict[str, Any]:
        assert isinstance(obs, Mapping)
        assert isinstance(self.observation_space, spaces.Dict)
        given = {name: obs[name].cpu().numpy() for name in self.observation_space}
        check_shapes(given, for_actions=isinstance(self.network, ActionNetwork))
        check_values(given, self.observation_space)
        boxes = self.observation_space.items()
        arrays = {name: np.ascontiguousarray(given[name], box.dtype) for name, box in boxes}
        check_edges(arrays)
        return arrays

    def _distribution_and_values(self, obs: PyTorchObs, action_masks: Any = None) -> _Outputs:
        if isinstance(self.network, EvictionNetwork):
            return _eviction_distribution(self.network, obs, action_masks)
        arrays = self._checked_arrays(obs)
        if isinstance(self.network, ProposalNetwork):
            return _proposal_distribution(self.network, arrays)
        if action_masks is not None:
            allowed = torch.as_tensor(action_masks).cpu().numpy().reshape(len(arrays["edges"]), -1)
            arrays["action_mask"] = arrays["action_mask"] & (allowed > 0)
        return _action_distribution(self.network, arrays)

    def forward(
        self, obs: PyTorchObs, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Choose an action for each observation.

        Args:
            obs: A batch of observations, as a dict of tensors.
            deterministic: Whether to take the most likely action instead of sampling one.
            action_masks: An optional mask of allowed actions, applied in addition to the
                observation's own. It is ignored on GraphProposal.

        Returns:
            The actions, the value estimates, and the actions' log-probabilities.
        """
        distribution, values = self._distribution_and_values(obs, action_masks)
        actions = distribution.get_actions(deterministic)
        return actions, values, distribution.log_prob(actions)

    def evaluate_actions(
        self, obs: PyTorchObs, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Evaluate given actions under the current policy.

        Args:
            obs: A batch of observations, as a dict of tensors.
            actions: One action for each observation.
            action_masks: An optional mask of allowed actions, applied in addition to the
                observation's own. It is ignored on GraphProposal.

        Returns:
            The value estimates, the actions' log-probabilities, and the distributions' entropies.
        """
        distribution, values = self._distribution_and_values(obs, action_masks)
        return values, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: PyTorchObs, action_masks: Any = None) -> Any:
        """Return the policy's distribution over actions.

        Args:
            obs: A batch of observations, as a dict of tensors.
            action_masks: An optional mask of allowed actions, applied in addition to the
                observation's own. It is ignored on GraphProposal.

        Returns:
            A distribution with the methods `get_actions`, `log_prob` and `entropy`.
        """
        return self._distribution_and_values(obs, action_masks)[0]

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        """Estimate the return from each observed state.

        Args:
            obs: A batch of observations, as a dict of tensors.

        Returns:
            The value estimates, with shape `[batch, 1]`.
        """
        return self._distribution_and_values(obs)[1]


def _action_distribution(network: ActionNetwork, obs: ObservationBatch) -> _Outputs:
    """Return the action distributions and values for GraphSchedule or GraphPlacement."""
    legal = ChoiceFinder(obs)(obs, np.ones(len(obs["edges"]), dtype=np.bool_))
    scores, values = network(network.embed(obs), legal)
    indices = tuple(to_tensors(network, legal.state, legal.action))
    logits = scores.new_full(obs["action_mask"].shape, _MASKED_LOGIT).index_put(indices, scores)
    mask = torch.ones_like(values[:, None], dtype=torch.bool)
    return MaskedMultiCategorical(logits[:, None], mask, ()), values[:, None]


def _eviction_distribution(network: EvictionNetwork, obs: PyTorchObs, allowed: Any) -> _Outputs:
    """Return the action distributions and values for GraphRecompute."""
    assert isinstance(obs, Mapping)
    check_eviction_observations(obs)
    legal = obs["action_mask"] > 0
    if allowed is not None:
        legal &= torch.as_tensor(allowed, device=legal.device).reshape(legal.shape) > 0
    scores, values = network(obs["tensor_features"].float(), obs["state_features"].float(), legal)
    logits = scores.new_full(legal.shape, _MASKED_LOGIT).masked_scatter(legal, scores)
    mask = torch.ones_like(values[:, None], dtype=torch.bool)
    return MaskedMultiCategorical(logits[:, None], mask, ()), values[:, None]


def _proposal_distribution(network: ProposalNetwork, obs: ObservationBatch) -> _Outputs:
    """Return the distributions and values for GraphProposal.

    Levels are ordered, so each head is a discretised Gaussian around its predicted centre.
    """
    centres, stds, values = network(obs)
    (exists,) = to_tensors(network, obs["op_features"][..., 0] > 0)
    levels = torch.arange(network.levels, device=centres.device)
    logits = centres.new_zeros(*exists.shape, *centres.shape[1:], network.levels)
    logits[exists] = -(((levels - centres[..., None]) / stds[..., None]) ** 2) / 2
    mask = exists.repeat_interleave(centres[0].numel(), dim=1)
    return MaskedMultiCategorical(logits.flatten(1, 3), mask, mask.shape[1:]), values[:, None]
