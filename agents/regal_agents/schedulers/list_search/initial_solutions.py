"""Baseline plans, and initial solutions for the two annealers."""

from collections.abc import Iterator, Sequence

import numpy as np

from regal_agents.schedulers.greedy_orders import greedy_order
from regal_agents.schedulers.heft import heft_keys
from regal_agents.schedulers.list_search.annealer import SearchContext
from regal_agents.schedulers.list_search.priority_rule import PriorityRule
from regal_agents.schedulers.memory_greedy import greedy_schedules
from regal_agents.schedulers.send_scheduler import OpSchedule
from regal_env.graph.builders import Steps, is_run, max_transfer_times
from regal_env.toolkit import Floats, Ints

_WINDOW = 16


def greedy_keys(context: SearchContext) -> Floats:
    """Return the keys of the problem's greedy plan, which always meets the `"auto"` limit."""
    return context.problem.encode_steps(context.problem.greedy_steps())


def baseline_keys(context: SearchContext) -> Iterator[Floats]:
    """Yield the keys of the single-device plans, HEFT's plans and the greedy plan.

    Under a memory limit the greedy plan is omitted, because the search has already evaluated it.
    """
    yield from single_device_keys(context)
    yield from heft_keys(context.problem)
    if context.problem.memory_limit is None:
        yield greedy_keys(context)


def single_device_keys(context: SearchContext) -> Iterator[Floats]:
    """Yield the keys of plans that run the ops on one device, in an order for low memory.

    One plan uses the device with the most pinned ops, or else the fastest. Another uses the device
    with the most memory, if that differs.
    """
    problem, tables, reduced = context.problem, context.tables, context.reduced
    count, devices = tables.cost.shape
    order = greedy_order(tables, reduced, np.zeros(count), backwards=True)
    priority = np.ones(count)
    priority[order] = 1 - np.arange(1, len(order) + 1) / (len(order) + 1)
    pins = np.bincount(tables.pinned[tables.pinned >= 0], minlength=devices)
    ranked = np.lexsort((tables.cost.sum(axis=0), -pins))
    for device in dict.fromkeys((ranked[0], ranked[problem.limits[ranked].argmax()])):
        yield problem.key_layout.join(np.arange(devices) == device, priority, 1.0)


def known_schedules(context: SearchContext) -> list[OpSchedule]:
    """Return the schedules of the starting plan and of the best plan so far, where they exist."""
    outcomes = filter(None, (context.evaluator.start, context.evaluator.best))
    return [_schedule_of(context, context.problem.steps_of(each.solution)) for each in outcomes]


def _schedule_of(context: SearchContext, steps: Steps) -> OpSchedule:
    """Return the order and the devices of the ops' first runs. A schedule can't hold repeats."""
    first = np.sort(np.unique(steps.item, return_index=True)[1])
    runs = first[is_run(context.tables, steps.item[first])]
    ops, device = steps.item[runs], np.zeros(len(context.tables.cost), dtype=np.int64)
    device[ops] = steps.device[runs]
    return OpSchedule(ops[np.isin(ops, context.reduced.active)], device)


def randomized_schedules(context: SearchContext) -> Iterator[OpSchedule]:
    """Yield `memory-greedy`'s schedules, and then variants with random biases, without end."""
    sizes, count = context.tables.size, len(context.tables.cost)
    bias = np.zeros(count)
    while True:
        yield from greedy_schedules(context.problem, context.reduced, bias)
        typical = np.median(sizes) if len(sizes) else 0
        bias = context.rng.normal(0, typical * _log_uniform(context, 0.2, 1), count)


def priority_rules(
    context: SearchContext, references: Sequence[OpSchedule]
) -> Iterator[PriorityRule]:
    """Yield a few fixed priority rules, and then rules with random weights, without end.

    A rule's due dates are either the ops' latest start times on the critical path, or their
    estimated finish times in one of the `references`, whose devices the rule may also prefer.
    """
    problem, tables, rng = context.problem, context.tables, context.rng
    count = len(tables.cost)
    by_path, no_preference = problem.critical_path - problem.path_after, np.full(count, -1)
    strict = 1e3 * (tables.cost.max() + max_transfer_times(tables).sum() + 1)
    weights = _weights(wait=1, due=0.3, send=2, affinity=context.mean_op_time)
    yield PriorityRule(by_path, no_preference, weights)
    due_dates = []
    for order, device in references:
        due_dates.append(due_dates_of(context, order))
        weights = _weights(wait=1, due=1, send=2, affinity=strict, window=1)
        yield PriorityRule(due_dates[-1], device, weights)
    while True:
        due, device = by_path, no_preference
        if references and rng.random() < 0.6:
            chosen = int(rng.integers(len(references)))
            due = due_dates[chosen]
            device = references[chosen].device if rng.random() < 0.5 else no_preference
        weights = _weights(
            affinity=context.mean_op_time * _log_uniform(context, 0.3, 300),
            wait=_log_uniform(context, 0.1, 4),
            due=_log_uniform(context, 0.05, 3),
            send=_log_uniform(context, 0.5, 20),
        )
        noise = rng.normal(0, context.mean_op_time * _log_uniform(context, 0.03, 1), count)
        yield PriorityRule(due + noise, device, weights)


def due_dates_of(context: SearchContext, order: Ints) -> Floats:
    """Return each op's finish time if all devices shared the work of an order evenly."""
    cost, due = context.tables.cost, np.zeros(len(context.tables.cost))
    due[order] = cost[order].mean(axis=1).cumsum() / cost.shape[1]
    return due


def _weights(
    *, wait: float, due: float, send: float, affinity: float, window: int = _WINDOW
) -> Floats:
    """Return the weights of the terms by which the list scheduler scores an op on a device.

    They are relative to the weight of the op's start time, which is 1.
    """
    return np.array([wait, 1, due, send, affinity, window], dtype=np.float64)


def _log_uniform(context: SearchContext, low: float, high: float) -> float:
    return float(low * (high / low) ** context.rng.random())
