"""The agents of a study: each is a name or a callable, with options and a label for reports."""

import json
import pickle
import re
import sys
import warnings
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from regal_env.benchmark.config.sections import (
    Label,
    canonical,
    parse_section,
    pickle_for_workers,
    with_settings,
)
from regal_env.benchmark.config.study_file import StudyValueError
from regal_env.benchmark.store.fingerprint import agent_source, fingerprint
from regal_env.core.agent import AGENTS, Agent, check_signature, find_agent
from regal_env.core.errors import InputError
from regal_env.core.registry import check_options, expand_home

_SAVED_MODEL_AGENT = "sb3-model"
_FILE_OPTIONS = ("model", "policy", "recordings", "vec_normalize")
_ARGUMENTS_OF_SOLVE = ("problem", "agent", "budget", "seed", "start", "progress")


class HiddenModuleWarning(UserWarning):
    """A module in the study's folder is shadowed by another module with the same name."""


class _AgentSection(BaseModel):
    name: Any
    options: dict[str, Any] = {}
    label: Label | None = None


@dataclass(frozen=True)
class StudyAgent:
    """One `agent` entry of a study. Entries with equal definitions are one agent in a store.

    Attributes:
        definition: The name and options as canonical JSON. For a callable it includes the label.
        label: The agent's name in results.
        name: The name by which the agent is found, or the callable's name.
        reads_costs: Whether the agent declares that it reads the cost model.
        is_installed: Whether the name is an entry point.
        digest: A hash of the user's code and of any model or policy file, or empty without either.
        pickled: The pickled agent, if worker processes can't find it by name, and otherwise empty.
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
        """Parse a study file's `agent` entry, which is a table of settings or just a name."""
        section = parse_section(
            _AgentSection, value if isinstance(value, dict) else {"name": value}
        )
        name, options = section.name, section.options
        if not (isinstance(name, str) or callable(name)):
            raise StudyValueError(f"an agent is a name or module:callable, not {name!r:.80}")
        if isinstance(name, str) and name.lower().endswith(".zip"):
            label = with_settings(name, options)
            name, options = _SAVED_MODEL_AGENT, options | {"model": name}
            agent = find_agent(name)
        else:
            agent = _find(name)
            label = with_settings(name if isinstance(name, str) else _short_name(agent), options)
        display_name = name if isinstance(name, str) else _short_name(agent)
        check_signature(display_name, agent)
        _check_options(display_name, agent, options)
        definition: dict[str, Any] = {"name": display_name, "options": options}
        if not isinstance(name, str):  # Two closures may share a name, and differ only by label.
            definition["label"] = section.label
        is_installed = isinstance(name, str) and name in AGENTS.installed().names
        is_importable = is_installed or (
            isinstance(name, str) and ":" in name and "__main__:" not in name
        )
        return cls(
            definition=canonical(definition),
            label=section.label or label,
            name=display_name,
            reads_costs=agent.reads_costs,
            is_installed=is_installed,
            digest=fingerprint(
                b"" if is_installed else agent_source(agent, is_pickled=not is_importable),
                _with_paths(options),
            ),
            pickled=b"" if is_importable else pickle_for_workers(agent, "agent"),
        )

    @property
    def options(self) -> dict[str, Any]:
        """The agent's keyword arguments, with `~` expanded in those that name files."""
        return _with_paths(json.loads(self.definition)["options"])

    def load(self) -> Agent:
        """Import or unpickle the agent."""
        agent: Agent = pickle.loads(self.pickled) if self.pickled else find_agent(self.name)
        return agent


def _with_paths(options: dict[str, Any]) -> dict[str, Any]:
    return options | {key: expand_home(options[key]) for key in _FILE_OPTIONS if key in options}


def _find(name: Any) -> Agent:
    try:
        return find_agent(name)
    except InputError as error:
        if re.search(r"\.py(:|$)|[/\\]|^[^:]*\.[^:]*$", name):
            raise StudyValueError(
                f"{name!r} isn't module:callable. For the function search in my_agent.py, beside "
                "the study, write my_agent:search"
            ) from error
        raise
    except (Exception, SystemExit) as error:  # The user's module raised on import.
        raise StudyValueError(
            f"importing {name!r} raised {type(error).__name__}: {error}"
        ) from None
    finally:
        if isinstance(name, str) and ":" in name:
            _warn_if_hidden(re.split("[.:]", name)[0])


def _warn_if_hidden(module: str) -> None:
    """Warn if `module` was imported from elsewhere although the study's folder has one.

    The study's folder is the current one while it loads, and comes last in `sys.path`.
    """
    local_module = PathFinder.find_spec(module, [str(Path.cwd())])
    used = getattr(sys.modules.get(module), "__file__", None)
    if (
        used
        and local_module
        and local_module.origin
        and Path(used).resolve() != Path(local_module.origin).resolve()
    ):
        warnings.warn(
            f"the module {module} is {used}, which hides {local_module.origin}, beside "
            "the study. To use that one, rename it",
            HiddenModuleWarning,
            stacklevel=2,
        )


def _short_name(agent: Agent) -> str:
    return str(getattr(agent.search, "__name__", type(agent.search).__name__))


def _check_options(name: str, agent: Agent, options: dict[str, Any]) -> None:
    for key in options:
        if key in _ARGUMENTS_OF_SOLVE:
            raise StudyValueError(f"{key} isn't an agent's option", "options", key)
    try:
        check_options(name, agent.search, options, skip=2)
    except InputError as error:
        raise StudyValueError(error, "options") from None
