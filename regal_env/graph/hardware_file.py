"""Reading of hardware files, which hold the keywords of `Hardware` in TOML or JSON."""

import tomllib
from typing import Any

from regal_env._io.documents import check_version, parse_json
from regal_env._io.files import PathLike, decode, read_file, user_path
from regal_env.core.errors import InputError

FORMAT = "regal-env-hardware"
VERSION = 1


def read_hardware_file(path: PathLike) -> dict[str, Any]:
    """Return the keywords that a hardware file sets, without checking their names or values."""
    suffix = user_path(path).suffix.lower()
    if suffix not in (".toml", ".json"):
        raise InputError(
            f"hardware is a Hardware, a mapping of its keywords, or a .toml or .json file, not "
            f"{str(path)!r}"
        )
    text = decode(path, read_file(path))
    try:
        table = (
            tomllib.loads(text) if suffix == ".toml" else parse_json(path, text, unique_keys=True)
        )
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not TOML: {error}") from None
    if not isinstance(table, dict):
        raise InputError(f"{path}: a hardware file holds one object, whose keys are the settings")
    if (stated := table.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"{path}: this is a {stated!r} file, not a hardware file")
    check_version("hardware files", table.pop("version", VERSION), VERSION, path)
    if not table:
        raise InputError(f"{path}: the hardware file sets nothing")
    return table
