"""A GNN policy for Stable-Baselines3, for the environments that show a whole graph.

A saved model refers to its policy class by module path, so `GraphPolicy` must stay in this module.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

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
from regal_agents.sb3.masked_policy import (
    MASKED_LOGIT,
    MaskedMultiCategorical,
    MaskedPolicy,
    Outputs,
)
from regal_env import InputError


class GraphPolicy(MaskedPolicy):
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
        if "candidates" in keys:
            raise InputError(
                "GraphPolicy has no input features for GraphDispatch. Use CandidatePolicy, which "
                "is the dense network there"
            )
        if not (self._evicts or "edges" in keys):
            raise InputError('GraphPolicy needs a graph environment with observation="full"')
        if "load_features" in keys:
            raise InputError(
                "GraphPolicy has no input features for the objective 'throughput'. Use the dense "
                "network, or the agent pipeline-search"
            )
        self._sizes = {"width": width, "rounds": rounds}
        super().__init__(observation_space, action_space, lr_schedule, **optimizer)

    def _make_network(self) -> nn.Module:
        if isinstance(self.action_space, spaces.MultiDiscrete):
            return ProposalNetwork(int(self.action_space.nvec[0]), priors=True, **self._sizes)
        return (EvictionNetwork if self._evicts else ActionNetwork)(**self._sizes)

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

    def _distribution_and_values(self, obs: PyTorchObs, action_masks: Any = None) -> Outputs:
        if isinstance(self.network, EvictionNetwork):
            return _eviction_distribution(self.network, obs, action_masks)
        arrays = self._checked_arrays(obs)
        if isinstance(self.network, ProposalNetwork):
            return _proposal_distribution(self.network, arrays)
        if action_masks is not None:
            allowed = torch.as_tensor(action_masks).cpu().numpy().reshape(len(arrays["edges"]), -1)
            arrays["action_mask"] = arrays["action_mask"] & (allowed > 0)
        return _action_distribution(self.network, arrays)


def _action_distribution(network: ActionNetwork, obs: ObservationBatch) -> Outputs:
    """Return the action distributions and values for GraphSchedule or GraphPlacement."""
    legal = ChoiceFinder(obs)(obs, np.ones(len(obs["edges"]), dtype=np.bool_))
    scores, values = network(network.embed(obs), legal)
    indices = tuple(to_tensors(network, legal.state, legal.action))
    logits = scores.new_full(obs["action_mask"].shape, MASKED_LOGIT).index_put(indices, scores)
    mask = torch.ones_like(values[:, None], dtype=torch.bool)
    return MaskedMultiCategorical(logits[:, None], mask, ()), values[:, None]


def _eviction_distribution(network: EvictionNetwork, obs: PyTorchObs, allowed: Any) -> Outputs:
    """Return the action distributions and values for GraphRecompute."""
    assert isinstance(obs, Mapping)
    check_eviction_observations(obs)
    legal = obs["action_mask"] > 0
    if allowed is not None:
        legal &= torch.as_tensor(allowed, device=legal.device).reshape(legal.shape) > 0
    scores, values = network(obs["tensor_features"].float(), obs["state_features"].float(), legal)
    logits = scores.new_full(legal.shape, MASKED_LOGIT).masked_scatter(legal, scores)
    mask = torch.ones_like(values[:, None], dtype=torch.bool)
    return MaskedMultiCategorical(logits[:, None], mask, ()), values[:, None]


def _proposal_distribution(network: ProposalNetwork, obs: ObservationBatch) -> Outputs:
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
