"""Problem families: how studies, `make_env` and the conformance checks handle a kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Protocol, TypeVar

from regal_env.core.errors import InputError
from regal_env.core.problem import Outcome, Problem
from regal_env.core.registry import Registry
from regal_env.core.solve import Result

FAMILIES = Registry(
    "problem family",
    "regal_env.families",
    built_in={
        "graph": "regal_env.graph.family:GraphFamily",
        "kernel": "regal_env.tuning.family:KernelFamily",
    },
)

Catalog = tuple[Sequence[str], Callable[[str], dict[str, Any]]]
"""A section of `regal-env list`: the names in it, and a function that describes a name.

A description has a one-line `summary`. Its other entries are lists of text, such as `options`.
"""


class ProblemLoader(ABC):
    """Opens the problem instances that one `problem` table of a study describes.

    In `problem = { graphs = "models-v1", devices = 4 }`, the key `graphs` selects the loader, its
    value is the source, and the other entries are the settings. A subclass must define `key` and
    `open`. The constructor must not read files, because reports also create loaders.

    Args:
        source: The key's value: a name or a path, relative to the current folder.
        settings: The table's other entries, except `label` and `count`.

    Attributes:
        key: The key of a study's `problem` table that selects this loader.
        reserves_key: Whether no other family may use `key`. If it is false, this loader gets only
            the tables that select no other.
        accepts_list: Whether the source may be a list of names or paths.
        is_live: Whether costs are measured on real hardware, and so aren't reproducible. A study
            makes such runs last, on a newly opened problem and without a warm-up run, and
            `validate_runs` skips them.
        settings_in_title: The settings that `label` and `title` already express. All others are
            listed after them in parentheses.
        bound_name: What reports call the value of `Family.bound`, in the middle of a sentence.
    """

    key: ClassVar[str]
    reserves_key: ClassVar[bool] = True
    accepts_list: ClassVar[bool] = False
    is_live: ClassVar[bool] = False
    settings_in_title: ClassVar[Sequence[str]] = ()
    bound_name: ClassVar[str] = "the lower bound"

    def __init__(self, source: Any, settings: dict[str, Any]) -> None:
        self.source, self.settings = source, settings

    @classmethod
    def reads(cls, keys: Collection[str]) -> bool:
        """Tell whether a `problem` table is for this loader.

        Args:
            keys: The table's keys.

        Returns:
            By default, whether `key` is one of them.
        """
        return cls.key in keys

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Rewrite a `problem` table so that equivalent tables are stored as the same problem.

        Args:
            table: The table as the study gives it, without `label` and `count`.

        Returns:
            The table to store, for example without settings that have their default values.
        """
        return table

    @property
    def names(self) -> Sequence[str]:
        """The unique names of the instances. By default each source is one instance."""
        return self.source if isinstance(self.source, list) else [self.source]

    @abstractmethod
    def open(self, position: int, /, **settings: Any) -> Problem[Any]:
        """Create the problem for one instance.

        Args:
            position: The instance's index in `names`.
            **settings: The settings to use, in place of `self.settings`. To find out which setting
                is wrong, a study tries again with each one omitted.

        Returns:
            The problem.

        Raises:
            InputError: If the instance can't be read, or a setting is wrong.
        """

    def digests(self, count: int | None) -> dict[str, str] | None:
        """Compute the instances' digests, if that is possible without opening their problems.

        Args:
            count: How many of the first instances the study uses, or None for all.

        Returns:
            `Family.digest` by instance name, where instances that can't change may be omitted. With
                None, which is the default, the study opens every instance to get its digest.
        """
        return None

    def best_known(self, names: Sequence[str]) -> Mapping[str, float]:
        """Look up the lowest costs that are known, which a report does whenever it is made.

        Args:
            names: Some of the instances' names.

        Returns:
            The best known cost of each of these instances that has one. By default none has.
        """
        return {}

    def reserve(self, problem: Any) -> AbstractContextManager[object]:
        """Get exclusive use of the hardware that a live problem measures on.

        Args:
            problem: A problem that `open` returned.

        Returns:
            A context manager, which a study holds for one whole run.
        """
        return nullcontext()

    @property
    def label(self) -> str:
        """The problem's default label in a store and its results. By default it is the source."""
        return ", ".join(self.source) if isinstance(self.source, list) else str(self.source)

    @property
    def title(self) -> str:
        """The problem's heading in a report. By default it is the same as `label`."""
        return self.label

    @property
    def cost_description(self) -> str:
        """The cost's name and unit for reports, such as `"kernel time, in milliseconds"`."""
        return "cost"


