"""The network for GraphProposal: levels for each op's keys."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from regal_agents.learned.graph_network.encoder import Encoder, mean_by, on_device_of
from regal_agents.learned.graph_network.hints import HINTS, SIDES, hints
from regal_agents.learned.graph_network.packing import Seen
from regal_env import InputError
from regal_env.toolkit import Ints

_FIRST_SPREAD = 0.1
_FIRST_TRUST = 0.5


class Proposed(NamedTuple):
    centres: Tensor  # [row, key, 2] the likeliest levels, before rounding
    spreads: Tensor  # [key, 2] the deviation of a level that is sampled
    values: Tensor  # [graph]


class ProposalNetwork(nn.Module):
    """Untrained, it proposes about uniform priorities, and leans a little as the hints do."""

    def __init__(self, levels: int, width: int = 32, rounds: int = 3) -> None:
        super().__init__()
        self.levels = levels
        self.encoder = Encoder(width, rounds, HINTS)
        self.of_devices, self.of_priorities, self.of_value = (
            nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, outputs))
            for outputs in (2 + SIDES, 4, 1)
        )
        self.log_spreads = nn.Parameter(torch.full((3, 2), math.log(_FIRST_SPREAD)))
        with torch.no_grad():
            for head in (self.of_devices, self.of_priorities):
                for weights in head[-1].parameters():
                    weights.mul_(0.1)

    def forward(self, seen: Seen) -> Proposed:
        (hinted,) = on_device_of(self, hints(seen))
        encoded = self.encoder(seen, hinted)
        states, by_op = encoded.states, encoded.states.mean(dim=1)
        mean, variance, trust = self.of_devices(states).split([1, 1, SIDES], dim=2)
        mean = mean + ((_FIRST_TRUST + trust) * hinted[..., :SIDES]).sum(dim=2, keepdim=True)
        by_device = torch.cat((mean, variance), dim=2)
        raw = torch.cat((by_device, self.of_priorities(by_op).view(-1, 2, 2)), dim=1)
        centres = (raw + raw.new_tensor([0, -math.log(2)])).sigmoid() * (self.levels - 1)
        spreads = self.log_spreads[[0] * states.shape[1] + [1, 2]].exp() * (self.levels - 1)
        values = self.of_value(mean_by(by_op, encoded.graph_of, len(encoded.rows)))[:, 0] - 1
        return Proposed(centres, spreads, values)

    @torch.no_grad()
    def likeliest(self, observation: Seen) -> Ints:
        """The action for one observation, not a batch."""
        centres = self({name: array[None] for name, array in observation.items()}).centres
        if not centres.isfinite().all():
            raise InputError("the policy's proposal isn't finite: its weights are far too large")
        action = np.zeros((len(observation["op_features"]), *centres.shape[1:]), dtype=np.int64)
        action[observation["op_features"][:, 0] > 0] = centres.round().cpu().numpy()
        return action.ravel()
