"""Reading JSON files against a schema, and writing files whole."""

import json
import os
import secrets
from pathlib import Path
from typing import TypeVar

from regal_env.core.errors import InputError

PathLike = str | os.PathLike[str]
T = TypeVar("T")


def write_whole(path: PathLike, content: bytes) -> None:
    """Write a file completely or not at all, making its folder if need be."""
    if Path(path).exists() and not Path(path).is_file():
        Path(path).write_bytes(content)  # A pipe or a device, which renaming would destroy.
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_json(path: PathLike, schema: type[T], *, format_name: str, version: int) -> T:
    """Read a file of one of our JSON formats, up to `version`, into the type `schema`."""
    import pydantic

    try:
        document = json.loads(Path(path).read_text(encoding="utf-8-sig"), parse_float=_number)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} isn't UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise InputError(f'{path}: expected a JSON object with "format": "{format_name}"')
    if document.get("version") not in range(1, version + 1):
        raise InputError(
            f'{path}: "version" is {json.dumps(document.get("version"))}, and this release '
            f"reads {format_name} files up to version {version}"
        )
    try:
        return pydantic.TypeAdapter(schema).validate_json(json.dumps(document), strict=True)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join(filter(None, (str(path), place.lstrip("."), cause)))) from None


def _number(text: str) -> float:
    """JSON has one kind of number, and tools that work in floats write the id 3 as 3.0."""
    value = float(text)
    return int(value) if value.is_integer() else value
