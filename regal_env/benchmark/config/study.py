"""A study, expanded to its cases and checked."""

import itertools
import math
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from regal_env._io.files import PathLike
from regal_env.benchmark.config import expansion
from regal_env.benchmark.config.agents import StudyAgent
from regal_env.benchmark.config.launches import Bench, Data, Launch
from regal_env.benchmark.config.problems import Source, StudyProblem
from regal_env.benchmark.config.sections import parse_section
from regal_env.benchmark.config.study_file import (
    Mistake,
    Template,
    find_study,
    is_standard,
    read_study,
)
from regal_env.benchmark.execution import isolation
from regal_env.benchmark.store.runs import Job, Origin
from regal_env.core.errors import InputError, RegalError, whole_number

MAX_VARIANTS = 10_000
"""Of problems, and of agents: each is opened or imported before anything runs."""

_MAX_NUMBER = 2**53
T = TypeVar("T")


class Case(NamedTuple):
    """One agent, budget and seed, on the first `instances` of a problem."""

    problem: StudyProblem
    instances: int
    agent: StudyAgent
    budget: int
    seed: int
    launch: Launch | None
    timeout: float
    warm_up: int

    @property
    def runs(self) -> int:
        return self.instances * (self.launch.copies if self.launch else 1)


@dataclass(frozen=True)
class Study:
    """What `load_study` gives.

    Attributes:
        file: None for a study that was made in Python.
        folder: what the study's paths are relative to.
        instances: the names of each problem's.
        digests: of those that are the user's own files.
        title: the first line of its `DESCRIPTION`, which heads its reports.
    """

    name: str
    file: Path | None
    folder: Path
    cases: list[Case] = field(repr=False)
    instances: Mapping[StudyProblem, list[str]] = field(repr=False)
    digests: Mapping[StudyProblem, Mapping[str, str]] = field(repr=False)
    title: str = ""

    @property
    def runs(self) -> int:
        return sum(case.runs for case in self.cases)

    @property
    def agents(self) -> list[StudyAgent]:
        return list(dict.fromkeys(case.agent for case in self.cases))

    def by_launch(self) -> dict[Launch | None, list[Case]]:
        """The cases that need no `mpirun` of their own are under None."""
        groups: dict[Launch | None, list[Case]] = {}
        for case in self.cases:
            groups.setdefault(case.launch, []).append(case)
        return groups

    def jobs(self, cases: list[Case]) -> Iterator[Job]:
        """An instance's runs come together, so that a worker opens it once, and a study that is
        cut short still compares every agent."""
        by_problem: dict[StudyProblem, list[Case]] = {}
        for case in cases:
            by_problem.setdefault(case.problem, []).append(case)
        for problem, own in by_problem.items():
            own.sort(key=lambda case: case.seed)
            for position, name in enumerate(self.instances[problem]):
                own = [case for case in own if position < case.instances]
                for _, _, agent, budget, seed, launch, timeout, warm_up in own:
                    for copy in range(launch.copies if launch else 1):
                        shifted = launch.seed(seed, copy) if launch else seed
                        yield Job(
                            problem, position, name, agent, budget, shifted, copy, timeout, warm_up
                        )


StudyLike = Study | PathLike | Mapping[str, Any]


def load_study(study: StudyLike) -> Study:
    """Read a study and expand it. A mistake is raised here, with its key.

    Args:
        study: a JSON or TOML file, a standard study's name, or a dict of the same structure, in
            which an agent may be a callable.
    """
    if isinstance(study, Study):
        return study
    source = study if isinstance(study, Mapping) else find_study(study)
    title, templates = read_study(source)
    file = source.absolute() if isinstance(source, Path) else None
    folder = Path.cwd() if file is None or is_standard(file) else file.parent
    # For the modules beside it, and those here, whose entry may be ''. Last, to shadow nothing.
    sys.path += [each for each in (*_module_path(), str(folder)) if each not in sys.path]
    with chdir(folder), sitting(folder) as origin:
        expander = _Expander(origin, can_launch=file is not None)
        for template in templates:
            expander.add(template)
    cases, name = list(expander.cases.values()), file.stem if file else "study"
    return Study(name, file, folder, cases, expander.instances, expander.digests, title)


@contextmanager
def sitting(folder: Path) -> Iterator[Origin]:
    """The life of a set of workers. Each sitting has new ones, which import modules afresh."""
    origin = Origin(folder, _module_path(), secrets.token_hex(8))
    try:
        yield origin
    finally:
        isolation.end_workers(origin)


def _module_path() -> tuple[str, ...]:
    return tuple(str(Path(entry).absolute()) for entry in sys.path)


