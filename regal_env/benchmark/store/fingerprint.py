"""Noticing that an agent's code or model has changed since its stored runs were made."""

import hashlib
import inspect
import sys
from functools import partial
from pathlib import Path
from typing import Any

from regal_env._io.policy import DESCRIPTION_FILE
from regal_env.core.agent import Agent


def code_of(agent: Agent, *, is_sent: bool) -> bytes:
    """A script or a notebook holds the study as well, so there only the function counts."""
    search = agent.search.func if isinstance(agent.search, partial) else agent.search
    own = search if inspect.isroutine(search) or inspect.isclass(search) else type(search)
    try:
        if is_sent:
            return (inspect.getsource(own) + _settings(agent.search)).encode()
        return inspect.getsource(sys.modules[search.__module__]).encode()
    except (OSError, TypeError, KeyError, AttributeError, ValueError):
        return b""


def _settings(search: Any) -> str:
    """The numbers and text that a partial, a closure or an object holds."""
    if isinstance(search, partial):
        held = [*search.args, *search.keywords.values()]
    elif inspect.isfunction(search):
        held = list(inspect.getclosurevars(search).nonlocals.values())
    else:
        held = list(getattr(getattr(search, "__self__", search), "__dict__", {}).values())
    return "".join(f"{each!r}," for each in held if isinstance(each, str | int | float))


def fingerprint(code: bytes, options: dict[str, Any]) -> str:
    """Of the code, and of the model or policy that the options name. Empty with neither."""
    digest = hashlib.sha256(code)
    for name in map(options.get, ("model", "policy", "vec_normalize")):
        # A policy's description covers its weights.
        for file in (Path(name), Path(name, DESCRIPTION_FILE)) if isinstance(name, str) else ():
            if file.is_file():
                with file.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
    return "" if digest.digest() == hashlib.sha256().digest() else digest.hexdigest()[:16]
