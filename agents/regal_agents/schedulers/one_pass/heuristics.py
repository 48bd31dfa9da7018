"""The heuristics that `one-pass` runs on each kind of problem, and their order."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from regal_agents.schedulers.heft import heft_keys
from regal_agents.schedulers.list_search.annealer import SearchContext
from regal_agents.schedulers.list_search.initial_solutions import single_device_keys
from regal_agents.schedulers.memory_greedy import memory_greedy
from regal_agents.schedulers.one_device import one_device
from regal_agents.schedulers.one_pass.list_passes import ListPasses, clusters_by_speed
from regal_agents.schedulers.one_pass.splits import (
    even_split_keys,
    fastest_devices_split_keys,
)
from regal_agents.schedulers.recompute import greedy_eviction, sqrt_checkpointing
from regal_env import Evaluator, GraphProblem, Plan
from regal_env.toolkit import Floats

_MAX_HEFT_CLUSTERS = 2


def applicable_heuristics(
    evaluator: Evaluator[Plan], rng: np.random.Generator, *, with_repeats: bool = True
) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield each heuristic's name, and a function that evaluates its plans.

    Those that most often give a good feasible plan come first, for the sake of small budgets.
    Without `with_repeats`, those that recompute are left out.
    """
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    context = SearchContext(evaluator, rng)
    has_limit = problem.memory_limit is not None
    needs_memory = has_limit or problem.objective != "runtime"
    has_choices = problem.hardware.devices > 1 and len(context.reduced.active) > 0
    passes = ListPasses(context) if has_choices and not problem.pipeline else None

    def evaluate(rows: Iterable[Floats]) -> None:
        for row in rows:
            evaluator.evaluate_keys(row[None])

    if problem.recompute and with_repeats:
        yield "greedy-eviction", partial(greedy_eviction, evaluator, rng)
        yield "sqrt-checkpointing", partial(sqrt_checkpointing, evaluator, rng)
    if needs_memory:
        yield "greedy", partial(evaluate, [problem.encode_steps(problem.greedy_steps())])
    elif passes:
        yield "list-scheduling", passes.by_critical_path
    yield "one-device", partial(one_device, evaluator, rng)
    yield "one-device", partial(evaluate, single_device_keys(context))
    yield "heft", partial(evaluate, _heft_keys(problem))
    if not problem.pipeline:
        yield "greedy", partial(evaluate, _greedy_keys(problem))
    yield "memory-greedy", partial(memory_greedy, evaluator, rng)
    if passes:
        if needs_memory:
            yield "list-scheduling", passes.by_critical_path
            for splits in (even_split_keys, fastest_devices_split_keys):
                yield "layer-split", partial(evaluate, splits(problem, context.reduced))
        yield "list-scheduling", passes.following_best_plan


def _heft_keys(problem: GraphProblem) -> Iterator[Floats]:
    """Yield HEFT's plans for all devices, and then for the fastest clusters of a topology."""
    yield from heft_keys(problem)
    for members in clusters_by_speed(problem)[1 : 1 + _MAX_HEFT_CLUSTERS]:
        yield from heft_keys(problem, np.flatnonzero(members).tolist())


def _greedy_keys(problem: GraphProblem) -> Iterator[Floats]:
    for objective in ("runtime", "peak_memory"):
        yield problem.encode(problem.greedy_plan(objective))
