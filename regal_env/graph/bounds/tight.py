"""The tight lower bound of each built-in objective, as the best of the bounds that apply."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import sum_lists
from regal_env.graph.bounds.heads import compute_heads, energetic_bound
from regal_env.graph.bounds.liveness import Liveness
from regal_env.graph.bounds.loads import compute_load_bound, measure_work, pigeonhole_bound
from regal_env.graph.bounds.recomputation import least_extra_work, least_peak_with_recomputation
from regal_env.graph.bounds.segments import with_segment_lags
from regal_env.graph.bounds.task_graph import build_task_graph, least_send_times
from regal_env.graph.sim.bounds import worst_runtime
from regal_env.graph.sim.tables import Tables

ROUNDING_MARGIN = 1e-9
"""A bound on time is lowered by this fraction, as it and the simulator add in different orders."""
_MAX_TIME = 1e200


class BoundContext(NamedTuple):
    """What the bounds read of a problem.

    Attributes:
        tables: The problem's arrays.
        order: The ops in a topological order.
        limits: Each device's memory limit in bytes, or None for no limit.
        may_repeat: `[op]` Whether a plan may run the op more than once.
        recompute: Whether plans may repeat ops and sends.
    """

    tables: Tables
    order: Ints
    limits: Sequence[int | None]
    may_repeat: Bools
    recompute: bool


def runtime_bound(context: BoundContext) -> float:
    """Return a lower bound on the runtime of the feasible plans."""
    tables, cost = context.tables, _allowed_costs(context)
    graph = with_segment_lags(
        build_task_graph(tables, cost, context.order, context.recompute), tables
    )
    least_send = least_send_times(tables)
    heads = compute_heads(graph, least_send)
    tails = compute_heads(graph.mirrored(), least_send)[::-1]
    bound = max(
        float((heads + graph.cost.min(axis=1) + tails).max()),
        energetic_bound(heads, tails, measure_work(graph.cost)),
        compute_load_bound(cost, tables.leader),
    )
    if context.recompute and None not in context.limits:
        capacity = sum(filter(None, context.limits)) - int(tables.persistent.sum())
        work, liveness = measure_work(cost), Liveness(tables, context.order)
        extra = least_extra_work(liveness, context.may_repeat, work.amounts, capacity)
        bound = max(bound, (float(work.amounts.sum()) + extra) / work.rate)
    return _round_time(bound, tables)


def throughput_bound(context: BoundContext) -> float:
    """Return a lower bound on the time per sample of the feasible plans."""
    bound = compute_load_bound(_allowed_costs(context), context.tables.leader)
    return _round_time(bound, context.tables)


def memory_bound(context: BoundContext) -> int:
    """Return a lower bound on the peak memory of the feasible plans."""
    tables, liveness = context.tables, Liveness(context.tables, context.order)
    if context.recompute:
        live = least_peak_with_recomputation(liveness, context.may_repeat)
    else:
        live = liveness.least_peak()
    return max(
        _fullest_share(live + int(tables.persistent.sum()), context.limits),
        int(_local_needs(tables).max()),
        int(pigeonhole_bound(_colocated_persistent(tables), len(context.limits))),
    )


_BOUNDS: dict[str, Callable[[BoundContext], float]] = {
    "runtime": runtime_bound,
    "peak_memory": memory_bound,
    "throughput": throughput_bound,
}


def tight_bound(objective: str, context: BoundContext) -> float | None:
    """Return an objective's bound, or None if it isn't built in or its times could overflow."""
    if objective != "peak_memory":
        with np.errstate(over="ignore", invalid="ignore"):
            if not worst_runtime(context.tables) < _MAX_TIME:
                return None
    return _BOUNDS[objective](context) if objective in _BOUNDS else None


def _colocation_sets(tables: Tables) -> Ints:
    """Return `[op]` a label that ops share if a group or their pins put them on one device."""
    return np.where(tables.pinned >= 0, len(tables.leader) + tables.pinned, tables.leader)


def _colocated_persistent(tables: Tables) -> Ints:
    totals = np.zeros(sum(tables.cost.shape), dtype=np.int64)
    np.add.at(totals, _colocation_sets(tables), tables.persistent)
    return totals


def _local_needs(tables: Tables) -> Ints:
    """Return `[op]` the bytes in use on an op's device while it runs.

    They include the persistent memory of the ops that must be on the same device. Any other input
    is either a copy, or comes with its producer's persistent memory.
    """
    label, producer = _colocation_sets(tables), tables.producer[tables.inputs]
    size = tables.size[tables.inputs]
    unbound = np.minimum(tables.sent_size[tables.inputs], size + tables.persistent[producer])
    inputs = np.where(label[producer] == label[tables.readers], size, unbound)
    own = tables.output_size + tables.temporary + _colocated_persistent(tables)[label]
    return own + sum_lists(tables.input_start, inputs)


def _allowed_costs(context: BoundContext) -> Floats:
    """Return the costs, made infinite where a pin or a memory limit rules the device out."""
    tables = context.tables
    pinned, devices = tables.pinned[:, None], np.arange(len(context.limits))
    is_allowed = (pinned < 0) | (pinned == devices)
    limits = np.array([limit or 2**63 - 1 for limit in context.limits])
    needs = np.zeros_like(tables.leader)
    np.maximum.at(needs, tables.leader, _local_needs(tables))
    fits = is_allowed & (needs[tables.leader, None] <= limits)
    return np.where(fits if fits.any(axis=1).all() else is_allowed, tables.cost, np.inf)


def _fullest_share(total: int, limits: Sequence[int | None]) -> int:
    """Return the least that the fullest device holds of a total, if none exceeds its limit."""
    remaining, even_share = len(limits), -(-total // len(limits))
    for limit in sorted(filter(None, limits)):
        if limit * remaining < total:
            total, remaining = total - limit, remaining - 1
    # If the total exceeds all the limits together, no plan is feasible, and they are ignored.
    return -(-total // remaining) if remaining else even_share


def _round_time(bound: float, tables: Tables) -> float:
    """Allow for rounding errors, and then round up if every plan's cost is a whole number."""
    bound *= 1 - ROUNDING_MARGIN
    times = tables.cost, tables.send_time
    is_whole = not len(tables.pair_costs) and all((each % 1 == 0).all() for each in times)
    return float(math.ceil(bound)) if is_whole else bound
