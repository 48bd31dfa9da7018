"""The folder format of a trained policy: JSON metadata and safetensors weights, with no code."""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from regal_env._exceptions import InputError
from regal_env._io.documents import read_json
from regal_env._io.files import PathLike, check_size, user_path, write_atomic

FORMAT = "regal-env-policy"
VERSION = 3
"""The latest version, which is written only if a value of `spaces` is a boolean."""
METADATA_FILE = "policy.json"
"""The name of the metadata file in a policy's folder."""
WEIGHTS_FILE = "weights.safetensors"
"""The name of the weights file in a policy's folder."""


@dataclass(frozen=True)
class PolicyMetadata:
    """The metadata of a saved policy, including its network's sizes and how it was trained.

    Attributes:
        agent: The registered name of the agent that runs the policy.
        env: The id of the environment that the policy was trained on.
        spaces: The environment's arguments that determine its observation and action spaces.
        training: A record of the training run, such as its settings.
        weights_sha256: The SHA-256 digest of the weights file, which `save_policy` fills in.
        network: The network's architecture and sizes, in a form that the agent defines. It is empty
            in version 1 of the format.
    """

    agent: str
    env: str
    spaces: dict[str, bool | int | str]
    training: dict[str, Any]
    weights_sha256: str = ""
    network: dict[str, Any] = field(default_factory=dict)


def save_policy(folder: PathLike, metadata: PolicyMetadata, weights: bytes) -> None:
    """Write a policy to a folder. If writing fails, an existing policy there stays usable.

    Args:
        folder: The policy's folder, which is created if necessary.
        metadata: The policy's metadata.
        weights: The network's weights, serialized in the safetensors format.
    """
    hashed = replace(metadata, weights_sha256=hashlib.sha256(weights).hexdigest())
    has_flag = any(isinstance(value, bool) for value in metadata.spaces.values())
    record = {"format": FORMAT, "version": VERSION if has_flag else 2, **asdict(hashed)}
    text = f"{json.dumps(record, indent=2)}\n"
    _write_together(user_path(folder), {WEIGHTS_FILE: weights, METADATA_FILE: text.encode()})


def _write_together(folder: Path, contents: dict[str, bytes]) -> None:
    """Write several files, and replace the old ones only after every write has succeeded."""
    temporaries = {name: folder / f".{secrets.token_hex(8)}.tmp" for name in contents}
    try:
        for name, content in contents.items():
            try:
                write_atomic(temporaries[name], content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(folder / name)) from None
        for name, temporary in temporaries.items():
            temporary.replace(folder / name)
    finally:
        for temporary in filter(Path.exists, temporaries.values()):
            temporary.unlink()


def read_metadata(path: PathLike) -> PolicyMetadata:
    """Read a policy's metadata without loading its weights.

    Args:
        path: The policy's folder, or one of the two files in it.

    Returns:
        The metadata.

    Raises:
        InputError: There is no policy at this path, or its metadata is invalid.
    """
    file = policy_folder(path) / METADATA_FILE
    if not file.is_file():
        raise InputError(f"{path}: not a folder with a {METADATA_FILE}, as `train` writes")
    metadata = read_json(file, PolicyMetadata, format_name=FORMAT, version=VERSION)
    if ":" in metadata.agent:
        raise InputError(f"{file}: a policy names an installed agent, not code to import")
    return metadata


def load_policy(path: PathLike, agent: str | None = None) -> tuple[PolicyMetadata, bytes]:
    """Read a policy's metadata and weights, and verify the weights' checksum.

    Args:
        path: The policy's folder, or one of the two files in it.
        agent: The agent that the policy must be for, or None for any.

    Returns:
        The metadata, and the weights in the safetensors format.

    Raises:
        InputError: The metadata is missing, invalid or for another agent, or the weights don't
            match the checksum.
    """
    metadata, file = read_metadata(path), policy_folder(path) / WEIGHTS_FILE
    if agent not in (None, metadata.agent):
        raise InputError(f"{path}: this policy is for the agent {metadata.agent}, not {agent}")
    check_size(file, file.stat().st_size)
    weights = file.read_bytes()
    if hashlib.sha256(weights).hexdigest() != metadata.weights_sha256:
        raise InputError(f"{file}: damaged, or not the weights that {METADATA_FILE} describes")
    return metadata, weights


def policy_folder(path: PathLike) -> Path:
    """Return the folder of a policy.

    Args:
        path: The policy's folder, or one of the two files in it.

    Returns:
        The folder, with a leading `~` expanded.
    """
    given = user_path(path)
    return given.parent if given.name in (METADATA_FILE, WEIGHTS_FILE) else given
