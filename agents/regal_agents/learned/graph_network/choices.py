"""The network for GraphSchedule and GraphPlacement: a logit for each legal action."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from regal_agents.learned.graph_network.choice_features import FEATURES, Choices
from regal_agents.learned.graph_network.encoder import Encoder, mean_by, on_device_of
from regal_agents.learned.graph_network.packing import Seen

VALUE_SCALE = 0.1
"""About how far a return is from its prior."""


class Prepared(NamedTuple):
    """The encoder's part in the score of running an op on a device, or of sending its outputs."""

    parts: Tensor  # [row, slot, width]
    rows: NDArray[Any]  # [graph, padded op]


class ChoiceNetwork(nn.Module):
    """Messages pass once for a graph. At each step a small network scores the legal actions."""

    def __init__(self, width: int = 32, rounds: int = 2) -> None:
        super().__init__()
        self.encoder = Encoder(width, rounds)
        self.of_graph = nn.Linear(width, 2 * width)
        self.of_features = nn.Linear(FEATURES, width, bias=False)
        self.of_choice, self.of_state = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.logit = nn.Linear(width, 1, bias=False)
        self.value = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1))
        with torch.no_grad():
            self.of_graph.weight *= 0.3

    def prepare(self, seen: Seen) -> Prepared:
        states, _, rows = self.encoder(seen)
        return Prepared(self.of_graph(states).view(len(states), -1, states.shape[2]), rows)

    def forward(self, prepared: Prepared, choices: Choices) -> tuple[Tensor, Tensor]:
        """Each choice's logit, and each state's value."""
        parts = prepared.rows[choices.graph, choices.op] * prepared.parts.shape[1] + choices.slot
        features, state, own, prior = on_device_of(
            self, choices.features, choices.state, parts, choices.prior
        )
        hidden = self.of_features(features) + prepared.parts.flatten(0, 1).index_select(0, own)
        hidden = hidden.relu_()
        pooled = mean_by(hidden, state, len(prior))
        hidden = self.of_choice(hidden) + self.of_state(pooled).index_select(0, state)
        return self.logit(hidden.relu_())[:, 0], prior + VALUE_SCALE * self.value(pooled)[:, 0]


def log_chances(logits: Tensor, state: Tensor, states: int) -> Tensor:
    """The log-softmax within each state."""
    tops = logits.new_zeros(states).scatter_reduce(
        0, state, logits.detach(), "amax", include_self=False
    )
    shifted = logits - tops[state]
    totals = logits.new_zeros(states).index_add_(0, state, shifted.exp())
    return shifted - totals.log().index_select(0, state)
