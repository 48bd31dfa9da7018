"""The message-passing encoder, which computes an embedding for every pair of an op and a device."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from regal_agents.learned.graph_network import packing
from regal_env import InputError
from regal_env.toolkit import whole_number

_MAX_WIDTH, _MAX_ROUNDS = 1024, 64


class NodeEmbeddings(NamedTuple):
    """The encoder's output. A row is one op of the batch, after padding is removed."""

    states: Tensor  # [row, device, width]
    graph_index: Tensor  # [row] the index of the row's graph in the batch
    rows: NDArray[Any]  # [graph, padded op] the op's row


def segment_mean(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the mean of the rows in each of `count` groups. An empty group gives zeros."""
    totals = values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)
    sizes = groups.bincount(minlength=count).clamp(min=1)
    return totals / sizes.view(-1, *[1] * (values.ndim - 1))


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Return a network with one hidden ReLU layer."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def to_tensors(module: nn.Module, *arrays: NDArray[Any]) -> list[Tensor]:
    """Convert NumPy arrays to tensors on the torch device that holds the module's parameters."""
    device = next(module.parameters()).device
    return [torch.as_tensor(array, device=device) for array in arrays]


class _MessagePassingLayer(nn.Module):
    """One residual message-passing layer.

    A node, which is an op on a device, aggregates three means: over its graph neighbours on the
    same device (separately for each edge type), over the same op on all devices, and over all ops
    on the same device.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.of_edges = nn.Linear(packing.EDGE_KINDS * width, 2 * width)
        self.of_node, self.of_op, self.of_device = (
            nn.Linear(width, 2 * width, bias=False) for _ in range(3)
        )
        self.out = nn.Linear(2 * width, width)

    def forward(self, states: Tensor, bags: list[Tensor], graph: Tensor, graphs: int) -> Tensor:
        normed, (senders, starts, weights) = self.norm(states), bags
        messages = functional.embedding_bag(
            senders, normed.flatten(0, 1), starts, mode="sum", per_sample_weights=weights
        )
        hidden = self.of_edges(messages.view(*normed.shape[:2], -1)) + self.of_node(normed)
        hidden = hidden + self.of_op(normed.mean(dim=1, keepdim=True))
        hidden = hidden + self.of_device(segment_mean(normed, graph, graphs)).index_select(0, graph)
        updated: Tensor = states + self.out(hidden.relu())
        return updated


class GraphEncoder(nn.Module):
    """A GNN over the features that stay fixed during an episode, so it runs once per episode.

    Args:
        width: The size of a node's embedding.
        rounds: The number of message-passing layers.
        extra_inputs: The number of node features that the caller adds to the standard ones.
    """

    def __init__(self, width: int, rounds: int, extra_inputs: int = 0) -> None:
        super().__init__()
        too_wide = whole_number("width", width) > _MAX_WIDTH
        if whole_number("rounds", rounds, minimum=0) > _MAX_ROUNDS or too_wide:
            raise InputError(f"width may be up to {_MAX_WIDTH}, and rounds up to {_MAX_ROUNDS}")
        self.first = mlp(packing.NUM_INPUTS + extra_inputs, 2 * width, width)
        self.rounds = nn.ModuleList(_MessagePassingLayer(width) for _ in range(rounds))
        self.norm = nn.LayerNorm(width)

    def forward(self, obs: packing.ObservationBatch, *extra_inputs: Tensor) -> NodeEmbeddings:
        """Return the node embeddings of a batch. Each extra input is `[row, device, feature]`."""
        packed = packing.pack_batch(obs)
        inputs, graph_index, *bags = to_tensors(self, *packed[:2], *packed[3:])
        states = self.first(torch.cat((inputs, *extra_inputs), dim=2))
        for layer in self.rounds:
            states = layer(states, bags, graph_index, len(packed.rows))
        return NodeEmbeddings(self.norm(states), graph_index, packed.rows)
