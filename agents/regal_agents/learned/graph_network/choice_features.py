"""What each legal action of GraphSchedule or GraphPlacement would do, from the observation alone.

Times are in the graph's mean cost, and sizes in its mean tensor size. An item is an op, or
`max_ops` plus a tensor.
"""

from typing import Any, NamedTuple

import numpy as np

from regal_agents.learned.graph_network.packing import Seen, costs_by_device, squash, units
from regal_agents.learned.graph_network.tally import (
    AHEAD_COLUMNS,
    COUNT,
    LONGEST_PATH,
    OPENED,
    STOCK_COLUMNS,
    Features,
    Tally,
    View,
    count_needs,
    look_ahead,
    new_tally,
    take_stock,
)
from regal_agents.learned.graph_network.validation import check_edges, check_shapes
from regal_env import InputError
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.envs import DEVICE_FEATURES, GRAPH_FEATURES, OP_FEATURES, TENSOR_FEATURES
from regal_env.toolkit.jit import compiled, inner

# Where each part of a row starts. The first is the tally's look ahead.
_TIMES = AHEAD_COLUMNS
_OWN_STOCK = _TIMES + 16
_RIVAL_STOCK = _OWN_STOCK + STOCK_COLUMNS
_ALTERNATIVES = _RIVAL_STOCK + STOCK_COLUMNS
_SIZES = _ALTERNATIVES + 3
FEATURES = _SIZES + 10

_MADE, _TEMPORARY, _PERSISTENT, _PATH = map(
    OP_FEATURES.index, ("output_size", "temporary_memory", "persistent_memory", "path_after")
)
_SIZE = TENSOR_FEATURES.index("size")
_LAG, _MEMORY, _PEAK, _LIMIT = map(
    DEVICE_FEATURES.index, ("lag", "memory", "peak_memory", "memory_limit")
)
_LARGEST_COST, _CRITICAL_PATH, _FOR_RUNTIME, _OVERLAPPED, _LATENCY, _SEND_TIME = map(
    GRAPH_FEATURES.index,
    ("largest_cost", "critical_path", "for_runtime", "overlapped", "latency", "send_time"),
)
_DELAY, _INCOMING = range(2)
"""The columns of GraphPlacement's `preview`."""

_FINE = 8.0
"""Waits that matter are a small part of an op's cost."""
_FAR = 20.0
"""More of anything makes no difference to a choice, and only large graphs have more."""


class Choices(NamedTuple):
    """The legal actions of several states, in the order of the states."""

    features: Features  # [choice, FEATURES]
    state: Ints  # [choice]
    graph: Ints  # [choice] its place in the batch
    op: Ints  # [choice] for a send, the tensor's producer
    slot: Ints  # [choice] twice the device, and 1 more for a send
    action: Ints  # [choice]
    prior: Features  # [state] the rest of the return, were no more time or memory wasted


class ChoiceFinder:
    """Serves the observations of one episode of each graph, or several at one moment."""

    def __init__(self, seen: Seen) -> None:
        check_shapes(seen, for_choices=True)
        check_edges(seen)
        self._shapes = {name: array.shape for name, array in seen.items()}
        self._edges = seen["edges"].copy()  # The caller may overwrite the ones that were checked.
        self._fixed = (np.count_nonzero(seen["edge_mask"], axis=1), *units(seen))
        self._costs = costs_by_device(seen)
        (ops, devices), tensors = self._costs.shape[1:], seen["tensor_features"].shape[1]
        self._tally = new_tally(ops, tensors, devices)

    def __call__(self, seen: Seen, live: Bools) -> Choices:
        """Of the graphs that are `live`."""
        if {name: array.shape for name, array in seen.items()} != self._shapes:
            raise InputError("these observations have other shapes than the episode's first")
        graphs = live.nonzero()[0]
        state, action = (seen["action_mask"][graphs] > 0).nonzero()
        item, device = np.divmod(action, self._costs.shape[2])
        if "next_op" in seen:
            item = seen["next_op"][graphs].argmax(axis=1)[state]
        view = View(
            seen["op_features"],
            self._costs,
            seen["op_devices"],
            seen["tensor_features"],
            seen["tensor_devices"],
            seen["device_features"],
            self._edges,
            seen["graph_features"],
            seen.get("preview", np.zeros((*seen["device_features"].shape[:2], 2), np.float32)),
            *self._fixed,
        )
        features, prior = np.empty((len(item), FEATURES), np.float32), np.empty(len(graphs))
        starts, op = state.searchsorted(np.arange(len(graphs) + 1)), item.copy()
        _describe(view, self._tally, graphs, starts, item, device, features, op, prior)
        slot = 2 * device + (item >= self._costs.shape[1])
        return Choices(
            squash(features), state, graphs[state], op, slot, action, prior.astype(np.float32)
        )


@inner
def _put(row: Features, first: int, values: Any) -> None:
    for column in range(len(values)):
        row[first + column] = max(-_FINE * _FAR, min(values[column], _FINE * _FAR))


