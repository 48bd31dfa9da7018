"""What a graph's remaining ops will need, if they run in a low-memory order on one device.

That *reference order* is the graph's own, or a greedy one if that has a lower peak.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from regal_agents.schedulers.list_search.layer_splits import orders_to_split
from regal_agents.schedulers.memory_greedy import live_bytes
from regal_agents.schedulers.reduced_graph import reduce_graph
from regal_env import GraphProblem
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.dispatch import GraphData
from regal_env.toolkit.jit import owners, sum_lists

_NEAR, _FAR, _DENSITY_WINDOW = 8, 48, 24


class Forecast(NamedTuple):
    """Arrays over the positions of the reference order, apart from `positions`. Sizes are bytes."""

    order: Ints  # the ops that need a decision, in GraphDispatch's numbering
    positions: Ints  # [op] the inverse of `order`, with -1 for a deferred op
    is_backward: Bools
    near_growth: Floats  # the most that memory and weights grow within the next few ops
    far_growth: Floats  # the same within the next few dozen
    growth: Floats  # the most that memory grows until the end, without weights
    largest_op: Floats  # the most that any remaining op needs at once
    largest_tensors: Floats  # the same without weights
    retained: Floats  # the op's weights, and its outputs that are live at the next highest peak
    total_retained: Floats  # [position + 1] the sum of that before the position
    total_work: Floats  # [position + 1] the sum of the costs before the position
    density: Floats  # the log2 of the next ops' share of the work over their share of `retained`
    cuts: Floats  # [level, position] the fewest bytes across a cut before one of 2**level ops


def make_forecast(problem: GraphProblem, graph: GraphData) -> Forecast:
    """Choose the reference order of a problem, whose packed graph is given, and analyse it."""
    tables, count = problem.tables, len(graph.ops)
    number = np.argsort(graph.ops["index"])
    order = _reference_order(problem, graph.ops["is_deferred"][number])
    live, weights = live_bytes(tables, order)
    live += tables.temporary[order]
    allocated = (tables.output_size + tables.temporary)[order]
    before, size = live - allocated, len(order)
    position = np.full(count, -1)
    position[order] = np.arange(size)

    highest = _suffix_max(live)
    peak_at = -_suffix_max(-np.where(live == highest, np.arange(size), size))
    made_at = position[tables.producer]
    last_use = np.where(tables.is_final[tables.producer], size, made_at)
    np.maximum.at(last_use, tables.inputs, position[tables.readers])
    is_retained = (made_at >= 0) & (last_use >= peak_at[made_at])
    retained = weights + sum_lists(tables.output_start, tables.size * is_retained)[order]
    total_retained, total_weights = _totals(retained), _totals(weights)
    total_work = _totals(graph.ops["cost"][number[order]])
    shares = [
        _window_sums(each, _DENSITY_WINDOW) / (each[-1] or 1.0) + 0.1 * _DENSITY_WINDOW / size
        for each in (total_work, total_retained)
    ]
    near, far = (
        _window_max(live, window) - before + _window_sums(total_weights, window)
        for window in (_NEAR, _FAR)
    )
    read = sum_lists(tables.input_start, tables.sent_size[tables.inputs])[order]
    read_locally = sum_lists(tables.input_start, tables.size[tables.inputs])[order]
    return Forecast(
        order=number[order],
        positions=position[graph.ops["index"]],
        is_backward=problem.graph.is_backward[order],
        near_growth=near,
        far_growth=far,
        growth=highest - before,
        largest_op=_suffix_max((read + allocated + tables.persistent[order]).astype(np.float64)),
        largest_tensors=_suffix_max((read_locally + allocated).astype(np.float64)),
        retained=retained,
        total_retained=total_retained,
        total_work=total_work,
        density=np.log2(shares[0] / shares[1]),
        cuts=_sparse_table(_cut_sizes(problem, position, size)),
    )


def _reference_order(problem: GraphProblem, is_deferred: Bools) -> Ints:
    tables, reduced = problem.tables, reduce_graph(problem)
    active = min(
        orders_to_split(problem, reduced),
        key=lambda order: live_bytes(tables, order)[0].max(initial=0),
    )
    # A source op comes just before its first consumer.
    keys = np.full(len(is_deferred), np.inf)
    keys[active], keys[reduced.roots] = np.arange(len(active)), -1
    sources = owners(tables.successor_start)
    is_lazy = reduced.is_lazy[sources]
    np.minimum.at(keys, sources[is_lazy], keys[tables.successors[is_lazy]] - 0.5)
    order = keys.argsort(kind="stable")
    return order[~is_deferred[order]]


def _cut_sizes(problem: GraphProblem, position: Ints, size: int) -> Floats:
    """Return the bytes that cross each position within the forward or the backward pass."""
    tables, is_backward = problem.tables, problem.graph.is_backward
    made_at = position[tables.producer]
    within = is_backward[tables.readers] == is_backward[tables.producer[tables.inputs]]
    last_use = made_at.copy()
    np.maximum.at(last_use, tables.inputs[within], position[tables.readers[within]])
    sizes = tables.sent_size * (made_at >= 0)
    changes = np.bincount(made_at + 1, sizes, size + 1) - np.bincount(last_use + 1, sizes, size + 1)
    return changes.cumsum(dtype=np.float64)[:size].clip(min=0)


def _sparse_table(values: Floats) -> Floats:
    table = np.tile(values, (len(values).bit_length(), 1))
    for level in range(1, len(table)):
        half, previous = 1 << (level - 1), table[level - 1]
        table[level, :-half] = np.minimum(previous[:-half], previous[half:])
    return table


def _suffix_max(values: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(values[::-1])[::-1].copy()


def _totals(values: Floats) -> Floats:
    return np.append(0.0, values.cumsum())


def _window_max(values: Floats, window: int) -> Floats:
    """Return the maximum of each entry and the `window - 1` that follow it."""
    result: Floats = maximum_filter1d(values, window, mode="nearest", origin=-(window // 2))
    return result


def _window_sums(totals: Floats, window: int) -> Floats:
    starts = np.arange(len(totals) - 1)
    return totals[np.minimum(starts + window, len(starts))] - totals[starts]
