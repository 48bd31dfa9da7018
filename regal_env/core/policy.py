"""A trained policy on disk: a folder with JSON and safetensors, neither of which can run code."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from regal_env.core.documents import read_json
from regal_env.core.errors import InputError
from regal_env.core.files import PathLike, check_size, write_whole

FORMAT = "regal-env-policy"
VERSION = 2
DESCRIPTION_FILE, WEIGHTS_FILE = "policy.json", "weights.safetensors"


@dataclass(frozen=True)
class Description:
    """What is needed to build a policy's network again, and to say how it was trained."""

    agent: str
    env: str
    spaces: dict[str, int | str]
    """The environment's arguments that shape its spaces."""
    training: dict[str, Any]
    weights_sha256: str = ""
    network: dict[str, Any] = field(default_factory=dict)
    """Its kind and sizes, in the agent's own terms. Version 1 has none."""


def save_policy(folder: PathLike, description: Description, weights: bytes) -> None:
    sealed = replace(description, weights_sha256=hashlib.sha256(weights).hexdigest())
    record = {"format": FORMAT, "version": VERSION, **asdict(sealed)}
    write_whole(Path(folder, WEIGHTS_FILE), weights)
    write_whole(Path(folder, DESCRIPTION_FILE), f"{json.dumps(record, indent=2)}\n".encode())


def read_description(path: PathLike) -> Description:
    """Read the description of the policy in a folder, or of the one that a file is part of."""
    file = _folder_of(path) / DESCRIPTION_FILE
    if not file.is_file():
        raise InputError(f"{path}: not a folder with a {DESCRIPTION_FILE}, as `train` writes")
    description = read_json(file, Description, format_name=FORMAT, version=VERSION)
    if ":" in description.agent:
        raise InputError(f"{file}: a policy names an installed agent, not code to import")
    return description


def load_policy(path: PathLike) -> tuple[Description, bytes]:
    """A policy's description, and its weights in the safetensors format."""
    description, file = read_description(path), _folder_of(path) / WEIGHTS_FILE
    check_size(file, file.stat().st_size)
    weights = file.read_bytes()
    if hashlib.sha256(weights).hexdigest() != description.weights_sha256:
        raise InputError(f"{file}: damaged, or not the weights that {DESCRIPTION_FILE} describes")
    return description, weights


def _folder_of(path: PathLike) -> Path:
    return Path(path).parent if Path(path).name in (DESCRIPTION_FILE, WEIGHTS_FILE) else Path(path)