class AgentUnderTest(Protocol):
    """The agent that a family's conformance check is given, together with its options."""

    @property
    def objectives(self) -> Sequence[str]:
        """The family's objectives that the agent supports. There is at least one."""

    def solve(self, problem: Problem[Any], budget: int = 0, **more: Any) -> Result[Any]:
        """Run the agent on a problem.

        Args:
            problem: The problem to solve.
            budget: The number of evaluations. With 0, the budget given to `check_agent` is used.
            **more: Further arguments of `regal_env.solve`, such as `start` or `seed`.

        Returns:
            The run's result.
        """


class Family(ABC):
    """A kind of problem, such as graph scheduling or kernel tuning.

    `solve` accepts any `Problem`. To use a new kind of problem with `make_env`, `check_agent`,
    studies and reports too, subclass this and pass the class to `register_family`, or name it in
    the entry-point group `regal_env.families`. A subclass must define `name`, `loaders`, `digest`
    and `example_problem`, and is instantiated without arguments.

    Attributes:
        name: The value of `Problem.family` for this family's problems.
        loaders: One `ProblemLoader` class for each key by which a study can name a problem. If a
            table has several such keys, the first loader wins, and the built-in families come
            first.
        default_env: The environment that `make_env` uses by default, as a Gymnasium id or a class.
            The class needs a `family` attribute, a class method that creates it,
            `from_evaluator(evaluator, **options)`, and the options' names as `space_arguments`.
        evaluating_methods: The problem's methods that reveal a solution's cost, in addition to
            those of `Problem`. An agent's direct calls to them count as evaluations outside its
            budget. A name such as `"pipeline.loads"` is a method of one of the problem's parts.
        free_methods: The problem's methods that evaluate a fixed solution, which the agent can't
            choose. Calls to them aren't counted.
        unstored_details: The keys of `Result.details` that are too large to store for every run.
        uses_numba: Whether runs compile code with numba, which then doesn't count toward a timeout.
        baseline_agent: The name of a fast, deterministic agent that reports always show, whether
            or not a study lists it. It runs once on each instance.
    """

    name: ClassVar[str]
    loaders: ClassVar[Sequence[type[ProblemLoader]]]
    default_env: ClassVar[str | type | None] = None
    evaluating_methods: ClassVar[Sequence[str]] = ()
    free_methods: ClassVar[Sequence[str]] = ()
    unstored_details: ClassVar[Sequence[str]] = ()
    uses_numba: ClassVar[bool] = False
    baseline_agent: ClassVar[str | None] = None

    @property
    def objectives(self) -> Sequence[str]:
        """The values that `Problem.objective` can have in this family."""
        return (Problem.objective,)

    @abstractmethod
    def digest(self, problem: Any) -> str:
        """Compute a hash of a problem's data, by which a store detects a changed instance.

        Args:
            problem: A problem of this family.

        Returns:
            Text that is the same, in every process, for problems with the same data.
        """

    def bound(self, problem: Any) -> float | None:
        """Return a cost that no solution can beat, from which reports measure optimality gaps.

        Args:
            problem: A problem of this family.

        Returns:
            A lower bound or the optimum. With None, reports use the best cost that any run found.
        """
        return None

    def tight_bound(self, problem: Any) -> float | None:
        """Return a bound that is at least as high as `bound`, and may take longer to compute.

        If the family has a `baseline_agent`, this is computed with it, once for each instance.

        Args:
            problem: A problem of this family.

        Returns:
            A lower bound. By default it is `bound`.
        """
        return self.bound(problem)

    def may_be_refused(self, problem: Any) -> bool:
        """Tell whether an agent that supports a problem's objective may still refuse the problem.

        Args:
            problem: A problem of this family.

        Returns:
            True if a study should start each installed agent on it once, so that a refusal is
                reported before any run is made. By default it is False.
        """
        return False

    def encode_solution(self, solution: Any) -> Any:
        """Convert a solution to the form in which a study stores it.

        Args:
            solution: A solution of one of this family's problems.

        Returns:
            A value that JSON can represent. By default it is the solution itself.
        """
        return solution

    def decode_solution(self, stored: Any) -> Any:
        """Convert a stored solution back, as the inverse of `encode_solution`.

        Args:
            stored: The parsed JSON value.

        Returns:
            The solution.
        """
        return stored

    def reevaluate(self, problem: Any, solution: Any) -> Outcome[Any]:
        """Evaluate a stored solution again, without noise, for `validate_runs`.

        Args:
            problem: The problem that the solution was found for.
            solution: The decoded solution.

        Returns:
            The outcome, whose cost and feasibility should equal the stored ones.

        Raises:
            InputError: If the solution isn't valid for the problem.
        """
        outcome: Outcome[Any] = problem.evaluate(solution)
        return outcome

    @abstractmethod
    def example_problem(self, objective: str) -> Problem[Any]:
        """Create the small, deterministic problem on which `check_agent` runs the common checks.

        Args:
            objective: One of `objectives`.

        Returns:
            A new problem.
        """

    def snapshot(self, problem: Any) -> object:
        """Capture a problem's data, so that `check_agent` can detect an agent that modifies it.

        Args:
            problem: A problem that `example_problem` returned.

        Returns:
            A value to compare before and after a run. By default it is the problem's digest.
        """
        return self.digest(problem)

    def checks(self) -> Sequence[Callable[[AgentUnderTest], None]]:
        """Return the conformance checks that are specific to this family.

        Returns:
            Functions that take an `AgentUnderTest`, and raise if it misbehaves. Each check is
                reported under its function's name.
        """
        return ()

    def feature_checks(self) -> Mapping[str, Sequence[Callable[[AgentUnderTest], None]]]:
        """Return the conformance checks for agents that declare one of the optional features.

        Returns:
            For each name in `Agent.features` that has checks, functions like those of `checks`.
        """
        return {}

    def catalogs(self) -> Mapping[str, Catalog]:
        """Return the sections that this family adds to `regal-env list`.

        Returns:
            For each section's title, the names in it and a function that describes a name. A
                description is a dict with a one-line `summary`, and optionally lists of text.
        """
        return {}