@inner
def _describe_times(
    view: View,
    tally: Tally,
    graph: int,
    item: int,
    device: int,
    left: float,
    longest: float,
    row: Features,
) -> None:
    """`left` and `longest` are `take_stock`'s. The rival is the furthest behind of the others."""
    ops, lags, unit = view.ops[graph], view.devices[graph, :, _LAG], view.time_unit[graph]
    rival, spread, all_lags = device, 0.0, 0.0
    for each in range(len(lags)):
        spread, all_lags = max(spread, lags[each] / unit), all_lags + lags[each] / unit
        if each != device and (rival == device or lags[each] > lags[rival]):
            rival = each
    lag, cost, sending, wait = lags[device] / unit, 0.0, 0.0, 0.0
    if item < len(ops):
        cost, path = view.costs[graph, item, device] / unit, np.float64(ops[item, _PATH])
    else:
        tensor, path = item - len(ops), tally.ahead[item, device, LONGEST_PATH]
        size = view.tensors[graph, tensor, _SIZE]
        sending = (view.graphs[graph, _LATENCY] + view.graphs[graph, _SEND_TIME] * size) / unit
        for each in range(len(lags)):
            is_sender = view.op_devices[graph, tally.producer[tensor], each]
            if is_sender and not view.graphs[graph, _OVERLAPPED]:
                wait = abs(lags[each] / unit - lag)
    # How far ahead of its rival the device would be, and how nearly one more op could close that.
    gap = cost - lag + lags[rival] / unit
    closest, behind = abs(gap), rival if gap > 0 else device
    for each in range(int(tally.stock[behind, COUNT])):
        closest = min(closest, abs(abs(gap) - tally.runnable[behind, each]))
    per_path = view.graphs[graph, _CRITICAL_PATH] / view.graphs[graph, _LARGEST_COST] / unit
    balanced = (left - all_lags) / len(lags)  # When all would end, from the latest clock.
    times = (
        1.0 * (item >= len(ops)),
        cost,
        _FINE * sending,
        _FINE * wait,
        lag,
        spread - lag,
        _FINE * spread,
        1.0 * (spread == 0),
        gap,
        _FINE * abs(gap),
        _FINE * closest,
        min((longest - path) * per_path, _FAR),
        max(-_FAR, min(balanced + lag - path * per_path, _FAR)),
        max(-_FAR, min(balanced - longest * per_path, _FAR)),
        min(left, 2 * _FAR) / len(lags),
        _FINE * view.preview[graph, device, _DELAY] / unit,
    )
    _put(row, _TIMES, times)
    _put(row, _OWN_STOCK, tally.stock[device])
    _put(row, _RIVAL_STOCK, tally.stock[rival])


@inner
def _describe_sizes(
    view: View, tally: Tally, graph: int, item: int, device: int, row: Features
) -> None:
    ops, devices, unit = view.ops[graph], view.devices[graph], view.size_unit[graph]
    if item < len(ops):
        added = ops[item, _MADE] + ops[item, _TEMPORARY] + ops[item, _PERSISTENT]
        added, freed = added + view.preview[graph, device, _INCOMING], tally.freed[item]
    else:
        added, freed = view.tensors[graph, item - len(ops), _SIZE], 0.0
    peak = all_held = over = np.float64(0)
    for each in range(len(devices)):
        peak = max(peak, np.float64(devices[each, _PEAK]))
        all_held += devices[each, _MEMORY]
        if devices[each, _LIMIT]:
            over = max(over, devices[each, _PEAK] - devices[each, _LIMIT])
    held, limit = devices[device, _MEMORY], devices[device, _LIMIT]
    sizes = (
        added / unit,
        freed / unit,
        view.preview[graph, device, _INCOMING] / unit,
        max((held + added - peak) / unit, -_FAR),
        max((held + added - peak) / unit, 0.0),
        (held - all_held / len(devices)) / unit,
        min((limit - held - added) / unit, _FAR) - _FAR if limit else 0.0,
        max((held + added - limit) / unit + 2, 0.0) if limit else 0.0,
        over / unit,
        1.0 * (over > 0),
    )
    _put(row, _SIZES, sizes)


@compiled
def _describe(
    view: View,
    tally: Tally,
    graphs: Ints,
    starts: Ints,
    items: Ints,
    devices: Ints,
    features: Features,
    ops: Ints,
    prior: Floats,
) -> None:
    max_ops = view.ops.shape[1]
    for state in range(len(graphs)):
        graph, choices = graphs[state], range(starts[state], starts[state + 1])
        count_needs(view, tally, graph)
        left, longest = take_stock(view, tally, graph)
        for choice in choices:
            for column in range(AHEAD_COLUMNS):
                tally.ahead[items[choice], devices[choice], column] = 0
        look_ahead(view, tally, graph)
        sends = opening = idle = np.float64(0)
        for choice in choices:
            if items[choice] >= max_ops:
                sends += 1
                opening += tally.ahead[items[choice], devices[choice], OPENED]
        for choice in choices:
            item, device, row = items[choice], devices[choice], features[choice]
            _put(row, 0, tally.ahead[item, device])
            _describe_times(view, tally, graph, item, device, left, longest, row)
            elsewhere = 1.0 * (item < max_ops and tally.places[item] > 1)
            _put(row, _ALTERNATIVES, (sends, opening, elsewhere))
            _describe_sizes(view, tally, graph, item, device, row)
            if item >= max_ops:
                ops[choice] = tally.producer[item - max_ops]
        for device in range(len(tally.stock)):
            idle += view.devices[graph, device, _LAG]
        rest = (left * view.time_unit[graph] - idle) / len(tally.stock)
        prior[state] = -rest * view.graphs[graph, _LARGEST_COST] * view.graphs[graph, _FOR_RUNTIME]
