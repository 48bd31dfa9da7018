"""Choosing the problem instance (case) of a kernel that a live environment tunes next."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from regal_env.core.errors import InputError, whole_number
from regal_env.tuning.kernel import checked_cases

if TYPE_CHECKING:
    from regal_env.tuning.problem import KernelProblem


class Cases:
    """Switches a `KernelProblem` between cases, such as matrix sizes, at each reset.

    Args:
        problem: The problem whose kernel is re-created for each case.
        listed: The keyword arguments of each case. The default is `Kernel.cases`, unless the
            problem was given one of the keywords that those set, in which case it stays as it is.
    """

    def __init__(
        self, problem: "KernelProblem", listed: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self._problem = problem
        self._is_original = True
        if listed is None:
            listed = problem.kernel.cases
            is_fixed = any(problem.options.keys() & case.keys() for case in listed)
            listed = listed if problem.can_change_case and not is_fixed else ()
        self._listed = checked_cases(listed)

    def choose(self, rng: np.random.Generator, wanted: Any = None) -> None:
        """Switch the problem to a case.

        Args:
            rng: Picks a case from the list if `wanted` is None. If the list is empty, the problem
                returns to its original case.
            wanted: The case's keyword arguments, its index in the list, or None.
        """
        keywords = self._keywords(rng, wanted)
        if keywords or not self._is_original:
            self._problem.change_case(**keywords)
            self._is_original = not keywords

    def _keywords(self, rng: np.random.Generator, wanted: Any) -> Mapping[str, Any]:
        count = len(self._listed)
        if isinstance(wanted, Mapping):
            return wanted
        if wanted is None:
            return self._listed[rng.integers(count)] if count else {}
        if whole_number("a case that isn't a dict of keywords", wanted, minimum=0) >= count:
            raise InputError(f"there are {count} cases to choose from, so none has index {wanted}")
        return self._listed[int(wanted)]
