"""A model to try plans on.

regal-env measure examples.torch_models:encoder --backward --memory-limit 50%
"""

import torch


def encoder() -> tuple[torch.nn.Module, torch.Tensor]:
    """Return a six-layer Transformer encoder, and a batch of eight sequences of 128 vectors."""
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, activation="gelu", batch_first=True)
    return torch.nn.TransformerEncoder(layer, 6), torch.randn(8, 128, 128)
