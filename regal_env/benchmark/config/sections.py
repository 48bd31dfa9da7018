"""Validating and serializing the sections of a study template, such as `agent` and `problem`."""

import json
import pickle
from typing import Annotated, Any, TypeVar

import cloudpickle
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from regal_env.benchmark.config.study_file import StudyValueError
from regal_env.core.errors import unknown_name

M = TypeVar("M", bound=BaseModel)
Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Positive = Annotated[int, Field(ge=1)]


def parse_section(model: type[M], value: object) -> M:
    """Validate a table against a pydantic model, and report the first error with its key."""
    if not isinstance(value, dict):
        raise StudyValueError(f"this should be a table, not {value!r:.80}")
    if model.model_config.get("extra") != "allow":
        for key in value:
            if key not in model.model_fields:
                raise StudyValueError(unknown_name("key", key, model.model_fields), key)
    try:
        return model.model_validate(value, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] != "missing":
            cause = f"{cause}, not {first['input']!r:.80}"
        raise StudyValueError(cause, *first["loc"][:1]) from None


def canonical(values: dict[str, Any]) -> str:
    """Serialize a table as JSON with sorted keys, so that equal tables give equal text.

    Paths stay as they were written, with any `~`, so that a study is the same for every user.
    """
    for key, value in values.items():
        try:
            json.dumps(value)
        except TypeError as error:
            raise StudyValueError(f"a store keeps only what JSON can hold. {error}", key) from None
    return json.dumps(values, sort_keys=True, ensure_ascii=False)


def pickle_for_workers(value: object, kind: str) -> bytes:
    """Pickle a callable or a class that worker processes may not be able to import."""
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise StudyValueError(f"this {kind} can't be sent to another process: {error}") from None


def with_settings(name: str, settings: dict[str, Any]) -> str:
    """Format a default label from a name and its settings, as in `optuna (sampler=nsga2)`."""
    listed = ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in sorted(settings.items())
    )
    return f"{name} ({listed})" if listed else name
