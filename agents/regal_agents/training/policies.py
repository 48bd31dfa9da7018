"""Between policies on disk and networks in torch."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import safetensors.torch
import torch

from regal_env import InputError
from regal_env.toolkit import check_options
from regal_env.toolkit.files import Description, PathLike, load_policy

Weights = Mapping[str, torch.Tensor]
N = TypeVar("N", bound=torch.nn.Module)


def weights_of(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Copies, since safetensors refuses tensors that share memory."""
    return {name: own.cpu().contiguous().clone() for name, own in network.state_dict().items()}


def read_policy(path: PathLike, agent: str) -> tuple[Description, Weights]:
    description, content = load_policy(path)
    if description.agent != agent:
        raise InputError(f"{path}: this policy is for the agent {description.agent}, not {agent}")
    try:
        return description, safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: the weights aren't in the safetensors format: {error}") from None


def load_weights(network: torch.nn.Module, weights: Weights, path: PathLike) -> None:
    wanted = {name: own.shape for name, own in network.state_dict().items()}
    if wanted != {name: own.shape for name, own in weights.items()}:
        raise InputError(f"{path}: these weights are of another network")
    if not all(own.isfinite().all() for own in weights.values()):
        raise InputError(f"{path}: these weights hold NaN or infinity")
    network.load_state_dict(weights)


def open_network(path: PathLike, agent: str, build: Callable[..., N]) -> tuple[Description, N]:
    """A policy's network, which `build` makes from the keywords in its description."""
    description, weights = read_policy(path, agent)
    check_options(f"{path}: the network", build, description.network)
    with torch.random.fork_rng([]):
        network = build(**description.network)
    load_weights(network, weights, path)
    return description, network


def training_note(description: Description) -> dict[str, object]:
    """What a result states under `trained_beforehand`."""
    return {"env": description.env, **description.training}
