"""The message passing: a state for each op on each device."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from regal_agents.learned.graph_network.packing import EDGE_KINDS, INPUTS, Seen, pack
from regal_env import InputError
from regal_env.toolkit import whole_number

_MAX_WIDTH, _MAX_ROUNDS = 1024, 64


class Encoded(NamedTuple):
    states: Tensor  # [row, device, width]
    graph_of: Tensor  # [row]
    rows: NDArray[Any]  # [graph, padded op]


def mean_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The mean of each group's rows, or zeros."""
    totals = values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)
    sizes = groups.bincount(minlength=count).clamp(min=1)
    return totals / sizes.view(-1, *[1] * (values.ndim - 1))


def on_device_of(module: nn.Module, *arrays: NDArray[Any]) -> list[Tensor]:
    device = next(module.parameters()).device
    return [torch.as_tensor(array, device=device) for array in arrays]


class _Round(nn.Module):
    """A node hears its neighbours on its device, its op on all devices, and its device's ops."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.of_edges = nn.Linear(EDGE_KINDS * width, 2 * width)
        self.of_node, self.of_op, self.of_device = (
            nn.Linear(width, 2 * width, bias=False) for _ in range(3)
        )
        self.out = nn.Linear(2 * width, width)

    def forward(self, states: Tensor, bags: list[Tensor], graph_of: Tensor, graphs: int) -> Tensor:
        own, (senders, starts, weights) = self.norm(states), bags
        heard = functional.embedding_bag(
            senders, own.flatten(0, 1), starts, mode="sum", per_sample_weights=weights
        )
        hidden = self.of_edges(heard.view(*own.shape[:2], -1)) + self.of_node(own)
        hidden = hidden + self.of_op(own.mean(dim=1, keepdim=True))
        hidden = hidden + self.of_device(mean_by(own, graph_of, graphs)).index_select(0, graph_of)
        updated: Tensor = states + self.out(hidden.relu())
        return updated


class Encoder(nn.Module):
    """It reads what no step of an episode changes, so once an episode is enough."""

    def __init__(self, width: int, rounds: int, hints: int = 0) -> None:
        super().__init__()
        too_wide = whole_number("width", width) > _MAX_WIDTH
        if whole_number("rounds", rounds, minimum=0) > _MAX_ROUNDS or too_wide:
            raise InputError(f"width may be up to {_MAX_WIDTH}, and rounds up to {_MAX_ROUNDS}")
        self.first = nn.Sequential(
            nn.Linear(INPUTS + hints, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.rounds = nn.ModuleList(_Round(width) for _ in range(rounds))
        self.norm = nn.LayerNorm(width)

    def forward(self, seen: Seen, *hints: Tensor) -> Encoded:
        """`hints` are more inputs, [row, device, input]."""
        packed = pack(seen)
        inputs, graph_of, *bags = on_device_of(self, *packed[:2], *packed[3:])
        states = self.first(torch.cat((inputs, *hints), dim=2))
        for each in self.rounds:
            states = each(states, bags, graph_of, len(packed.rows))
        return Encoded(self.norm(states), graph_of, packed.rows)
