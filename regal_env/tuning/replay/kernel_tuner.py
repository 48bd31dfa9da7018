"""Kernel Tuner's cache files. Their times are in milliseconds."""

from collections.abc import Iterator, Mapping
from typing import Any, NotRequired

from pydantic_core import from_json
from typing_extensions import TypedDict

from regal_env.core.documents import validate
from regal_env.core.errors import InputError
from regal_env.tuning.measurement import Status
from regal_env.tuning.replay.json_rows import parameter_value, timed_row
from regal_env.tuning.replay.recording import Recording, Row, from_rows
from regal_env.tuning.replay.spellings import failure_named


class _Cache(TypedDict):
    tune_params_keys: list[str]
    tune_params: dict[str, list[Any]]
    cache: dict[str, dict[str, Any]]
    device_name: NotRequired[Any]
    kernel_name: NotRequired[Any]
    problem_size: NotRequired[Any]


def parse_interrupted(text: str) -> dict[str, Any] | None:
    """The whole entries of a cache that ends too soon, or None if the text is no such thing."""
    try:
        from_json(text)
    except ValueError as error:
        # Partial parsing would also stop quietly at damage in the middle.
        if str(error).startswith("EOF"):
            document = from_json(text, allow_partial=True)
            if isinstance(document, dict) and isinstance(document.get("cache"), dict):
                if document["cache"] and text.rfind("{") > text.rfind("}"):
                    document["cache"].popitem()  # It was still open, and may have lost digits.
                return document
    return None


def read_cache(name: str, document: Any) -> Recording:
    cache = validate(name, document, _Cache)
    declared = {
        key: list(map(parameter_value, cache["tune_params"].get(key, ())))
        for key in cache["tune_params_keys"]
    }
    size = cache.get("problem_size")
    about = {
        "kernel": cache.get("kernel_name"),
        "size": "x".join(map(str, size)) if isinstance(size, list) else size,
        "device": cache.get("device_name"),
    }
    stated = {key: str(value) for key, value in about.items() if value}
    return from_rows(name, _rows(name, cache["cache"], list(declared)), declared, about=stated)


def _rows(name: str, entries: Mapping[str, Mapping[str, Any]], names: list[str]) -> Iterator[Row]:
    for key, entry in entries.items():
        where = f"{name}: entry {key!r}"
        for missing in (parameter for parameter in names if parameter not in entry):
            raise InputError(f"{where} has no value for {missing}")
        config = {parameter: parameter_value(entry[parameter]) for parameter in names}
        if error := entry.get("__error__"):
            yield Row(config, failure_named(str(error)) or Status.FAILED)
        else:
            yield timed_row(where, config, entry.get("time"), entry.get("times", []))
