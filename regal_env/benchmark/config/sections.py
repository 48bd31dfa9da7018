"""Checking one section of a case against its model."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from regal_env._io.files import user_path
from regal_env.benchmark.config.study_file import Mistake
from regal_env.core.errors import unknown_name

M = TypeVar("M", bound=BaseModel)
Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Positive = Annotated[int, Field(ge=1)]


def parse_section(model: type[M], value: object) -> M:
    if not isinstance(value, dict):
        raise Mistake(f"this should be a table, not {value!r:.80}")
    if model.model_config.get("extra") != "allow":
        for key in value:
            if key not in model.model_fields:
                raise Mistake(unknown_name("key", key, model.model_fields), key)
    try:
        return model.model_validate(value, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] != "missing":
            cause = f"{cause}, not {first['input']!r:.80}"
        raise Mistake(cause, *first["loc"][:1]) from None


def canonical(values: dict[str, Any]) -> str:
    """The same text for the same values, in whatever order they were written."""
    for key, value in values.items():
        try:
            json.dumps(value)
        except TypeError as error:
            raise Mistake(f"a store keeps only what JSON can hold. {error}", key) from None
    return json.dumps(values, sort_keys=True, ensure_ascii=False)


def expand_home(value: Any) -> Any:
    """A name or a path, or a list of them, with a leading `~` expanded.

    A store keeps the value as it was written, so a study is the same one for every user.
    """
    if isinstance(value, list):
        return [expand_home(each) for each in value]
    return str(user_path(value)) if isinstance(value, str) and value.startswith("~") else value


def with_settings(name: str, settings: dict[str, Any]) -> str:
    """A default label: `optuna (sampler=nsga2)`."""
    listed = ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in sorted(settings.items())
    )
    return f"{name} ({listed})" if listed else name
