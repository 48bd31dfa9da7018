"""The actor-critic network for GraphSchedule and GraphPlacement, which scores each legal action."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from regal_agents.learned.graph_network.choice_features import NUM_FEATURES, LegalActions
from regal_agents.learned.graph_network.encoder import GraphEncoder, mlp, segment_mean, to_tensors
from regal_agents.learned.graph_network.packing import ObservationBatch

VALUE_SCALE = 0.1
"""The typical difference between a return and its heuristic estimate, `base_value`."""


class ActionEmbeddings(NamedTuple):
    """The GNN's embedding of each action: running an op on a device, or sending its outputs."""

    table: Tensor  # [row, slot, width]
    rows: NDArray[Any]  # [graph, padded op] the op's row


class ActionNetwork(nn.Module):
    """An actor-critic network that runs the GNN once per graph, and a small MLP at every step.

    The MLP combines an action's embedding with features of the action in the current state.

    Args:
        width: The size of the embeddings and of the hidden layers.
        rounds: The number of message-passing layers.
    """

    def __init__(self, width: int = 32, rounds: int = 2) -> None:
        super().__init__()
        self.encoder = GraphEncoder(width, rounds)
        self.of_graph = nn.Linear(width, 2 * width)
        self.of_features = nn.Linear(NUM_FEATURES, width, bias=False)
        self.of_choice, self.of_state = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.logit = nn.Linear(width, 1, bias=False)
        self.value = mlp(width, 2 * width, 1)
        with torch.no_grad():
            self.of_graph.weight *= 0.3

    def embed(self, obs: ObservationBatch) -> ActionEmbeddings:
        """Run the GNN, and return action embeddings that are valid for the whole episode."""
        states, _, rows = self.encoder(obs)
        return ActionEmbeddings(self.of_graph(states).view(len(states), -1, states.shape[2]), rows)

    def forward(self, embeddings: ActionEmbeddings, legal: LegalActions) -> tuple[Tensor, Tensor]:
        """Return a logit for each legal action, and a value estimate for each state."""
        slots = embeddings.rows[legal.graph, legal.op] * embeddings.table.shape[1] + legal.slot
        features, state, index, base = to_tensors(
            self, legal.features, legal.state, slots, legal.base_value
        )
        hidden = self.of_features(features) + embeddings.table.flatten(0, 1).index_select(0, index)
        hidden = hidden.relu_()
        pooled = segment_mean(hidden, state, len(base))
        hidden = self.of_choice(hidden) + self.of_state(pooled).index_select(0, state)
        return self.logit(hidden.relu_())[:, 0], base + VALUE_SCALE * self.value(pooled)[:, 0]


def log_probs(logits: Tensor, state: Tensor, states: int) -> Tensor:
    """Return the log-softmax of the logits, taken separately over the actions of each state."""
    maxima = logits.new_zeros(states).scatter_reduce(
        0, state, logits.detach(), "amax", include_self=False
    )
    shifted = logits - maxima[state]
    totals = logits.new_zeros(states).index_add_(0, state, shifted.exp())
    return shifted - totals.log().index_select(0, state)
