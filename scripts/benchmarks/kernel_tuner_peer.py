"""Kernel Tuner's strategies as agents, so that one evaluator counts for them and for ours.

They run as shipped, with their default options, on its own search space. Only its runner is
replaced. It needs `pip install kernel_tuner`, and follows the internals of version 1.5.
"""

import random
import warnings
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from kernel_tuner.interface import Options, strategy_map
from kernel_tuner.searchspace import Searchspace
from kernel_tuner.util import RuntimeFailedConfig, TuningBudget

from regal_env import Evaluator, ReplayProblem

# Told the budget, these two would leave some unspent: one cools off after three quarters of it, and
# the other counts repeats and invalid configurations. They are told more, and stopped in time.
_STRETCH = {"simulated_annealing": 4 / 3, "dual_annealing": 100}


class _Runner:
    """Charges as Kernel Tuner's own does: once for each new valid configuration."""

    dev = SimpleNamespace(max_threads=2**30)

    def __init__(self, evaluator: Evaluator[Any], names: Sequence[str]) -> None:
        self._evaluator, self._names = evaluator, names
        self._known: dict[tuple[Any, ...], dict[str, Any]] = {}

    def run(self, configs: Sequence[Sequence[Any]], options: Any) -> list[dict[str, Any]]:
        for values in map(tuple, configs):
            if values not in self._known:  # So its repeats can't get it stopped as idle.
                config = dict(zip(self._names, values, strict=True))
                assert self._evaluator.problem.is_valid(config)
                outcome = self._evaluator.outcome(config)
                found = (
                    {"time": outcome.cost}
                    if outcome.feasible
                    else {"__error__": RuntimeFailedConfig()}
                )
                self._known[values] = config | found
                options.budget.add_evaluations(1)
        return [dict(self._known[tuple(values)]) for values in configs]

    def add_strategy_time(self, seconds: float) -> None:
        """The evaluator keeps the time."""

    def available_parallelism(self) -> int:
        return 1


@lru_cache(maxsize=1)
def _as_cache(problem: ReplayProblem) -> dict[str, Any]:
    """As in a cache file of the recording: only the values that were measured."""
    values = {name: problem.recording.measured_values(name) for name in problem.space.values}
    return {"tune_params": values, "cache": dict(enumerate(problem.space))}


def search_space(problem: ReplayProblem) -> Any:
    """One for each run, as its memory of neighbours would lead a run along earlier ones' paths."""
    return Searchspace(None, None, None, from_cache=_as_cache(problem))


def search(
    evaluator: Evaluator[Any], rng: np.random.Generator, *, strategy: str, space: Any
) -> None:
    seed = int(rng.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    budget = evaluator.remaining
    options = Options(
        tune_params=space.tune_params,
        restrictions=[],
        objective=["time"],
        objective_higher_is_better=[False],
        strategy_options=Options(max_fevals=round(budget * _STRETCH.get(strategy, 1))),
        max_fevals=budget,
        budget=TuningBudget(None, budget),
        verbose=False,
    )
    with warnings.catch_warnings(action="ignore"):
        strategy_map[strategy].tune(space, _Runner(evaluator, space.param_names), options)
