"""Conformance checks: the behaviour that studies expect of any agent.

`check_agent(agent, **options)` runs them all as one test. To make each one a separate test:

    @pytest.mark.parametrize("check", checks_for(my_agent), ids=str)
    def test_conforms(check):
        check(my_agent)
"""

import difflib
import random
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regal_env.benchmark.execution.audit import UNCHARGED, audited
from regal_env.benchmark.time_limit_check import with_expired_time_limit
from regal_env.core.agent import Agent, SearchFunction, check_signature, find_agent
from regal_env.core.errors import (
    InputError,
    MissingExtraError,
    pluralize,
    unknown_name,
    whole_number,
)
from regal_env.core.family import FAMILIES, Family, find_family
from regal_env.core.problem import Problem
from regal_env.core.registry import check_options
from regal_env.core.solve import InfeasibleWarning, Result, solve

BUDGET = 40
"""The default number of evaluations in most of the checks' runs. A slow agent can be given fewer.
"""
_MISSPELLING_SIMILARITY = 0.75


@dataclass(frozen=True)
class _Harness:
    """Runs one agent on a family's problems. It implements `AgentUnderTest`."""

    agent: Agent
    options: dict[str, Any]
    family: Family
    budget: int

    @property
    def objectives(self) -> list[str]:
        return list(filter(self.agent.supports_objective, self.family.objectives))

    def problem(self) -> Problem[Any]:
        return self.family.example_problem(self.objectives[0])

    def solve(self, problem: Problem[Any], budget: int = 0, **more: Any) -> Result[Any]:
        with warnings.catch_warnings(action="ignore", category=InfeasibleWarning):
            warnings.filterwarnings("error", ".* was stopped after")
            return solve(problem, self.agent, budget=budget or self.budget, **more, **self.options)


@dataclass(frozen=True)
class ConformanceCheck:
    """One check. Call it with an agent and its options, and it raises if the agent fails.

    Attributes:
        family: The name of the problem family that the check uses.
        function: The check's code, whose name is also the check's name.
    """

    family: str
    function: Callable[[_Harness], None]

    def __call__(
        self, agent: str | SearchFunction, /, *, budget: int = BUDGET, **options: Any
    ) -> None:
        self.function(_Harness(find_agent(agent), options, find_family(self.family), budget))

    def __str__(self) -> str:
        return f"{self.family}: {self.function.__name__.strip('_').replace('_', ' ')}"


def checks_for(agent: str | SearchFunction) -> list[ConformanceCheck]:
    """List the conformance checks that apply to an agent's families and objectives.

    Args:
        agent: A name, `"module:callable"`, an `Agent` or a search function.

    Returns:
        At least one check. Each is called as `check(agent, budget=..., **options)`, and raises if
            the agent fails it.

    Raises:
        InputError: If one of the agent's families is misspelt, or no check applies.
    """
    found = find_agent(agent)
    _check_families(found)
    checks = [check for check, skip_reason in _all_checks(found) if not skip_reason]
    if not checks:
        raise InputError(
            "no check can be run: the agent's families have none of its objectives, "
            f"{list(found.objectives or ())}"
        )
    return checks


def skipped_checks(agent: str | SearchFunction) -> dict[str, str]:
    """Return the reason for each check that is skipped for an agent, by the check's name."""
    return {str(check): reason for check, reason in _all_checks(find_agent(agent)) if reason}


def _all_checks(agent: Agent) -> Iterator[tuple[ConformanceCheck, str]]:
    """Yield each check of the agent's families, with the reason for skipping it, if any."""
    for family in map(find_family, filter(agent.supports, FAMILIES.names())):
        has_objective = any(map(agent.supports_objective, family.objectives))
        by_feature = family.feature_checks()
        optional = [check for name in agent.features for check in by_feature.get(name, ())]
        for function in (*_COMMON_CHECKS, *family.checks(), *optional):
            reason = "" if has_objective else "the agent declares none of this family's objectives"
            if agent.reads_costs and function is _pays_for_each_evaluation:
                reason = "the agent declares reads_costs"
            yield ConformanceCheck(family.name, function), reason


def _check_families(agent: Agent) -> None:
    """Reject misspelt families, and warn about unregistered ones, which have no checks."""
    known = FAMILIES.names()
    others = [str(family) for family in agent.families or () if family not in known]
    for family in others:
        if difflib.get_close_matches(family.lower(), known, cutoff=_MISSPELLING_SIMILARITY):
            raise unknown_name("problem family", family, known)
    if not any(map(agent.supports, known)):
        raise InputError(
            f"no check can be run: the agent's families are {others}, and there are checks only "
            f"for {known}"
        )
    for family in others:
        warnings.warn(f"there are no checks for the agent's family {family!r}", stacklevel=3)


