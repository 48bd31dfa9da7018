"""A training as it stands: one safetensors file, which is replaced whole and can't run code."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from regal_agents.training.learner import Learner
from regal_agents.training.policies import load_weights, weights_of
from regal_agents.training.recipe import Recipe, check_same
from regal_env import InputError
from regal_env.toolkit.files import parse_json, read_document, write_whole

FORMAT = "regal-env-checkpoint"
VERSION = 1
FILE = "checkpoint.safetensors"


@dataclass
class Standing:
    """How far a training has come."""

    recipe: Recipe
    steps: int = 0
    seconds: float = 0.0
    best_return: float | None = None
    best_steps: int = 0


def save_checkpoint(folder: Path, learner: Learner, standing: Standing) -> None:
    tensors = {f"network/{name}": own for name, own in weights_of(learner.network).items()}
    for number, optimizer in enumerate(learner.optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{parameter}/{name}": own for name, own in state.items()}
    record = json.dumps({"format": FORMAT, "version": VERSION, **asdict(standing)})
    write_whole(folder / FILE, safetensors.torch.save(tensors, {"standing": record}))


def is_checkpoint(path: Path) -> bool:
    """Whether `save_checkpoint` wrote the file, judging by its header."""
    if not path.is_file():
        return False
    try:
        with safe_open(path, "pt") as file:
            return FORMAT in (file.metadata() or {}).get("standing", "")
    except SafetensorError:
        return False


def restore_checkpoint(folder: Path, learner: Learner, recipe: Recipe) -> Standing:
    path = folder / FILE
    try:
        with safe_open(path, "pt") as file:
            record = parse_json(path, (file.metadata() or {}).get("standing", "null"))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path}: this checkpoint is damaged: {error}") from None
    standing = read_document(path, record, Standing, format_name=FORMAT, version=VERSION)
    check_same(path, standing.recipe, recipe, learner)
    parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        owner, _, rest = name.partition("/")
        parts[owner][rest] = tensor
    load_weights(learner.network, parts["network"], path)
    for number, optimizer in enumerate(learner.optimizers):
        states: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, tensor in parts[str(number)].items():
            parameter, _, rest = name.partition("/")
            states[int(parameter)][rest] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return standing