FamilyClass = TypeVar("FamilyClass", bound=type[Family])


def register_family(family: FamilyClass) -> FamilyClass:
    """Register a problem family in this process. This can be used as a class decorator.

    A study sends the class to its worker processes, so it may be defined in a script or a notebook.
    The `regal-env` command finds families through the entry-point group `regal_env.families`.

    Args:
        family: A subclass of `Family`.

    Returns:
        The same class.

    Raises:
        InputError: If the class is incomplete, an installed family has its name, or another family
            has one of its loaders' keys.
    """
    new = _instantiate(family)
    keys = {loader.key for loader in new.loaders}
    for other in (find_family(name) for name in FAMILIES.names() if name != new.name):
        if taken := keys & {loader.key for loader in other.loaders if loader.reserves_key}:
            raise InputError(f"the family {other.name!r} already has the study key {min(taken)!r}")
    FAMILIES.register(new.name, family)
    return family


def find_family(name: str) -> Family:
    """Look up a built-in, installed or registered problem family.

    Args:
        name: The family's name, which is also its problems' `family`.

    Returns:
        An instance of the family's class.

    Raises:
        InputError: If there is no such family, or it can't be imported.

    Examples:
        >>> [loader.key for loader in find_family("kernel").loaders]
        ['recording', 'kernel']
    """
    family = _instantiate(FAMILIES.find(name))
    if family.name != name:
        raise InputError(f"the entry point {name!r} refers to a family named {family.name!r}")
    return family


def _instantiate(family: object) -> Family:
    if not (isinstance(family, type) and issubclass(family, Family)):
        raise InputError(f"a problem family is a subclass of Family, not {family!r}")
    missing = [name for name in ("name", "loaders") if not hasattr(family, name)]
    if missing := missing + sorted(family.__abstractmethods__):
        raise InputError(f"the problem family {family.__name__} must define {', '.join(missing)}")
    return family()
