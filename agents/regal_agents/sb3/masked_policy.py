"""The base of the policies that build their own network, and mask illegal actions themselves."""

from abc import abstractmethod
from typing import Any

from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn
from torch.distributions import Categorical

MASKED_LOGIT = -1e8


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


Outputs = tuple[MaskedMultiCategorical, Tensor]
"""The action distributions of a batch of states, and their value estimates."""


class MaskedPolicy(MaskableActorCriticPolicy):
    """Stable-Baselines3's policy interface, over one network for distributions and values."""

    network: Any
    _sizes: dict[str, int]
    """The subclass's own constructor arguments, which are saved with it."""

    @abstractmethod
    def _make_network(self) -> nn.Module: ...

    @abstractmethod
    def _distribution_and_values(self, obs: PyTorchObs, action_masks: Any = None) -> Outputs: ...

    def _build(self, lr_schedule: Schedule) -> None:
        self.network = self._make_network()
        options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        basic = BaseModel._get_constructor_parameters(self)
        return basic | self._sizes | {"lr_schedule": self._dummy_schedule}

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
