"""A study's agents: a name or a callable, with its options and its label in reports."""

import json
import pickle
import re
import sys
import warnings
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Self

import cloudpickle
from pydantic import BaseModel

from regal_env.benchmark.config.sections import (
    Label,
    canonical,
    expand_home,
    parse_section,
    with_settings,
)
from regal_env.benchmark.config.study_file import Mistake
from regal_env.benchmark.store.fingerprint import code_of, fingerprint
from regal_env.core.agent import Agent, check_signature, find_agent, installed_agents
from regal_env.core.errors import InputError
from regal_env.core.registry import check_options

_SAVED_MODEL_AGENT = "sb3-model"
_FILE_OPTIONS = ("model", "policy", "recordings", "vec_normalize")
_ARGUMENTS_OF_SOLVE = ("problem", "agent", "budget", "seed", "start", "progress")


class HiddenModuleWarning(UserWarning):
    """A module beside a study isn't the one that its name imports."""


class _Section(BaseModel):
    name: Any
    options: dict[str, Any] = {}
    label: Label | None = None


@dataclass(frozen=True)
class StudyAgent:
    """Equal definitions are one agent in a store, whatever their labels.

    Attributes:
        digest: of the user's code and of the option `model` or `policy`, or else empty.
        pickled: the agent itself, where no other process could find it by its name.
    """

    definition: str
    label: str = field(compare=False)
    name: str = field(compare=False)
    reads_costs: bool = field(compare=False)
    is_installed: bool = field(compare=False)
    digest: str = field(compare=False)
    pickled: bytes = field(compare=False, repr=False)

    @classmethod
    def parse(cls, value: object) -> Self:
        """A case's `agent`: a table, or its `name` alone."""
        section = parse_section(_Section, value if isinstance(value, dict) else {"name": value})
        name, options = section.name, section.options
        if not (isinstance(name, str) or callable(name)):
            raise Mistake(f"an agent is a name or module:callable, not {name!r:.80}")
        if isinstance(name, str) and name.lower().endswith(".zip"):
            label = with_settings(name, options)
            name, options = _SAVED_MODEL_AGENT, options | {"model": name}
            agent = find_agent(name)
        else:
            agent = _find(name)
            label = with_settings(name if isinstance(name, str) else _short_name(agent), options)
        shown = name if isinstance(name, str) else _short_name(agent)
        check_signature(shown, agent)
        _check_options(shown, agent, options)
        definition: dict[str, Any] = {"name": shown, "options": options}
        if not isinstance(name, str):  # Two closures may share a name, and differ only by label.
            definition["label"] = section.label
        is_installed = isinstance(name, str) and name in installed_agents().names
        can_be_found = is_installed or (
            isinstance(name, str) and ":" in name and "__main__:" not in name
        )
        return cls(
            definition=canonical(definition),
            label=section.label or label,
            name=shown,
            reads_costs=agent.reads_costs,
            is_installed=is_installed,
            digest=fingerprint(
                b"" if is_installed else code_of(agent, is_sent=not can_be_found),
                _with_paths(options),
            ),
            pickled=b"" if can_be_found else _pickled(agent),
        )

    @property
    def options(self) -> dict[str, Any]:
        return _with_paths(json.loads(self.definition)["options"])

    def load(self) -> Agent:
        agent: Agent = pickle.loads(self.pickled) if self.pickled else find_agent(self.name)
        return agent


def _with_paths(options: dict[str, Any]) -> dict[str, Any]:
    return options | {key: expand_home(options[key]) for key in _FILE_OPTIONS if key in options}


def _find(name: Any) -> Agent:
    try:
        return find_agent(name)
    except InputError as error:
        if re.search(r"\.py(:|$)|[/\\]|^[^:]*\.[^:]*$", name):
            raise Mistake(
                f"{name!r} isn't module:callable. For the function search in my_agent.py, beside "
                "the study, write my_agent:search"
            ) from error
        raise
    except (Exception, SystemExit) as error:  # Importing the user's module ran it.
        raise Mistake(f"importing {name!r} raised {type(error).__name__}: {error}") from None
    finally:
        if isinstance(name, str) and ":" in name:
            _warn_if_hidden(re.split("[.:]", name)[0])


def _warn_if_hidden(module: str) -> None:
    """The study's folder is the current one here, and the last in which modules are sought."""
    beside = PathFinder.find_spec(module, [str(Path.cwd())])
    used = getattr(sys.modules.get(module), "__file__", None)
    if used and beside and beside.origin and Path(used).resolve() != Path(beside.origin).resolve():
        warnings.warn(
            f"the module {module} is {used}, which hides {beside.origin}, beside the study. To use "
            "that one, rename it",
            HiddenModuleWarning,
            stacklevel=2,
        )


def _short_name(agent: Agent) -> str:
    return str(getattr(agent.search, "__name__", type(agent.search).__name__))


def _check_options(name: str, agent: Agent, options: dict[str, Any]) -> None:
    for key in options:
        if key in _ARGUMENTS_OF_SOLVE:
            raise Mistake(f"{key} isn't an agent's option", "options", key)
    try:
        check_options(name, agent.search, options, skip=2)
    except InputError as error:
        raise Mistake(error, "options") from None


def _pickled(agent: Agent) -> bytes:
    try:
        return bytes(cloudpickle.dumps(agent))
    except (pickle.PicklingError, TypeError) as error:
        raise Mistake(f"this agent can't be sent to another process: {error}") from None
