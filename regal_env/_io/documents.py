"""The parsing and validation of JSON documents, with errors that locate the problem."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from regal_env._exceptions import InputError
from regal_env._io.files import PathLike, check_values, decode, read_file

T = TypeVar("T")


def parse_json(
    name: PathLike,
    text: str,
    *,
    unique_keys: bool = False,
    salvage: Callable[[str], Any] | None = None,
) -> Any:
    """Parse JSON text. A number with no fractional part, such as `3.0`, becomes an int.

    Args:
        name: The name of the file, with which error messages start.
        text: The JSON text.
        unique_keys: Whether to reject a key that occurs twice in one object. Use this for files
            that people edit, where the duplicate would silently discard a value.
        salvage: A function that is called with the text if it isn't valid JSON. It returns the part
            of the document that can be recovered, or None.

    Returns:
        The parsed value.

    Raises:
        InputError: The text isn't valid JSON, or is too large or too deeply nested.
    """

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
        if salvage and (document := salvage(text)):
            return document
        raise InputError(f"{name}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{name}: values are nested too deeply") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{name}: a number has thousands of digits") from None


def check_version(kind: str, version: object, latest: int, name: object = "") -> None:
    """Raise an `InputError` unless a file's format version is an integer from 1 to `latest`."""
    if version not in range(1, latest + 1):
        stated = "no version" if version is None else f"version {version!r}"
        if isinstance(version, str):
            stated += ", as text where a number belongs"
        cause = f"this has {stated}, and this release reads {kind} up to version {latest}"
        raise InputError(f"{name}: {cause}" if name else cause)


def read_json(path: PathLike, schema: type[T], *, format_name: str, version: int) -> T:
    """Read a JSON file, and validate it as `read_document` does."""
    document = parse_json(path, decode(path, read_file(path)))
    return read_document(path, document, schema, format_name=format_name, version=version)


def read_document(
    name: PathLike, document: Any, schema: type[T], *, format_name: str, version: int
) -> T:
    """Check the format and version of a parsed JSON document, and convert it to a Python type.

    Args:
        name: The name of the file, with which error messages start.
        document: The parsed JSON.
        schema: The type to convert to, such as a dataclass. pydantic validates it strictly.
        format_name: The required value of the document's `format` key.
        version: The highest supported value of its `version` key.

    Returns:
        An instance of `schema`.

    Raises:
        InputError: The document has another format or version, or doesn't match the schema.
    """
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise InputError(f'{name}: expected a JSON object with "format": "{format_name}"')
    check_version(f"{format_name} files", document.get("version"), version, name)
    return validate(name, document, schema, strict=True)


def validate(name: PathLike, document: Any, schema: type[T], *, strict: bool = False) -> T:
    """Convert parsed JSON to the type `schema`, or raise an error that names the invalid field."""
    import pydantic

    adapter = pydantic.TypeAdapter(schema)
    try:
        # Strict validation creates tuples and dataclasses only when its input is JSON text.
        if strict:
            return adapter.validate_json(json.dumps(document), strict=True)
        return adapter.validate_python(document)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join(filter(None, (str(name), place.lstrip("."), cause)))) from None


def parse_number(text: str) -> float:
    """Parse a JSON float, returning an int if it is one, since some tools write the id 3 as 3.0."""
    value = float(text)
    return int(value) if value.is_integer() else value