def run_checks(
    agent: str | SearchFunction, /, *, budget: int = BUDGET, **options: Any
) -> dict[str, str | None]:
    """Run an agent's checks, and map each one's name to the reason it failed, or to None."""
    found, name = find_agent(agent), agent if isinstance(agent, str) else "the agent"
    whole_number("budget", budget)
    check_signature(name, found)
    check_options(name, found.search, options, skip=2)
    failures: dict[str, str | None] = {}
    for check in checks_for(found):
        try:
            check(found, budget=budget, **options)
            failures[str(check)] = None
        except MissingExtraError:
            raise
        except Exception as error:
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            # A bare `assert` in the agent has no message, and must still read as a failure.
            failures[str(check)] = f"{kind}{error}" or type(error).__name__
    return failures


def check_agent(agent: str | SearchFunction, /, *, budget: int = BUDGET, **options: Any) -> None:
    """Check that an agent behaves as studies expect, on each family and objective that it supports.

    The agent must work with any budget, give the same result for the same seed, leave the problem
    unchanged, make no evaluations outside its budget, and accept a starting solution. Each family
    adds edge cases, such as an unreachable memory limit or configurations that fail. An agent that
    doesn't end under a time limit gets a warning, and doesn't fail.

    Args:
        agent: A name, `"module:callable"`, an `Agent`, or a callable `search(evaluator, rng,
            **options)`.
        budget: The number of evaluations in most of the checks' runs.
        **options: Keyword arguments for the agent.

    Raises:
        AssertionError: If any check fails. The message lists them with their reasons.
        InputError: If one of the agent's families is misspelt, or no check applies.

    Examples:
        >>> def search(evaluator, rng):
        ...     evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, evaluator.remaining))
        >>> check_agent(Agent(search, families="kernel"))
    """
    failures = [
        f"{name}: {why}"
        for name, why in run_checks(agent, budget=budget, **options).items()
        if why is not None
    ]
    _require(not failures, "\n".join(failures))


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _works_on_any_budget(harness: _Harness) -> None:
    for budget in (1, 2, harness.budget):
        harness.solve(harness.problem(), budget)


def _repeats_itself_for_a_seed(harness: _Harness) -> None:
    results = []
    for global_seed in (1, 2):
        random.seed(global_seed)
        np.random.seed(global_seed)  # noqa: NPY002
        results.append(harness.solve(harness.problem(), seed=3))
    first, second = ((each.solution, each.trace, each.evaluations) for each in results)
    _require(first == second, "one seed gave two results: draw only from `rng`, and keep no state")


def _leaves_the_problem_as_it_was(harness: _Harness) -> None:
    problem = harness.problem()
    before = harness.family.snapshot(problem)
    harness.solve(problem)
    after = harness.family.snapshot(problem)
    _require(after == before, "it changed the problem, which later runs share")


def _pays_for_each_evaluation(harness: _Harness) -> None:
    result = replace(harness, agent=audited(harness.agent)).solve(harness.problem())
    uncharged = result.notes.get(UNCHARGED, 0)
    _require(
        not uncharged,
        f"it made {pluralize(uncharged, 'evaluation')} outside its budget: go through the "
        "evaluator, or declare Agent(search, reads_costs=True)",
    )


def _accepts_a_start(harness: _Harness) -> None:
    problem = harness.problem()
    # The start is the first evaluation, so with a budget of 1 the agent would never be called.
    start = problem.decode(np.full(problem.num_keys, 0.5))
    harness.solve(problem, max(harness.budget, 2), start=start)


def _ends_under_a_time_limit(harness: _Harness) -> None:
    """Warn rather than fail, because an agent that needs a budget is still fit for most studies."""
    causes: list[str] = []
    agent = with_expired_time_limit(harness.agent, lambda: causes.append("kept searching"))
    try:
        replace(harness, agent=agent).solve(harness.problem(), max(harness.budget, 2))
    except MissingExtraError:
        raise
    except Exception as error:
        causes.append(f"raised {type(error).__name__}: {error}")
    if causes:
        warnings.warn(
            f"the agent can't be used with max_seconds on {harness.family.name} problems. When its "
            f"time was up, it {causes[0]}. It must return once `evaluator.remaining` is 0, or let "
            "`SearchOver` propagate",
            stacklevel=2,
        )


_COMMON_CHECKS = (
    _works_on_any_budget,
    _repeats_itself_for_a_seed,
    _leaves_the_problem_as_it_was,
    _pays_for_each_evaluation,
    _accepts_a_start,
    _ends_under_a_time_limit,
)
