"""Agents, which are search functions that spend a budget of evaluations on a problem."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

import numpy as np

from regal_env.core.errors import InputError
from regal_env.core.evaluator import Evaluator
from regal_env.core.registry import Registry

SearchFunction = Callable[..., object]
"""A callable `search(evaluator, rng, **options)`. Its return value is ignored."""
F = TypeVar("F", bound=SearchFunction)

AGENTS = Registry("agent", "regal_env.agents")


@dataclass(frozen=True)
class Agent:
    """A search function, together with declarations of what it supports and how it works.

    A plain function can be used wherever an agent is expected, and is then assumed to support every
    problem.

    Attributes:
        search: A callable `search(evaluator, rng, **options)`, which evaluates solutions through
            the `Evaluator` and takes all its randomness from the NumPy generator `rng`.
        families: The names of the problem families that it supports, such as `"graph"`, as a
            collection or a string. None means all.
        train: For an agent that learns, a callable `train(env_id, out, *, steps, seed, env_options,
            progress, **options)`, which saves a policy in the folder `out` and returns a record of
            the training.
        reads_costs: Whether it reads the cost model directly, unlike a black-box agent, which sees
            only the scores that the evaluator returns. Reports mark such agents.
        objectives: The values of `Problem.objective` that it can optimize, as a collection or a
            string. None means all.
        features: The `Problem.optional_features` that it makes use of, such as `"recompute"`.
            `solve` warns if the problem has one that the agent lacks.
        features_for: For an agent whose features depend on its options or on the problem, a
            callable `features_for(evaluator, options)` that returns those it has besides
            `features`.

    Examples:
        >>> def search(evaluator, rng):
        ...     evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, evaluator.remaining))
        >>> agent = Agent(search, families="graph", objectives="runtime")
        >>> agent.supports("kernel"), agent.supports_objective("runtime")
        (False, True)
    """

    search: SearchFunction
    families: Collection[str] | None = None
    train: Callable[..., Mapping[str, Any]] | None = None
    reads_costs: bool = False
    objectives: Collection[str] | None = None
    features: Collection[str] = ()
    features_for: Callable[[Evaluator[Any], Mapping[str, Any]], Collection[str]] | None = None

    def __post_init__(self) -> None:
        for name in ("families", "objectives", "features"):
            # Left as a string, `in` would match any substring of it.
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, tuple(value.replace(",", " ").split()))

    def __call__(self, evaluator: Evaluator[Any], rng: np.random.Generator, **options: Any) -> None:
        """Run the search function.

        Args:
            evaluator: The evaluator that holds the problem and the budget.
            rng: The run's random number generator.
            **options: The search function's keyword arguments.
        """
        self.search(evaluator, rng, **options)

    def supports(self, family: str) -> bool:
        """Tell whether the agent supports a family of problems.

        Args:
            family: A value of `Problem.family`.

        Returns:
            True if `families` is None or contains it.
        """
        return self.families is None or family in self.families

    def supports_objective(self, objective: str) -> bool:
        """Tell whether the agent can optimize an objective.

        Args:
            objective: A value of `Problem.objective`.

        Returns:
            True if `objectives` is None or contains it.
        """
        return self.objectives is None or objective in self.objectives


def check_support(name: str, agent: Agent, family: str, objective: str) -> None:
    """Raise `InputError` unless the agent, called `name` in the message, supports the problem."""
    if not agent.supports(family):
        raise InputError(f"{name} doesn't support {family} problems")
    if not agent.supports_objective(objective):
        supported = ", ".join(agent.objectives or ())
        raise InputError(f"{name} doesn't support the objective {objective!r}, only {supported}")


def find_agent(agent: str | SearchFunction) -> Agent:
    """Look up an agent by name, or wrap a search function as an `Agent`.

    Args:
        agent: An installed or registered name, `"module:callable"`, a search function or an
            `Agent`.

    Returns:
        The agent.

    Raises:
        InputError: If the name is unknown, or its module can't be imported.

    Examples:
        >>> find_agent("heft").supports("kernel")
        False
    """
    found = AGENTS.find(agent) if isinstance(agent, str) else agent
    return found if isinstance(found, Agent) else Agent(found)


def check_signature(name: str, agent: Agent) -> None:
    """Raise `InputError` unless the agent's search function accepts `(evaluator, rng)`."""
    try:
        inspect.signature(agent.search).bind_partial("evaluator", "rng")
    except (TypeError, ValueError):
        raise InputError(f"the agent {name!r} must take (evaluator, rng, **options)") from None


@overload
def register_agent(
    name: str, *, families: Collection[str] | None = None, objectives: Collection[str] | None = None
) -> Callable[[F], F]: ...
@overload
def register_agent(
    name: str,
    agent: F,
    *,
    families: Collection[str] | None = None,
    objectives: Collection[str] | None = None,
) -> F: ...
def register_agent(
    name: str,
    agent: F | None = None,
    *,
    families: Collection[str] | None = None,
    objectives: Collection[str] | None = None,
) -> F | Callable[[F], F]:
    """Register an agent under a name, in this process only.

    To make an agent available to the `regal-env` command, name it in the entry-point group
    `regal_env.agents` instead.

    Args:
        name: The name by which `solve` and studies find the agent.
        agent: A search function or an `Agent`. Omit it to use this function as a decorator.
        families: The problem families that it supports, replacing any that it declares.
        objectives: The objectives that it supports, replacing any that it declares.

    Returns:
        `agent` itself, or a decorator if `agent` was omitted.

    Raises:
        InputError: If an installed agent has this name.

    Examples:
        >>> @register_agent("one-sample", families=["graph"], objectives=["runtime"])
        ... def one_sample(evaluator, rng):
        ...     evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, 1))
        >>> find_agent("one-sample").objectives
        ['runtime']
    """

    def register(search: F) -> F:
        declared: dict[str, Any] = {"families": families, "objectives": objectives}
        changes = {key: value for key, value in declared.items() if value is not None}
        AGENTS.register(name, replace(find_agent(search), **changes))
        return search

    return register if agent is None else register(agent)
