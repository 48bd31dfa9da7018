"""Training checkpoints: one safetensors file, which is replaced atomically and can't run code.

The network's tensors are named `network/NAME`, and the optimizer's `0/PARAMETER/NAME`. The metadata
entry `standing` holds the `TrainState` as JSON.
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from regal_agents.training.learner import Learner
from regal_agents.training.policies import Weights, load_weights, weights_of
from regal_agents.training.recipe import Recipe, check_same_recipe
from regal_env import InputError
from regal_env.toolkit.files import read_document, write_atomic

FORMAT = "regal-env-checkpoint"
VERSION = 1
FILE = "checkpoint.safetensors"


@dataclass
class TrainState:
    """The progress of a training run, and its best validation result so far."""

    recipe: Recipe
    steps: int = 0
    seconds: float = 0.0
    best_return: float | None = None
    best_steps: int = 0


def save_checkpoint(folder: Path, learner: Learner, state: TrainState) -> None:
    """Write the network's weights, the optimizer's state and the run's progress to a folder."""
    tensors = {f"network/{name}": tensor for name, tensor in weights_of(learner.network).items()}
    for parameter, moments in learner.optimizer.state_dict()["state"].items():
        tensors |= {f"0/{parameter}/{name}": tensor for name, tensor in moments.items()}
    record = json.dumps({"format": FORMAT, "version": VERSION, **asdict(state)})
    write_atomic(folder / FILE, safetensors.torch.save(tensors, {"standing": record}))


def is_checkpoint(path: Path) -> bool:
    """Return whether the file's header shows that `save_checkpoint` wrote it."""
    if not path.is_file():
        return False
    try:
        with safe_open(path, "pt") as file:
            return FORMAT in (file.metadata() or {}).get("standing", "")
    except SafetensorError:
        return False


def restore_checkpoint(folder: Path, learner: Learner, recipe: Recipe) -> TrainState:
    """Load a folder's checkpoint into the learner, and return the run's progress.

    Raises:
        InputError: The checkpoint is damaged, or its run had other options than `recipe`.
    """
    path = folder / FILE
    try:
        with safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {}).get("standing", "null"))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: this checkpoint is damaged: {error}") from None
    state = read_document(path, record, TrainState, format_name=FORMAT, version=VERSION)
    check_same_recipe(path, state.recipe, recipe, learner)
    groups = _group_by_prefix(tensors)
    load_weights(learner.network, groups["network"], path)
    moments = {int(parameter): each for parameter, each in _group_by_prefix(groups["0"]).items()}
    learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": moments})
    return state


def _group_by_prefix(tensors: Weights) -> dict[str, dict[str, torch.Tensor]]:
    """Turn tensors named `PREFIX/REST` into a nested dict. A missing prefix gives an empty dict."""
    groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        prefix, _, rest = name.partition("/")
        groups[prefix][rest] = tensor
    return groups
