"""A problem: a search space and a cost, with the views that optimizers need."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from regal_env._jit.arrays import Bools, Floats
from regal_env.core.errors import InputError, RegalError

S = TypeVar("S")

_BITS_OF_ONE = np.float64(1).view(np.uint64)


class CannotContinue(RegalError):
    """A problem can evaluate nothing more, as when the disk is full.

    `solve` then warns, and returns the best solution so far if there is one.
    """


@dataclass(frozen=True)
class Parameter:
    """One named dimension of a search space: a choice of `values`, or else a real in [0, 1]."""

    name: str
    values: tuple[Any, ...] | None = None
    ordered: bool = True
    """Whether neighbouring values are alike, as tile sizes are and device numbers aren't."""


@dataclass(frozen=True)
class Outcome(Generic[S]):
    """What one evaluation found."""

    solution: S
    score: float
    """What agents minimise. Every feasible solution scores below every infeasible one."""
    cost: float
    """The objective, in the problem's unit."""
    feasible: bool
    details: Mapping[str, Any] = field(default_factory=dict)


class Batch(NamedTuple):
    """The outcomes of rows of keys, without their solutions. Each array is [row]."""

    scores: Floats
    costs: Floats
    feasible: Bools


class Problem(ABC, Generic[S]):
    """A search space over solutions of type `S`, and their cost, lower being better.

    Nothing here counts evaluations: agents go through an `Evaluator`. A problem is a context
    manager, which releases what it holds on exit.
    """

    family: ClassVar[str]
    """`"graph"` or `"kernel"`. Agents name the families that they support."""
    objective: str = "cost"
    """The name of what is minimized. Agents name the objectives that they support."""

    @property
    @abstractmethod
    def num_keys(self) -> int:
        """The length of a row of random keys."""

    @property
    @abstractmethod
    def parameters(self) -> Sequence[Parameter]:
        """The search space as named parameters."""

    @abstractmethod
    def decode(self, keys: ArrayLike) -> S:
        """The valid solution that one row of keys stands for."""

    @abstractmethod
    def from_parameters(self, values: Mapping[str, Any]) -> S:
        """The valid solution that a value for each parameter stands for."""

    def encode(self, solution: S) -> Floats:
        """A row of keys that decodes to a solution, for searches that start from one."""
        raise InputError(f"a {type(self).__name__} can't give a solution as keys")

    def to_parameters(self, solution: S) -> dict[str, Any]:
        """The parameters' values that stand for a solution, for searches that start from one."""
        raise InputError(f"a {type(self).__name__} can't give a solution as parameters")

    @abstractmethod
    def is_valid(self, solution: S) -> bool:
        """Whether a solution can be evaluated as it is."""

    @abstractmethod
    def evaluate(self, solution: S) -> Outcome[S]:
        """Cost one solution."""

    def evaluate_row(self, keys: ArrayLike) -> Outcome[S]:
        """Cost the solution of one row of keys."""
        return self.evaluate(self.decode(keys))

    def evaluate_keys(self, keys: ArrayLike) -> Batch:
        """Cost each row of keys."""
        outcomes = [self.evaluate_row(row) for row in self.check_keys(keys)]
        return Batch(
            np.array([outcome.score for outcome in outcomes], dtype=np.float64),
            np.array([outcome.cost for outcome in outcomes], dtype=np.float64),
            np.array([outcome.feasible for outcome in outcomes], dtype=np.bool_),
        )

    def sample_keys(self, rng: np.random.Generator, count: int) -> Floats:
        """Rows of keys for solutions drawn without preference."""
        return rng.random((count, self.num_keys))

    @property
    def num_solutions(self) -> int | None:
        """How many valid solutions there are, if they are listed.

        Listed solutions have an `identity`, by which a run answers repeats from memory.
        """
        return None

    def identity(self, solution: S) -> Hashable:
        """A value that is equal for solutions that are evaluated as the same one."""
        return solution

    def begin_run(self, rng: np.random.Generator) -> None:
        """Forget earlier runs. A problem that draws noise draws it from `rng`."""

    def preparing(self, solutions: Sequence[S]) -> AbstractContextManager[None]:
        """A context in which each of these listed solutions is evaluated. Work can start early."""
        return nullcontext()

    def confirm(self, ranked: Sequence[Outcome[S]]) -> Outcome[S]:
        """The outcome to report, of a run's outcomes, best first. Noisy problems measure again."""
        return ranked[0]

    def finish_run(self, best: Outcome[S], outcomes: Sequence[Outcome[S]]) -> Outcome[S]:
        """Add facts about a whole run to its best outcome, and warn about any that are suspect.

        Args:
            best: The outcome that `confirm` returned.
            outcomes: The run's outcomes in the order of evaluation, if solutions are listed.

        Returns:
            The outcome to report.
        """
        return best

    def history_rows(self, outcomes: Sequence[Outcome[S]]) -> Iterable[Mapping[str, Any]] | None:
        """Describe a run's evaluations for `Result.history`.

        Args:
            outcomes: The run's outcomes in the order of evaluation, if solutions are listed.

        Returns:
            A row for each outcome, in an iterable that can be pickled and read repeatedly, or None
            if the problem doesn't keep every evaluation.
        """
        return None

    def explain_infeasible(self, best: Outcome[S]) -> str:
        """What to tell a user whose run found nothing feasible."""
        return "no feasible solution was found"

    def key_rows(self, keys: ArrayLike) -> Floats:
        """`keys` as a contiguous [row, key] array, if they have that shape."""
        rows = np.ascontiguousarray(keys, dtype=np.float64)
        if rows.ndim != 2 or rows.shape[1] != self.num_keys:
            raise InputError(f"keys must have the shape (rows, {self.num_keys}), not {rows.shape}")
        return rows

    def check_keys(self, keys: ArrayLike) -> Floats:
        """`key_rows`, if they also lie in [0, 1]."""
        rows = self.key_rows(keys)
        # By their bits, NaN and all that has a minus sign is above 1, so one pass clears most.
        is_clear = rows.view(np.uint64).max(initial=0) <= _BITS_OF_ONE
        if not (is_clear or (rows.min() >= 0 and rows.max() <= 1)):
            raise InputError(f"keys must lie in [0, 1]; these span {rows.min()} to {rows.max()}")
        return rows

    def close(self) -> None:
        """Release processes and devices. They are taken again if the problem is used again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
