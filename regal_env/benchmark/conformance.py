"""What a study expects of an agent. Ours pass these checks, and anyone's can be put to them.

`check_agent(agent, **options)` makes one test of them all. For a test each:

    @pytest.mark.parametrize("check", checks_for(my_agent), ids=str)
    def test_conforms(check):
        check(my_agent)
"""

import difflib
import pickle
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regal_env.benchmark.execution.audit import UNCHARGED, audited
from regal_env.core.agent import Agent, Search, check_signature, find_agent
from regal_env.core.errors import InputError, MissingExtraError, counted, unknown_name, whole_number
from regal_env.core.problem import Problem
from regal_env.core.registry import check_options
from regal_env.core.solve import InfeasibleWarning, Result, solve
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.problem import GraphProblem
from regal_env.tuning.history import FailedConfigurationsWarning
from regal_env.tuning.measure.measurement import Status
from regal_env.tuning.replay.problem import ReplayProblem
from regal_env.tuning.replay.recording import Row, from_rows
from regal_env.tuning.space.parameter_space import ParameterSpace

BUDGET = 40
"""Of most of the checks' runs. A slow agent can be given less."""
_MISSPELLING_SIMILARITY = 0.75


@dataclass(frozen=True)
class _Subject:
    agent: Agent
    options: dict[str, Any]
    family: str
    budget: int

    def problem(self) -> Problem[Any]:
        return GraphProblem(_graph(), latency=2) if self.family == "graph" else _replay(range(16))

    def solve(self, problem: Problem[Any], budget: int = 0, **more: Any) -> Result[Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InfeasibleWarning)
            warnings.simplefilter("ignore", FailedConfigurationsWarning)  # A check plants these.
            warnings.filterwarnings("error", ".* was stopped after")
            return solve(problem, self.agent, budget=budget or self.budget, **more, **self.options)


@dataclass(frozen=True)
class Check:
    """Called with an agent and its options, it raises if the agent doesn't conform."""

    family: str
    function: Callable[[_Subject], None]

    def __call__(self, agent: str | Search, /, *, budget: int = BUDGET, **options: Any) -> None:
        self.function(_Subject(find_agent(agent), options, self.family, budget))

    def __str__(self) -> str:
        return f"{self.family}: {self.function.__name__.strip('_').replace('_', ' ')}"


def checks_for(agent: str | Search) -> list[Check]:
    """The checks that apply to an agent, of which there is at least one.

    Raises:
        InputError: if one of the agent's families is misspelt, or none of them has checks.
    """
    found = find_agent(agent)
    _check_families(found)
    skipped = skipped_checks(found)
    return [each for each in _CHECKS if found.supports(each.family) and str(each) not in skipped]


def skipped_checks(agent: str | Search) -> dict[str, str]:
    """The names of the checks of an agent's families that don't apply to it, with the reasons."""
    found = find_agent(agent)
    return {
        str(check): "the agent declares reads_costs"
        for check in _CHECKS
        if found.supports(check.family)
        and found.reads_costs
        and check.function is _pays_for_each_evaluation
    }


def _check_families(agent: Agent) -> None:
    """A third party's problem may have its own family, for which there are no checks."""
    others = [str(family) for family in agent.families or () if family not in _BY_FAMILY]
    for family in others:
        if difflib.get_close_matches(family.lower(), _BY_FAMILY, cutoff=_MISSPELLING_SIMILARITY):
            raise unknown_name("problem family", family, _BY_FAMILY)
    if not any(map(agent.supports, _BY_FAMILY)):
        raise InputError(
            f"no check can be run: the agent's families are {others}, and there are checks only "
            f"for {list(_BY_FAMILY)}"
        )
    for family in others:
        warnings.warn(f"there are no checks for the agent's family {family!r}", stacklevel=3)


def run_checks(
    agent: str | Search, /, *, budget: int = BUDGET, **options: Any
) -> dict[str, str | None]:
    """Each check's name, and why the agent fails it, or None."""
    found, name = find_agent(agent), agent if isinstance(agent, str) else "the agent"
    whole_number("budget", budget)
    check_signature(name, found)
    check_options(name, found.search, options, skip=2)
    faults: dict[str, str | None] = {}
    for check in checks_for(found):
        try:
            check(found, budget=budget, **options)
            faults[str(check)] = None
        except MissingExtraError:
            raise
        except Exception as error:
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            # A bare `assert` in the agent has no message, and must still read as a failure.
            faults[str(check)] = f"{kind}{error}" or type(error).__name__
    return faults


