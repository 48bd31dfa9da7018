"""Reading text and JSON against a schema, and writing files whole."""

import gzip
import io
import json
import os
import secrets
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from regal_env.core.errors import InputError, check_version

PathLike = str | os.PathLike[str]
T = TypeVar("T")

MAX_BYTES = 2**31
"""Of a file that is read whole, and of what it unpacks to. It is protobuf's own limit."""
MAX_VALUES = 100_000_000
"""Of a JSON file or a table. Each takes far more memory than it does of the file."""
_CHUNK = 2**26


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


def write_packed(path: PathLike, content: bytes) -> None:
    """`write_whole`, gzipped if the name ends in `.gz`."""
    is_packed = Path(path).suffix.lower() == ".gz"
    write_whole(path, gzip.compress(content, mtime=0) if is_packed else content)


def check_json_name(path: PathLike) -> None:
    """So that arguments in the wrong order can't replace a store or a table."""
    if not Path(path).name.lower().endswith((".json", ".json.gz")):
        raise InputError(f"{path}: the name of the file to write ends in .json or .json.gz")


def check_size(name: PathLike, size: int, verb: str = "is") -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name}: this {verb} more than {MAX_BYTES:,} bytes, which is the limit")


def check_values(name: PathLike, count: int) -> None:
    if count > MAX_VALUES:
        raise InputError(f"{name}: this has more than {MAX_VALUES:,} values, which is the limit")


def read_whole(path: PathLike, name: PathLike | None = None) -> bytes:
    """A file's content, gunzipped if it is gzipped. Errors call it `name`, if that is given."""
    name = name or path
    check_size(name, Path(path).stat().st_size)
    content = Path(path).read_bytes()
    try:
        return _gunzip(name, content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the gzip data are damaged: {error}") from None


def _gunzip(name: PathLike, content: bytes) -> bytes:
    """What is large is measured first, since gzip's own record of the size can be wrong."""
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
        if len(first := stream.read(_CHUNK)) < _CHUNK:
            return first
        while stream.read(_CHUNK):
            check_size(name, stream.tell(), "unpacks to")
        size = stream.tell()
        stream.seek(0)
        return stream.read(size)  # Unsized, it would hold everything twice.


def decode(name: PathLike, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: byte {error.start} isn't UTF-8 text; save it as UTF-8") from None


def parse_json(name: PathLike, text: str, *, unique_keys: bool = False) -> Any:
    """`unique_keys` is for typed files, where a repeated key would silently drop a value."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(table := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{name}: the key {key!r} is there twice in one object")
        return table

    check_values(name, text.count(","))
    try:
        hook = unique if unique_keys else None
        return json.loads(text, parse_float=parse_number, object_pairs_hook=hook)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{name}: values are nested too deeply") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{name}: a number has thousands of digits") from None


def read_json(path: PathLike, schema: type[T], *, format_name: str, version: int) -> T:
    """Read a file of one of our JSON formats, up to `version`, into the type `schema`."""
    document = parse_json(path, decode(path, read_whole(path)))
    return read_document(path, document, schema, format_name=format_name, version=version)


def read_document(
    name: PathLike, document: Any, schema: type[T], *, format_name: str, version: int
) -> T:
    """`read_json`, for a file that is already parsed."""
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise InputError(f'{name}: expected a JSON object with "format": "{format_name}"')
    check_version(f"{format_name} files", document.get("version"), version, name)
    return validate(name, document, schema, strict=True)


def validate(name: PathLike, document: Any, schema: type[T], *, strict: bool = False) -> T:
    """Parsed JSON as the type `schema`, or an error that says where it isn't."""
    import pydantic

    adapter = pydantic.TypeAdapter(schema)
    try:
        if strict:  # Only from JSON text does strict validation make tuples and dataclasses.
            return adapter.validate_json(json.dumps(document), strict=True)
        return adapter.validate_python(document)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join(filter(None, (str(name), place.lstrip("."), cause)))) from None


def parse_number(text: str) -> float:
    """JSON has one kind of number, and tools that work in floats write the id 3 as 3.0."""
    value = float(text)
    return int(value) if value.is_integer() else value