class _Expander:
    """Turns templates into cases. Each section is expanded and checked apart from the others."""

    def __init__(self, origin: Origin, *, can_launch: bool) -> None:
        self.cases: dict[tuple[object, ...], Case] = {}
        self.instances: dict[StudyProblem, list[str]] = {}
        self.digests: dict[StudyProblem, dict[str, str]] = {}
        self._origin, self._can_launch = origin, can_launch
        self._total = 0
        self._labels: dict[object, Any] = {}
        self._callables: dict[StudyAgent, object] = {}
        self._checked: dict[tuple[StudyProblem, int | None], int] = {}
        self._tried: set[tuple[StudyProblem, StudyAgent]] = set()

    def add(self, template: Template) -> None:
        with template.locating():
            tables = template.merged()
            self._total += sum(map(expansion.count, tables))
            if self._total > expansion.MAX_CASES:
                raise expansion.too_many(self._total)
        for table in tables:
            self._add_table(template, {"seed": 0, "bench": {}, "data": {}} | table)

    def _add_table(self, template: Template, table: dict[str, Any]) -> None:
        def section(key: str, parse: Callable[[Any], T], most: float = math.inf) -> list[T]:
            with template.locating(key):
                if key not in table:
                    raise InputError("a template needs this key, or a set that has it")
                if (count := expansion.count(table[key])) > most:
                    raise InputError(f"this expands to {count:,} values, and the most is {most:,}")
                return [parse(value) for value in expansion.expand(table[key])]

        budgets = section("budget", partial(whole_number, "budget", maximum=_MAX_NUMBER))
        seeds = section("seed", partial(whole_number, "seed", minimum=0, maximum=_MAX_NUMBER))
        data = section("data", lambda value: parse_section(Data, value))
        ways = section("bench", lambda value: self._ways(value, data))
        agents = section("agent", self._agent, MAX_VARIANTS)
        problems = section("problem", self._problem, MAX_VARIANTS)
        for (problem, count), agent in itertools.product(problems, agents):
            with template.locating("agent"):
                self._try(problem, agent, budgets[0], ways[0][0][1])
            for budget, seed, way in itertools.product(budgets, seeds, itertools.chain(*ways)):
                key = (problem, agent, budget, seed, way[0])
                if key not in self.cases or self.cases[key].instances < count:
                    self.cases[key] = Case(problem, count, agent, budget, seed, *way)

    def _ways(self, value: object, data: list[Data]) -> list[tuple[Launch | None, float, int]]:
        bench = parse_section(Bench, value)
        launches = [Launch.parse(bench, each) for each in data]
        if launches[0] and not self._can_launch:
            raise Mistake("mpirun's ranks read the study, so it must be a file", "mpi_params")
        return [(launch, bench.timeout, bench.warm_up) for launch in launches]

    def _agent(self, value: object) -> StudyAgent:
        new = StudyAgent.parse(value)
        first = self._labelled("agent", new)
        given = value["name"] if isinstance(value, dict) else value
        # Lambdas, partials and closures share a name, and would pass for duplicates.
        if self._callables.setdefault(new, given) is not given and first.pickled != new.pickled:
            raise Mistake(
                f"two different callables are called {new.label!r}. Give each a label, as in "
                "{'name': search, 'label': 'Ours'}"
            )
        return first

    def _problem(self, value: object) -> tuple[StudyProblem, int]:
        problem, count = StudyProblem.parse(value)
        problem = self._labelled("problem", problem)
        if (problem, count) not in self._checked:
            source = Source(problem)
            self.digests.setdefault(problem, {}).update(source.check(count))
            self.instances[problem] = list(source.names)
            self._checked[problem, count] = count or len(source.names)
        return problem, self._checked[problem, count]

    def _labelled(self, kind: str, new: T) -> T:
        """Reports tell things apart by label, so each has one, and one of its own."""
        label = new.label  # type: ignore[attr-defined]
        if self._labels.setdefault((kind, label), new) != new:
            raise Mistake(f"two different {kind}s have the label {label!r}", "label")
        if (other := self._labels.setdefault(new, label)) != label:
            raise Mistake(f"one {kind} has the labels {other!r} and {label!r}", "label")
        first: T = self._labels[kind, label]
        return first

    def _try(self, problem: StudyProblem, agent: StudyAgent, budget: int, timeout: float) -> None:
        """Agents check their options' values as they start, so start those that have any."""
        if (problem, agent) in self._tried:
            return
        self._tried.add((problem, agent))
        if not agent.load().supports(problem.family):
            raise Mistake(f"{agent.name!r} doesn't support {problem.family} problems")
        if agent.is_installed and agent.options and not problem.is_live:
            job = Job(problem, 0, "", agent, budget, 0, 0, timeout, 0, is_trial=True)
            try:
                isolation.run_isolated(self._origin, job)
            except (RegalError, OSError) as error:
                cause = str(error).removeprefix(f"{agent.label}: ")
                raise Mistake(f"{agent.label}: {cause}") from None
