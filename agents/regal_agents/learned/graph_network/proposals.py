"""The network for GraphProposal, which chooses a beta distribution for each op's random keys."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from regal_agents.learned.graph_network.encoder import GraphEncoder, mlp, segment_mean, to_tensors
from regal_agents.learned.graph_network.packing import ObservationBatch
from regal_agents.learned.graph_network.priors import NUM_PRIORS, SIDES, placement_priors
from regal_env import InputError
from regal_env.toolkit import Ints

_INITIAL_STD = 0.1
_INITIAL_PRIOR_WEIGHT = 0.5


class ProposalOutput(NamedTuple):
    """The output of the proposal network. A row is one op of the batch."""

    centres: Tensor  # [row, key, 2] the most likely mean and variance levels, before rounding
    stds: Tensor  # [key, 2] the standard deviation with which a level is sampled
    values: Tensor  # [graph] the value estimates


class ProposalNetwork(nn.Module):
    """A GNN that predicts the quantised mean and variance of every key's beta distribution.

    Before training, it proposes nearly uniform priorities, and device preferences that weakly
    follow any heuristic placement priors.

    Args:
        levels: The number of quantisation levels of a mean or a variance.
        width: The size of a node's embedding.
        rounds: The number of message-passing layers.
        priors: Whether the network reads the placement priors, which a fixed rule computes.
    """

    def __init__(self, levels: int, width: int = 32, rounds: int = 3, priors: bool = True) -> None:
        super().__init__()
        self.levels, self._has_priors = levels, priors
        self.encoder = GraphEncoder(width, rounds, NUM_PRIORS if priors else 0)
        self.of_devices = mlp(width, 2 * width, 2 + SIDES if priors else 2)
        self.of_priorities = mlp(width, 2 * width, 4)
        self.of_value = mlp(width, 2 * width, 1)
        self.log_spreads = nn.Parameter(torch.full((3, 2), math.log(_INITIAL_STD)))
        with torch.no_grad():
            for head in (self.of_devices, self.of_priorities):
                for weights in head[-1].parameters():
                    weights.mul_(0.1)

    def forward(self, obs: ObservationBatch) -> ProposalOutput:
        priors = to_tensors(self, placement_priors(obs)) if self._has_priors else []
        states, graph_index, rows = self.encoder(obs, *priors)
        by_op, by_device = states.mean(dim=1), self.of_devices(states)
        if priors:
            mean, variance, prior_weight = by_device.split([1, 1, SIDES], dim=2)
            shifts = (_INITIAL_PRIOR_WEIGHT + prior_weight) * priors[0][..., :SIDES]
            by_device = torch.cat((mean + shifts.sum(2, keepdim=True), variance), dim=2)
        raw = torch.cat((by_device, self.of_priorities(by_op).view(-1, 2, 2)), dim=1)
        centres = (raw + raw.new_tensor([0, -math.log(2)])).sigmoid() * (self.levels - 1)
        stds = self.log_spreads[[0] * states.shape[1] + [1, 2]].exp() * (self.levels - 1)
        values = self.of_value(segment_mean(by_op, graph_index, len(rows)))[:, 0] - 1
        return ProposalOutput(centres, stds, values)

    @torch.no_grad()
    def greedy_action(self, observation: ObservationBatch) -> Ints:
        """Return the most likely GraphProposal action for a single, unbatched observation."""
        centres = self({name: array[None] for name, array in observation.items()}).centres
        if not centres.isfinite().all():
            raise InputError("the policy's proposal isn't finite: its weights are far too large")
        return self.action_of(observation, centres)

    def action_of(self, observation: ObservationBatch, levels: Tensor) -> Ints:
        """Round `[op, key, 2]` levels to the nearest action, for an unbatched observation."""
        action = np.zeros((len(observation["op_features"]), *levels.shape[1:]), dtype=np.int64)
        nearest = levels.round().clamp(0, self.levels - 1)
        action[observation["op_features"][:, 0] > 0] = nearest.cpu().numpy()
        return action.ravel()
