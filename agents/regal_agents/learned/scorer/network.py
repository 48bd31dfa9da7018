"""The candidate scorer as a torch module, for training."""

import numpy as np
import torch
from torch import Tensor, nn

from regal_agents.learned.scorer.weights import (
    TRAINABLE,
    ScorerWeights,
    as_scorer_weights,
    scorer_shapes,
)
from regal_env.toolkit.jit import Floats32

_INITIAL_OUTPUT_STD, _MIN_STD = 0.05, 0.25


class ScorerNetwork(nn.Module):
    """The function of `ScorerWeights`, whose fields are the names in its state dict.

    Args:
        features: The number of features of a candidate, which is a multiple of 8.
        context_features: The number of features that a decision's candidates share.
        width: The size of the hidden layers, which is a multiple of 32. With 0 it is linear.
    """

    linear: Tensor
    first: Tensor
    context: Tensor
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor
    output: Tensor

    def __init__(self, features: int, context_features: int, width: int) -> None:
        super().__init__()
        stds = dict.fromkeys(("first", "context"), (features + context_features) ** -0.5)
        stds |= {"second": (2 / max(width, 1)) ** 0.5, "output": _INITIAL_OUTPUT_STD}
        for name, shape in scorer_shapes(features, context_features, width).items():
            if name in TRAINABLE:
                self.register_parameter(name, nn.Parameter(stds.get(name, 0) * torch.randn(shape)))
            else:
                self.register_buffer(name, torch.full(shape, float(name.endswith("scale"))))

    def forward(self, rows: Tensor, context: Tensor, decisions: Tensor) -> Tensor:
        """Score standardised rows, where `decisions` gives each one's row of `context`."""
        bias = torch.addmm(self.first_bias, context, self.context).index_select(0, decisions)
        hidden = bias.addmm_(rows, self.first).relu_()
        hidden = torch.addmm(self.second_bias, hidden, self.second).relu_()
        return rows @ self.linear + hidden @ self.output

    def to_weights(self) -> ScorerWeights:
        """Return a copy of the weights for compiled code."""
        return as_scorer_weights({k: v.cpu().numpy() for k, v in self.state_dict().items()})

    def fit_standardization(self, rows: Floats32, context: Floats32) -> None:
        """Set the shifts and the scales from a sample of features that weren't standardised."""
        for prefix, sample in (("", rows), ("context_", context)):
            mean, std = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)
            self.get_buffer(f"{prefix}shift").copy_(torch.from_numpy(mean))
            self.get_buffer(f"{prefix}scale").copy_(torch.from_numpy(1 / std.clip(min=_MIN_STD)))

    def loss_with_gradient(self, gradient: Floats32) -> Tensor:
        """Return a loss whose gradient is a vector in the order of `weights.flatten`."""
        flat = torch.cat([self.get_parameter(name).flatten() for name in TRAINABLE])
        return flat @ flat.new_tensor(gradient)
