"""Conversion between saved policies and torch networks."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import safetensors.torch
import torch

from regal_env import InputError
from regal_env.toolkit import check_options
from regal_env.toolkit.files import PathLike, PolicyMetadata, load_policy

Weights = Mapping[str, torch.Tensor]
N = TypeVar("N", bound=torch.nn.Module)


def weights_of(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return a CPU copy of the state dict, since safetensors rejects tensors that share memory."""
    return {name: each.cpu().contiguous().clone() for name, each in network.state_dict().items()}


def read_policy(path: PathLike, agent: str) -> tuple[PolicyMetadata, Weights]:
    """Return a saved policy's description and weights, after checking that it is for `agent`."""
    metadata, content = load_policy(path, agent)
    try:
        return metadata, safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: the weights aren't in the safetensors format: {error}") from None


def load_weights(network: torch.nn.Module, weights: Weights, path: PathLike, why: str = "") -> None:
    """Load weights into a network, after checking that they are finite and have its shapes.

    Errors name the file `path`. If the shapes differ, `why` replaces the default explanation.
    """
    expected = {name: tensor.shape for name, tensor in network.state_dict().items()}
    if expected != {name: tensor.shape for name, tensor in weights.items()}:
        raise InputError(f"{path}: {why or 'these weights are for another network'}")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{path}: these weights contain NaN or infinity")
    network.load_state_dict(weights)


def load_network(path: PathLike, agent: str, build: Callable[..., N]) -> tuple[PolicyMetadata, N]:
    """Load a saved policy, and return its description and its network.

    The network is created by calling `build` with the arguments stored in the description.
    """
    metadata, weights = read_policy(path, agent)
    check_options(f"{path}: the network", build, metadata.network)
    with torch.random.fork_rng([]):
        network = build(**metadata.network)
    load_weights(network, weights, path)
    return metadata, network
