"""Where the search begins: whole plans to beat, and starts for its two annealers."""

from collections.abc import Iterator, Sequence

import numpy as np

from regal_agents.schedulers.arrangement import Arrangement
from regal_agents.schedulers.greedy_orders import greedy_order
from regal_agents.schedulers.heft import heft_keys
from regal_agents.schedulers.list_search.dispatch import Guide
from regal_agents.schedulers.list_search.walk import Search
from regal_agents.schedulers.memory_greedy import greedy_arrangements
from regal_env.graph.builders import Steps
from regal_env.toolkit import Floats

_WINDOW = 16


def safe_plan(search: Search) -> Floats:
    """The keys of the greedy plan that the `"auto"` limit lets through."""
    return search.problem.encode_steps(search.problem.greedy_steps())


def plain_plans(search: Search) -> Iterator[Floats]:
    """Keys for one device, for HEFT's plans, and for the greedy plan unless a limit put it first.

    The device is the one that most pins name, or else the fastest; and also the largest.
    """
    problem, tables, outline = search.problem, search.tables, search.outline
    count, devices = tables.cost.shape
    order = greedy_order(tables, outline, np.zeros(count), backwards=True)
    priority = np.ones(count)
    priority[order] = 1 - np.arange(1, len(order) + 1) / (len(order) + 1)
    pins = np.bincount(tables.pinned[tables.pinned >= 0], minlength=devices)
    ranked = np.lexsort((tables.cost.sum(axis=0), -pins))
    for device in dict.fromkeys((ranked[0], ranked[problem.limits[ranked].argmax()])):
        device_keys = np.tile(np.arange(devices) == device, count)
        yield np.concatenate((device_keys, priority, np.ones(len(tables.size) * devices)))
    yield from heft_keys(problem)
    if problem.memory_limit is None:
        yield safe_plan(search)


def known_arrangements(search: Search) -> list[Arrangement]:
    """Those of the user's start, and of the best plan so far."""
    outcomes = filter(None, (search.evaluator.start, search.evaluator.best))
    return [_arrangement_of(search, search.problem.steps_of(each.solution)) for each in outcomes]


def _arrangement_of(search: Search, steps: Steps) -> Arrangement:
    count = len(search.tables.cost)
    ops, device = steps.item[steps.item < count], np.zeros(count, dtype=np.int64)
    device[ops] = steps.device[steps.item < count]
    return Arrangement(ops[np.isin(ops, search.outline.active)], device)


def arrangements(search: Search) -> Iterator[Arrangement]:
    """`memory-greedy`'s, and then endless variations."""
    sizes, count = search.tables.size, len(search.tables.cost)
    bias = np.zeros(count)
    while True:
        yield from greedy_arrangements(search.problem, search.outline, bias)
        typical = np.median(sizes) if len(sizes) else 0
        bias = search.rng.normal(0, typical * _log_uniform(search, 0.2, 1), count)


def guides(search: Search, followed: Sequence[Arrangement]) -> Iterator[Guide]:
    """Endless guides of random weights, which follow the critical path or an arrangement."""
    problem, tables, rng = search.problem, search.tables, search.rng
    count, devices = tables.cost.shape
    by_path, anywhere = problem.critical_path - problem.path_after, np.full(count, -1)
    strict = 1e3 * (tables.cost.max() + tables.send_time.sum() + 1)
    yield Guide(by_path, anywhere, _weights(wait=1, due=0.3, send=2, loyalty=search.op_time))
    dues = []
    for order, device in followed:
        dues.append(np.zeros(count))
        dues[-1][order] = tables.cost[order].mean(axis=1).cumsum() / devices
        yield Guide(dues[-1], device, _weights(wait=1, due=1, send=2, loyalty=strict, window=1))
    while True:
        due, device = by_path, anywhere
        if followed and rng.random() < 0.6:
            chosen = int(rng.integers(len(followed)))
            due, device = dues[chosen], followed[chosen].device if rng.random() < 0.5 else anywhere
        weights = _weights(
            loyalty=search.op_time * _log_uniform(search, 0.3, 300),
            wait=_log_uniform(search, 0.1, 4),
            due=_log_uniform(search, 0.05, 3),
            send=_log_uniform(search, 0.5, 20),
        )
        noise = rng.normal(0, search.op_time * _log_uniform(search, 0.03, 1), count)
        yield Guide(due + noise, device, weights)


def _weights(
    *, wait: float, due: float, send: float, loyalty: float, window: int = _WINDOW
) -> Floats:
    """In `Guide`'s order. That of the start is 1, and the others are measured against it."""
    return np.array([wait, 1, due, send, loyalty, window], dtype=np.float64)


def _log_uniform(search: Search, low: float, high: float) -> float:
    return float(low * (high / low) ** search.rng.random())
