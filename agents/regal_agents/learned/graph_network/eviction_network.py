"""The actor-critic network for GraphRecompute, which scores each tensor that can be evicted."""

import torch
from torch import Tensor, nn

from regal_agents.learned.graph_network.action_network import VALUE_SCALE
from regal_agents.learned.graph_network.encoder import mlp, segment_mean
from regal_env.toolkit.envs import RECOMPUTE_STATE_FEATURES, RECOMPUTE_TENSOR_FEATURES

_SCORE = RECOMPUTE_STATE_FEATURES.index("score")


class EvictionNetwork(nn.Module):
    """A Deep Sets network over the evictable tensors, whose weights fit a graph of any size.

    Args:
        width: The size of a tensor's embedding.
        rounds: The number of layers that update each embedding from the mean of all of them.
    """

    def __init__(self, width: int = 32, rounds: int = 2) -> None:
        super().__init__()
        self.of_tensor = nn.Linear(len(RECOMPUTE_TENSOR_FEATURES), width)
        self.of_state = nn.Linear(len(RECOMPUTE_STATE_FEATURES), width, bias=False)
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(rounds))
        self.logit = nn.Linear(width, 1, bias=False)
        self.value = mlp(width, 2 * width, 1)

    def forward(self, tensors: Tensor, state: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Score a batch of observations.

        Args:
            tensors: `[batch, tensor, feature]` The observations' `tensor_features`.
            state: `[batch, feature]` Their `state_features`.
            mask: `[batch, tensor]` Whether each action is legal.

        Returns:
            A logit for each true entry of `mask`, in row-major order, and each state's value.
        """
        owner = mask.nonzero()[:, 0]
        hidden = (self.of_tensor(tensors[mask]) + self.of_state(state)[owner]).relu()
        for layer in self.layers:
            pooled = segment_mean(hidden, owner, len(state))
            hidden = hidden + layer(torch.cat((hidden, pooled[owner]), dim=1)).relu()
        # The first step earns -1 whatever its action is, and only it starts with a score of 0.
        base = -(state[:, _SCORE] == 0).to(state.dtype)
        correction = self.value(segment_mean(hidden, owner, len(state)))[:, 0]
        return self.logit(hidden)[:, 0], base + VALUE_SCALE * correction
