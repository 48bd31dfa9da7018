"""A trained policy on disk: a folder with JSON and safetensors, neither of which can run code."""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from regal_env._exceptions import InputError
from regal_env._io.documents import read_json
from regal_env._io.files import PathLike, check_size, user_path, write_whole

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
    text = f"{json.dumps(record, indent=2)}\n"
    _write_together(user_path(folder), {WEIGHTS_FILE: weights, DESCRIPTION_FILE: text.encode()})


def _write_together(folder: Path, contents: dict[str, bytes]) -> None:
    """Replace no file until all are written, so that a full disk leaves the old policy usable."""
    drafts = {name: folder / f".{secrets.token_hex(8)}.tmp" for name in contents}
    try:
        for name, content in contents.items():
            try:
                write_whole(drafts[name], content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(folder / name)) from None
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()


def read_description(path: PathLike) -> Description:
    """Read the description of the policy in a folder, or of the one that a file is part of."""
    file = policy_folder(path) / DESCRIPTION_FILE
    if not file.is_file():
        raise InputError(f"{path}: not a folder with a {DESCRIPTION_FILE}, as `train` writes")
    description = read_json(file, Description, format_name=FORMAT, version=VERSION)
    if ":" in description.agent:
        raise InputError(f"{file}: a policy names an installed agent, not code to import")
    return description


def load_policy(path: PathLike) -> tuple[Description, bytes]:
    """A policy's description, and its weights in the safetensors format."""
    description, file = read_description(path), policy_folder(path) / WEIGHTS_FILE
    check_size(file, file.stat().st_size)
    weights = file.read_bytes()
    if hashlib.sha256(weights).hexdigest() != description.weights_sha256:
        raise InputError(f"{file}: damaged, or not the weights that {DESCRIPTION_FILE} describes")
    return description, weights


def policy_folder(path: PathLike) -> Path:
    """The folder of a policy that is named by its folder or by one of its two files."""
    given = user_path(path)
    return given.parent if given.name in (DESCRIPTION_FILE, WEIGHTS_FILE) else given
