"""A message-passing policy for Stable-Baselines3, on any of the three graph environments."""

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

from regal_agents.learned.graph_network.choice_features import ChoiceFinder
from regal_agents.learned.graph_network.choices import ChoiceNetwork
from regal_agents.learned.graph_network.encoder import on_device_of
from regal_agents.learned.graph_network.packing import Seen
from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.graph_network.validation import check_edges, check_shapes, check_values
from regal_env import InputError

_NEVER = -1e8


class Heads:
    """An action as categorical choices [batch, head], of which only the real ones count."""

    def __init__(self, logits: Tensor, is_real: Tensor, shape: tuple[int, ...]) -> None:
        self.distribution: Any = Categorical(logits=logits, validate_args=False)
        self._is_real, self._shape = is_real, shape

    def get_actions(self, deterministic: bool = False) -> Tensor:
        chosen: Tensor = self.distribution.mode if deterministic else self.distribution.sample()
        return (chosen * self._is_real).view(-1, *self._shape)

    def log_prob(self, actions: Tensor) -> Tensor:
        each: Tensor = self.distribution.log_prob(actions.long().view(self._is_real.shape))
        return (each * self._is_real).sum(dim=1)

    def entropy(self) -> Tensor:
        each: Tensor = self.distribution.entropy()
        return (each * self._is_real).sum(dim=1)


class GraphPolicy(MaskableActorCriticPolicy):
    """For `PPO`, `A2C` or `MaskablePPO`, in place of `"MultiInputPolicy"`.

    It needs the full observation, and with any of them it chooses only legal actions. Its weights
    fit the same environment at any `max_ops` and any number of devices.

    It scales its inputs itself, and refuses observations that a wrapper has changed. Behind
    `VecNormalize`, pass `norm_obs=False`.

    Args:
        width, rounds: of the message passing. Give them in `policy_kwargs`.
    """

    network: ChoiceNetwork | ProposalNetwork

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
        if (
            not isinstance(observation_space, spaces.Dict)
            or "edges" not in observation_space.spaces
        ):
            raise InputError('GraphPolicy needs a graph environment with observation="full"')
        self._sizes = {"width": width, "rounds": rounds}
        super().__init__(observation_space, action_space, lr_schedule, **optimizer)

    def _build(self, lr_schedule: Schedule) -> None:
        if isinstance(self.action_space, spaces.MultiDiscrete):
            self.network = ProposalNetwork(int(self.action_space.nvec[0]), **self._sizes)
        else:
            self.network = ChoiceNetwork(**self._sizes)
        options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        basic = BaseModel._get_constructor_parameters(self)
        return basic | self._sizes | {"lr_schedule": self._dummy_schedule}

    def _checked_arrays(self, obs: PyTorchObs) -> dict[str, Any]:
        assert isinstance(obs, Mapping)
        assert isinstance(self.observation_space, spaces.Dict)
        given = {name: obs[name].cpu().numpy() for name in self.observation_space}
        check_shapes(given, for_choices=isinstance(self.network, ChoiceNetwork))
        check_values(given, self.observation_space)
        seen = {
            name: np.ascontiguousarray(given[name], space.dtype)
            for name, space in self.observation_space.items()
        }
        check_edges(seen)
        return seen

    def _assess(self, obs: PyTorchObs, action_masks: Any = None) -> tuple[Heads, Tensor]:
        seen = self._checked_arrays(obs)
        if isinstance(self.network, ProposalNetwork):
            return _propose(self.network, seen)
        if action_masks is not None:
            allowed = torch.as_tensor(action_masks).cpu().numpy().reshape(len(seen["edges"]), -1)
            seen["action_mask"] = seen["action_mask"] & (allowed > 0)
        return _choose(self.network, seen)

    def forward(
        self, obs: PyTorchObs, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        heads, values = self._assess(obs, action_masks)
        actions = heads.get_actions(deterministic)
        return actions, values, heads.log_prob(actions)

    def evaluate_actions(
        self, obs: PyTorchObs, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        heads, values = self._assess(obs, action_masks)
        return values, heads.log_prob(actions), heads.entropy()

    def get_distribution(self, obs: PyTorchObs, action_masks: Any = None) -> Any:
        return self._assess(obs, action_masks)[0]

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        return self._assess(obs)[1]


def _choose(network: ChoiceNetwork, seen: Seen) -> tuple[Heads, Tensor]:
    choices = ChoiceFinder(seen)(seen, np.ones(len(seen["edges"]), dtype=np.bool_))
    legal, values = network(network.prepare(seen), choices)
    places = on_device_of(network, choices.state, choices.action)
    logits = legal.new_full(seen["action_mask"].shape, _NEVER).index_put(tuple(places), legal)
    is_real = torch.ones_like(values[:, None], dtype=torch.bool)
    return Heads(logits[:, None], is_real, ()), values[:, None]


def _propose(network: ProposalNetwork, seen: Seen) -> tuple[Heads, Tensor]:
    """Levels are ordered, so a head is a bell around its centre."""
    centres, spreads, values = network(seen)
    (exists,) = on_device_of(network, seen["op_features"][..., 0] > 0)
    levels = torch.arange(network.levels, device=centres.device)
    logits = centres.new_zeros(*exists.shape, *centres.shape[1:], network.levels)
    logits[exists] = -(((levels - centres[..., None]) / spreads[..., None]) ** 2) / 2
    is_real = exists.repeat_interleave(centres[0].numel(), dim=1)
    return Heads(logits.flatten(1, 3), is_real, is_real.shape[1:]), values[:, None]
