"""Bounds on memory and on extra work that hold when ops may be recomputed, in any order.

When an op first starts, its ancestors have run and its descendants haven't. A tensor that has been
produced and is still needed is either kept in memory, or its producer is repeated later, whose
inputs are then needed in turn. With a price per byte kept, the cheapest choice is a minimum cut.
"""

import math
from itertools import islice

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env.graph.bounds.liveness import FIRST_NODE, SINK, SOURCE, Liveness, Moment, maximum_flow

_NUM_MOMENTS = 3
_MAX_OVERLAP = 0.9  # Moments that share more of their bytes than this give much the same bound.
_NUM_PRICES = 16
_PRICE_RANGE = (math.log(1e-4), math.log(1e3))  # relative to the graph's work per byte


def least_peak_with_recomputation(liveness: Liveness, may_repeat: Bools) -> int:
    """Bound the peak of the bytes that aren't persistent, however much is recomputed."""
    repeat_cost, most = np.where(may_repeat, 0.0, np.inf), float(liveness.size.sum())
    bound = 0
    promising = (op for op, certain in liveness.demanding_ops() if certain > bound)
    for op in islice(promising, liveness.max_cuts):
        moment = liveness.moment(op)
        kept = _cheapest_choice(liveness, moment, repeat_cost, 1.0, most)
        bound = max(bound, _held_bytes(liveness, moment) + int(kept))
    return bound


def least_extra_work(liveness: Liveness, may_repeat: Bools, work: Floats, capacity: int) -> float:
    """Bound the work of the repeats, if at most `capacity` bytes that aren't persistent fit.

    This is a Lagrangian relaxation. At any price, a feasible plan's repeats plus the price of its
    kept bytes are at least the minimum cut, and it keeps no more than the free bytes.
    """
    repeat_cost, total = np.where(may_repeat, work, np.inf), float(work.sum())
    if not total:
        return 0.0
    moments = _dissimilar_moments(liveness, capacity)
    bounds = (_best_relaxation(liveness, each, repeat_cost, total, capacity) for each in moments)
    return max([0.0, *bounds])


def _best_relaxation(
    liveness: Liveness, moment: Moment, repeat_cost: Floats, total_work: float, capacity: int
) -> float:
    """Search for the price that gives the highest bound, which is concave in the price."""
    from scipy.optimize import minimize_scalar  # Importing SciPy is slow.

    free, needed = capacity - _held_bytes(liveness, moment), liveness.certain_bytes(moment)
    if free < 0:  # No plan is feasible.
        return 0.0

    def negated_bound(log_price: float) -> float:
        price = math.exp(log_price) * total_work / needed
        return price * free - _cheapest_choice(liveness, moment, repeat_cost, price, price * needed)

    options = {"maxiter": _NUM_PRICES, "xatol": 1e-3}
    found = minimize_scalar(negated_bound, bounds=_PRICE_RANGE, method="bounded", options=options)
    return -float(found.fun)


def _dissimilar_moments(liveness: Liveness, capacity: int) -> list[Moment]:
    """Choose moments that need too much memory without recomputation, and differ in what for."""
    chosen: list[tuple[Moment, Bools]] = []
    count = min(_NUM_MOMENTS, liveness.max_cuts // 4)  # Each takes `_NUM_PRICES` cuts.
    for op, certain in liveness.demanding_ops()[: 20 * _NUM_MOMENTS]:
        if certain <= max(capacity, 0) or len(chosen) == count:
            break
        moment = liveness.moment(op)
        is_live = moment.is_needed & moment.has_started[liveness.tables.producer]
        is_live &= ~_is_held(liveness, moment)
        shared = (liveness.size @ (is_live & other) for _, other in chosen)
        if not chosen or max(shared) <= _MAX_OVERLAP * certain:
            chosen.append((moment, is_live))
    return [moment for moment, _ in chosen]


def _is_held(liveness: Liveness, moment: Moment) -> Bools:
    """Return `[tensor]` whether the op itself uses a tensor, or it is a final one that exists."""
    tables = liveness.tables
    is_held: Bools = (tables.is_final & moment.has_started)[tables.producer]
    is_held[tables.output_start[moment.op] : tables.output_start[moment.op + 1]] = True
    is_held[tables.inputs[tables.input_start[moment.op] : tables.input_start[moment.op + 1]]] = True
    return is_held


def _held_bytes(liveness: Liveness, moment: Moment) -> int:
    return int(liveness.size @ _is_held(liveness, moment) + liveness.tables.temporary[moment.op])


def _cheapest_choice(
    liveness: Liveness, moment: Moment, repeat_cost: Floats, price: float, most: float
) -> float:
    """Bound the cost of the repeats plus the price of the kept bytes, apart from the held ones.

    The source side of the cut has the needed tensors and the repeated ops.
    """
    tables, ops = liveness.tables, np.flatnonzero(moment.has_started)
    op_node = FIRST_NODE + np.arange(len(repeat_cost))
    tensor_node = FIRST_NODE + len(op_node) + np.arange(len(liveness.size))
    tensor_node[moment.is_needed] = SOURCE
    tensors = np.flatnonzero(moment.has_started[tables.producer] & ~_is_held(liveness, moment))
    edges = np.flatnonzero(moment.has_started[tables.readers])
    limited: tuple[Ints, Ints, Floats] = (
        np.concatenate((tensor_node[tensors], op_node[ops])),
        np.concatenate((op_node[tables.producer[tensors]], np.full(len(ops), SINK))),
        np.concatenate((price * liveness.size[tensors], repeat_cost[ops])),
    )
    reads = op_node[tables.readers[edges]], tensor_node[tables.inputs[edges]]
    return maximum_flow(limited, *reads, most)
