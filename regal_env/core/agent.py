"""Agents: callables that spend a budget on a problem."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoints
from typing import Any, TypeVar, overload

import numpy as np

from regal_env.core.errors import InputError
from regal_env.core.evaluator import Evaluator
from regal_env.core.registry import Registry

Search = Callable[..., object]
"""`search(evaluator, rng, **options)`. What it returns is ignored."""
F = TypeVar("F", bound=Search)

_AGENTS = Registry("agent", "regal_env.agents")


@dataclass(frozen=True)
class Agent:
    """A search function with what it says of itself. A bare function supports every problem."""

    search: Search
    families: Collection[str] | None = None
    """The `Problem.family` values that it supports, or one of them as a string; None for all."""
    train: Callable[..., Mapping[str, Any]] | None = None
    """`train(env_id, out, *, steps, seed, env_options, progress, **options)`, if it learns.

    It saves a policy in the folder `out`, and returns a record of the training."""
    reads_costs: bool = False
    """Whether it looks inside the cost model, where a black-box agent sees only scores."""
    objectives: Collection[str] | None = None
    """The `Problem.objective` values that it can optimize; None for any."""

    def __post_init__(self) -> None:
        if isinstance(self.families, str):  # As a collection, it would match any part of itself.
            object.__setattr__(self, "families", tuple(self.families.replace(",", " ").split()))

    def __call__(self, evaluator: Evaluator[Any], rng: np.random.Generator, **options: Any) -> None:
        self.search(evaluator, rng, **options)

    def supports(self, family: str) -> bool:
        return self.families is None or family in self.families


def find_agent(agent: str | Search) -> Agent:
    """The agent that a name, a `"module:callable"` or a callable stands for."""
    found = _AGENTS.find(agent) if isinstance(agent, str) else agent
    return found if isinstance(found, Agent) else Agent(found)


def check_signature(name: str, agent: Agent) -> None:
    try:
        inspect.signature(agent.search).bind_partial("evaluator", "rng")
    except (TypeError, ValueError):
        raise InputError(f"the agent {name!r} must take (evaluator, rng, **options)") from None


def installed_agents() -> EntryPoints:
    """The agents that every process finds by name."""
    return _AGENTS.installed()


def agent_names() -> list[str]:
    """The names of the installed and the registered agents."""
    return _AGENTS.names()


@overload
def register_agent(name: str, *, families: Collection[str] | None = None) -> Callable[[F], F]: ...
@overload
def register_agent(name: str, agent: F, *, families: Collection[str] | None = None) -> F: ...
def register_agent(
    name: str, agent: F | None = None, *, families: Collection[str] | None = None
) -> F | Callable[[F], F]:
    """Make an agent known by name in this process. Without `agent`, this is a decorator."""

    def register(search: F) -> F:
        described = find_agent(search)
        supported = described.families if families is None else families
        _AGENTS.register(name, replace(described, families=supported))
        return search

    return register if agent is None else register(agent)