def check_agent(agent: str | Search, /, *, budget: int = BUDGET, **options: Any) -> None:
    """Run the conformance checks on an agent.

    Args:
        agent: a name, `"module:callable"`, or a callable `(evaluator, rng, **options)`.
        budget: the evaluations in most of the checks' runs.
        options: the agent's own keywords.

    Raises:
        AssertionError: listing the checks that the agent fails.
        InputError: if one of the agent's families is misspelt, or none of them has checks.
    """
    faults = [
        f"{name}: {why}"
        for name, why in run_checks(agent, budget=budget, **options).items()
        if why is not None
    ]
    _require(not faults, "\n".join(faults))


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _graph() -> Graph:
    """Two branches that meet, with a weight, a control edge and an op of no cost."""
    return Graph(
        (
            Op(7, "weight", 0, output_sizes=(0,), persistent_memory=30),
            Op(1, "split", 10, output_sizes=(40, 15)),
            Op(2, "left", 31, (Tensor(1), Tensor(7)), output_sizes=(20,), temporary_memory=9),
            Op(3, "right", 24, (Tensor(1, 1),), output_sizes=(35,)),
            Op(4, "aside", 17, control_inputs=(1,), output_sizes=(25,)),
            Op(5, "join", 5, (Tensor(2), Tensor(3), Tensor(4)), output_sizes=(8,), is_final=True),
        )
    )


def _replay(tiles: range, failing: Callable[[int], bool] = lambda tile: False) -> ReplayProblem:
    """A made-up recording, with a constraint, a parameter of text and one of a single value."""
    values: dict[str, Any] = {
        "TILE": tiles,
        "UNROLL": (1, 2, 4),
        "ORDER": ("ij", "ji"),
        "PAD": (0,),
    }
    rows = []
    for config in ParameterSpace(values):
        tile, unroll = config["TILE"], config["UNROLL"]
        time = 1 + abs(tile - 5) / 3 + 1 / unroll + (config["ORDER"] == "ij") / 7
        if unroll <= tile + 1:
            failed = Row(config, Status.LAUNCH_FAILED)
            rows.append(failed if failing(tile) else Row(config, Status.OK, time, (time,)))
    return ReplayProblem(from_rows("conformance", rows, values), kernel=False)


def _works_on_any_budget(subject: _Subject) -> None:
    for budget in (1, 2, subject.budget):
        subject.solve(subject.problem(), budget)


def _repeats_itself_for_a_seed(subject: _Subject) -> None:
    results = []
    for noise in (1, 2):
        random.seed(noise)
        np.random.seed(noise)  # noqa: NPY002
        results.append(subject.solve(subject.problem(), seed=3))
    first, second = ((each.solution, each.trace, each.evaluations) for each in results)
    _require(first == second, "one seed gave two results: draw only from `rng`, and keep no state")


def _leaves_the_problem_as_it_was(subject: _Subject) -> None:
    def state(problem: Any) -> bytes:
        if subject.family == "graph":
            return pickle.dumps((problem.tables, problem.hardware, problem.lower_bound))
        return pickle.dumps((problem.recording.times_ms, problem.reference, len(problem.space)))

    problem = subject.problem()
    before = state(problem)
    subject.solve(problem)
    _require(state(problem) == before, "it changed the problem, which later runs share")


def _pays_for_each_evaluation(subject: _Subject) -> None:
    result = replace(subject, agent=audited(subject.agent)).solve(subject.problem())
    uncharged = result.notes.get(UNCHARGED, 0)
    _require(
        not uncharged,
        f"it made {counted(uncharged, 'evaluation')} outside its budget: go through the evaluator, "
        "or declare Agent(search, reads_costs=True)",
    )


def _accepts_a_start(subject: _Subject) -> None:
    problem = subject.problem()
    # The start is the first evaluation, so with a budget of 1 the agent would never be called.
    start = problem.decode(np.full(problem.num_keys, 0.5))
    subject.solve(problem, max(subject.budget, 2), start=start)


def _handles_each_objective_and_hardware(subject: _Subject) -> None:
    unlike: dict[str, Any] = {"speeds": (1, 2, 1), "transfers": "overlapped", "bandwidth": 4}
    for settings in (
        {"objective": "peak_memory"},
        {"memory_limit": "auto"},
        {"devices": 1},
        unlike,
    ):
        subject.solve(GraphProblem(_graph(), **settings))


def _obeys_pins_and_groups(subject: _Subject) -> None:
    problem = GraphProblem(_graph(), pins={"left": 1}, groups=[["split", "right"]])
    problem.steps_of(subject.solve(problem).solution)


def _survives_a_limit_that_nothing_meets(subject: _Subject) -> None:
    subject.solve(GraphProblem(_graph(), memory_limit=1))


def _handles_a_graph_of_one_op(subject: _Subject) -> None:
    subject.solve(GraphProblem(Graph((Op(0, "alone", 3),))))


def _survives_failed_configurations(subject: _Subject) -> None:
    subject.solve(_replay(range(16), failing=lambda tile: tile < 13))


def _stops_when_nothing_is_left_to_try(subject: _Subject) -> None:
    subject.solve(_replay(range(2)), 50)


_FOR_ALL = (
    _works_on_any_budget,
    _repeats_itself_for_a_seed,
    _leaves_the_problem_as_it_was,
    _pays_for_each_evaluation,
    _accepts_a_start,
)
_BY_FAMILY = {
    "graph": (
        _handles_each_objective_and_hardware,
        _obeys_pins_and_groups,
        _survives_a_limit_that_nothing_meets,
        _handles_a_graph_of_one_op,
    ),
    "kernel": (_survives_failed_configurations, _stops_when_nothing_is_left_to_try),
}
_CHECKS = [Check(family, each) for family, own in _BY_FAMILY.items() for each in (*_FOR_ALL, *own)]
