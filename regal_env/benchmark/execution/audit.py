"""Counting the solutions that an agent evaluates without being charged for them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from regal_env.core.agent import Agent
from regal_env.core.evaluator import Evaluator
from regal_env.core.problem import Batch, Problem

UNCHARGED = "uncharged_evaluations"
"""The key of the count in a run's notes, and its column in the results."""

_EVALUATING = (
    *("evaluate", "evaluate_row", "evaluate_keys"),
    *("evaluate_steps", "outcome", "profile"),  # A graph problem's.
    *("evaluate_number", "look_up", "measure", "check", "winner"),  # A tuning problem's.
)
"""A problem's methods that reveal what a solution costs, or whether it works."""
_FREE = ("evaluate_reference", "greedy_plan")
"""These evaluate a solution that the problem fixes, and that the agent can't choose."""

# Methods are replaced on the class, so one run is audited at a time.
_lock = threading.RLock()


def audited(agent: Agent) -> Agent:
    """The same agent, which leaves its count of uncharged evaluations in the run's notes.

    An agent that declares `reads_costs` may use the cost model freely, and is returned as it is.
    """
    if agent.reads_costs:
        return agent
    return _AuditedAgent(agent.search, agent.families, original=agent)


@dataclass(frozen=True, kw_only=True)
class _AuditedAgent(Agent):
    original: Agent

    def __call__(self, evaluator: Evaluator[Any], rng: np.random.Generator, **options: Any) -> None:
        counter = _EvaluationCounter(evaluator)
        try:
            with counter.installed():
                self.original(evaluator, rng, **options)
        finally:  # Most runs end with `SearchOver`.
            evaluator.notes[UNCHARGED] = counter.uncharged


class _CallState(threading.local):
    is_nested = False


class _EvaluationCounter:
    """Counts every evaluation of a problem, to compare with those that the evaluator made."""

    def __init__(self, evaluator: Evaluator[Any]) -> None:
        self._evaluator, self._problem = evaluator, evaluator.problem
        self._charged_before = self._charged()
        self._total = 0
        self._call = _CallState()

    @property
    def uncharged(self) -> int:
        return max(self._total - (self._charged() - self._charged_before), 0)

    def _charged(self) -> int:
        """An abandoned episode is charged but never evaluated, so it pays for nothing else."""
        return self._evaluator.spent - self._evaluator.unfinished

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Wrap the methods of the problem's class. The problem itself can still be pickled."""
        cls = type(self._problem)
        with _lock, ExitStack() as stack:
            for name in (*_EVALUATING, *_FREE):
                if name in vars(cls):
                    stack.callback(setattr, cls, name, vars(cls)[name])
                elif hasattr(cls, name):
                    stack.callback(delattr, cls, name)
                else:
                    continue
                setattr(cls, name, self._counting(getattr(cls, name), is_free=name in _FREE))
            yield

    def _counting(self, method: Callable[..., Any], *, is_free: bool) -> Callable[..., Any]:
        call = self._call

        @wraps(method)
        def counted(problem: Problem[Any], /, *args: Any, **kwargs: Any) -> Any:
            if call.is_nested:  # These methods call each other.
                return method(problem, *args, **kwargs)
            call.is_nested = True
            try:
                result = method(problem, *args, **kwargs)
            finally:
                call.is_nested = False
            # The evaluator decodes a batch's best row on demand, which reveals nothing new.
            is_best_row = args and args[0] is self._evaluator._best
            if not (is_free or is_best_row) and self._is_same_instance(problem):
                self._total += len(result.scores) if isinstance(result, Batch) else 1
            return result

        return counted

    def _is_same_instance(self, other: Problem[Any]) -> bool:
        """A copy of the problem counts. Another graph or recording, as for training, doesn't."""
        return other is self._problem or _digest(other) == _digest(self._problem)


def _digest(problem: Any) -> str:
    source = next(name for name in ("graph", "recording", "kernel") if hasattr(problem, name))
    return str(getattr(problem, source).digest)
