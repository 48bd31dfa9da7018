"""Detecting that an agent's code or model has changed since its stored runs were made."""

import hashlib
import inspect
import sys
from functools import partial
from pathlib import Path
from typing import Any

from regal_env._io.policy import METADATA_FILE
from regal_env.core.agent import Agent


def agent_source(agent: Agent, *, is_pickled: bool) -> bytes:
    """Return the source code that identifies an agent, or nothing if it is unavailable.

    For an importable agent this is its whole module. A pickled agent comes from a script or
    notebook that also defines the study, so only its function and captured values count.
    """
    search = agent.search.func if isinstance(agent.search, partial) else agent.search
    definition = search if inspect.isroutine(search) or inspect.isclass(search) else type(search)
    try:
        if is_pickled:
            return (inspect.getsource(definition) + _captured_values(agent.search)).encode()
        return inspect.getsource(sys.modules[search.__module__]).encode()
    except (OSError, TypeError, KeyError, AttributeError, ValueError):
        return b""


def _captured_values(search: Any) -> str:
    """Format the numbers and strings that a partial, a closure or a callable object holds."""
    if isinstance(search, partial):
        values = [*search.args, *search.keywords.values()]
    elif inspect.isfunction(search):
        values = list(inspect.getclosurevars(search).nonlocals.values())
    else:
        values = list(getattr(getattr(search, "__self__", search), "__dict__", {}).values())
    return "".join(f"{each!r}," for each in values if isinstance(each, str | int | float))


def fingerprint(code: bytes, options: dict[str, Any]) -> str:
    """Hash the code and any model or policy files in the options. With neither, return ""."""
    digest = hashlib.sha256(code)
    for name in map(options.get, ("model", "policy", "vec_normalize")):
        # A policy's description file includes a hash of its weights.
        for file in (Path(name), Path(name, METADATA_FILE)) if isinstance(name, str) else ():
            if file.is_file():
                with file.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
    return "" if digest.digest() == hashlib.sha256().digest() else digest.hexdigest()[:16]
