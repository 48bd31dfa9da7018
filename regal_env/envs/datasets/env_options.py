"""An environment's arguments in the form in which a data set stores them, which is JSON."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from regal_env._io.files import user_path
from regal_env.core.errors import InputError
from regal_env.graph.hardware import Hardware, merge_hardware
from regal_env.graph.suites import SUITES, Suite
from regal_env.graph.tasks import load_task
from regal_env.tuning.replay.sources import RECORDINGS


def storable_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert an environment's arguments to JSON values that work from any current folder.

    Raises:
        InputError: An argument is an object, such as a `Graph` or a sampler, that has no such form.
    """
    stored = {}
    for name, value in options.items():
        if name == "task" and value is not None:
            value = load_task(value).name
        elif name == "hardware" and isinstance(value, str | os.PathLike):
            value = merge_hardware(value, {})
        elif name in ("graphs", "recordings", "kernel", "store"):
            value = _with_absolute_paths(name, value)
        try:
            stored[name] = json.loads(json.dumps(value, default=_as_json))
        except TypeError:
            advice = " Save the graphs with save_graph, and pass their folder." * (name == "graphs")
            raise InputError(
                f"a data set stores its environment's arguments as JSON, so {name} can't be "
                f"{value!r:.80}.{advice}"
            ) from None
    return stored


def _with_absolute_paths(argument: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_absolute_paths(argument, each) for each in value]
    is_path = isinstance(value, os.PathLike) or (
        isinstance(value, str) and _is_path(argument, value)
    )
    return str(user_path(value).absolute()) if is_path else value


def _is_path(argument: str, text: str) -> bool:
    """Tell a path from the name of something that is installed, as the environments do."""
    path = user_path(text)
    match argument:
        case "graphs":
            is_named = text in SUITES or (text.split("/")[0] in SUITES and not path.is_file())
            return path.exists() and not is_named
        case "recordings":
            return path.exists() and text not in RECORDINGS.names()
        case "kernel":
            return text.endswith(".py") or ".py:" in text
    return True


def _as_json(value: Any) -> Any:
    if isinstance(value, Hardware):
        return merge_hardware(value, {})
    if isinstance(value, Suite) and type(value) in SUITES.values():
        return value.name
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return os.fspath(value)  # This raises the `TypeError` for any other object.
