"""Counting the evaluations that an agent makes outside its budget, by bypassing the evaluator."""

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Any

import numpy as np

from regal_env.core.agent import Agent
from regal_env.core.evaluator import Evaluator
from regal_env.core.family import find_family
from regal_env.core.problem import Batch, Problem

UNCHARGED = "uncharged_evaluations"
"""The key under which the count is kept in a run's notes, and its column name in the results."""
READS_COSTS = "reads_costs"
"""The note by which an agent declares that it read the cost model in this particular run."""

_EVALUATING_METHODS = ("evaluate", "evaluate_row", "evaluate_keys")
"""The methods of `Problem` that reveal a solution's cost. A family names its problems' others."""

# Methods are replaced on the class, so one run is audited at a time.
_lock = threading.RLock()


def audited(agent: Agent) -> Agent:
    """Wrap an agent so that it records its number of out-of-budget evaluations in the run's notes.

    An agent that declares `reads_costs` may use the cost model freely, and is returned unchanged.
    No count is recorded either for a run in which the agent sets the note `reads_costs`.
    """
    if agent.reads_costs:
        return agent
    declarations = {each.name: getattr(agent, each.name) for each in fields(Agent)}
    return _AuditedAgent(**declarations, original=agent)


@dataclass(frozen=True, kw_only=True)
class _AuditedAgent(Agent):
    original: Agent

    def __call__(self, evaluator: Evaluator[Any], rng: np.random.Generator, **options: Any) -> None:
        counter = _EvaluationCounter(evaluator)
        try:
            with counter.installed():
                self.original(evaluator, rng, **options)
        finally:  # Most runs end with `SearchOver`.
            if evaluator.notes.get(READS_COSTS) is not True:
                evaluator.notes[UNCHARGED] = counter.uncharged


class _CallState(threading.local):
    is_nested = False


class _EvaluationCounter:
    """Counts all evaluations of a problem, to compare them with those charged to the budget."""

    def __init__(self, evaluator: Evaluator[Any]) -> None:
        self._evaluator, self._problem = evaluator, evaluator.problem
        self._family = find_family(self._problem.family)
        self._charged_before = self._charged()
        self._total = 0
        self._call = _CallState()

    @property
    def uncharged(self) -> int:
        return max(self._total - (self._charged() - self._charged_before), 0)

    def _charged(self) -> int:
        """Count the charged evaluations, excluding abandoned episodes, which evaluate nothing."""
        return self._evaluator.spent - self._evaluator.unfinished

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Temporarily patch the problem's class. Patching the instance would break pickling."""
        free = self._family.free_methods
        with _lock, ExitStack() as stack:
            for path in {*_EVALUATING_METHODS, *self._family.evaluating_methods, *free}:
                part, _, name = path.rpartition(".")
                owner = getattr(self._problem, part, None) if part else self._problem
                cls = type(owner)
                if name in vars(cls):
                    stack.callback(setattr, cls, name, vars(cls)[name])
                elif hasattr(cls, name):
                    stack.callback(delattr, cls, name)
                else:
                    continue
                is_ours = partial(operator.is_, owner) if part else self._is_same_instance
                setattr(cls, name, self._counting(getattr(cls, name), is_ours, path in free))
            yield

    def _counting(
        self, method: Callable[..., Any], is_ours: Callable[[Any], bool], is_free: bool
    ) -> Callable[..., Any]:
        call = self._call

        @wraps(method)
        def counted(owner: object, /, *args: Any, **kwargs: Any) -> Any:
            if call.is_nested:  # These methods call each other.
                return method(owner, *args, **kwargs)
            call.is_nested = True
            try:
                result = method(owner, *args, **kwargs)
            finally:
                call.is_nested = False
            # The evaluator decodes a batch's best row on demand, which reveals nothing new.
            is_best_row = args and args[0] is self._evaluator._best
            if not (is_free or is_best_row) and is_ours(owner):
                self._total += len(result.scores) if isinstance(result, Batch) else 1
            return result

        return counted

    def _is_same_instance(self, other: Problem[Any]) -> bool:
        """Return True for the problem or a copy, and False for another, as used in training."""
        digest = self._family.digest
        return other is self._problem or digest(other) == digest(self._problem)
