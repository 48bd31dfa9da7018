"""Counts over one observed state, which all of its choices' features share.

Times are in the graph's mean cost. An item is an op, or `max_ops` plus a tensor.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.envs import OP_FEATURES, TENSOR_FEATURES
from regal_env.toolkit.jit import inner

Features = NDArray[np.float32]
Flags = NDArray[np.int8]

AHEAD_COLUMNS, STOCK_COLUMNS = 6, 3
ENABLED, OPENED, ENABLED_COST, SHARE_MET, AFFINITY, LONGEST_PATH = range(AHEAD_COLUMNS)
"""Of the ops that wait for an item on a device: how many could then run there; how many of those
have no place yet; their cost; its share of what each lacks; how many more of their inputs are there
than on the mean device; and the longest path from one."""
COUNT, TOTAL_COST, BOUND_COST = range(STOCK_COLUMNS)
"""Of the ops that can run on a device. The last is the cost of those with no other place."""

_COST, _PATH, _READY, _DONE = map(OP_FEATURES.index, ("cost", "path_after", "ready", "done"))
_SIZE = TENSOR_FEATURES.index("size")


class View(NamedTuple):
    """The observations, with the batch as each array's first axis."""

    ops: Features
    costs: Features
    op_devices: Flags
    tensors: Features
    holds: Flags
    devices: Features
    edges: NDArray[np.int32]
    graphs: Features
    preview: Features
    num_edges: Ints
    time_unit: Floats
    size_unit: Floats


class Tally(NamedTuple):
    """Working arrays, for one state at a time."""

    lacking: Ints  # [op, device] edges that keep it from running there
    held: Ints  # [op, device] inputs that are there
    places: Ints  # [op] devices that it can run on
    freed: Floats  # [op]
    readers: Ints  # [tensor] still to run
    producer: Ints  # [tensor] always an op's index, even for a tensor that no edge carries
    ahead: Floats  # [item, device, AHEAD_COLUMNS] what taking it does for waiting ops
    runnable: Floats  # [device, op] the costs of the ops that can run there, in front
    stock: Floats  # [device, STOCK_COLUMNS]


def new_tally(ops: int, tensors: int, devices: int) -> Tally:
    return Tally(
        lacking=np.empty((ops, devices), np.int64),
        held=np.empty((ops, devices), np.int64),
        places=np.empty(ops, np.int64),
        freed=np.empty(ops),
        readers=np.empty(tensors, np.int64),
        producer=np.zeros(tensors, np.int64),
        ahead=np.empty((ops + tensors, devices, AHEAD_COLUMNS)),
        runnable=np.empty((devices, ops)),
        stock=np.empty((devices, STOCK_COLUMNS)),
    )


@inner
def count_needs(view: View, tally: Tally, graph: int) -> None:
    ops, devices = view.ops[graph], tally.lacking.shape[1]
    for op in range(len(ops)):
        tally.freed[op] = tally.places[op] = 0
        for device in range(devices):
            tally.lacking[op, device] = tally.held[op, device] = 0
    for tensor in range(len(tally.readers)):
        tally.readers[tensor] = 0
    for edge in view.edges[graph, : view.num_edges[graph]]:
        source, op, tensor = edge[0], edge[1], edge[2]
        if ops[op, _DONE]:
            continue
        if tensor >= 0:
            tally.readers[tensor] += 1
            tally.producer[tensor] = source
        for device in range(devices):
            there = view.holds[graph, tensor, device] if tensor >= 0 else 0
            tally.held[op, device] += there
            tally.lacking[op, device] += not (there or (tensor < 0 and ops[source, _DONE]))


@inner
def take_stock(view: View, tally: Tally, graph: int) -> tuple[float, float]:
    """Returns the cost of the ops to come, and the longest path from one."""
    ops, devices, left, longest = view.ops[graph], len(tally.stock), np.float64(0), 0.0
    for device in range(devices):
        for column in range(STOCK_COLUMNS):
            tally.stock[device, column] = 0
    for op in range(len(ops)):
        left += ops[op, _COST] * (1 - ops[op, _DONE])
        if ops[op, _READY]:
            longest = max(longest, ops[op, _PATH])
            for device in range(devices):
                tally.places[op] += tally.lacking[op, device] == 0
            for device in range(devices):
                if tally.lacking[op, device] == 0:
                    cost = view.costs[graph, op, device] / view.time_unit[graph]
                    tally.runnable[device, int(tally.stock[device, COUNT])] = cost
                    tally.stock[device, COUNT] += 1
                    tally.stock[device, TOTAL_COST] += cost
                    tally.stock[device, BOUND_COST] += cost * (tally.places[op] == 1)
    return left / view.time_unit[graph], longest


@inner
def look_ahead(view: View, tally: Tally, graph: int) -> None:
    """Credit each edge that is still unmet to its producer or, once that has run, to its tensor."""
    ops, devices = view.ops[graph], len(tally.stock)
    for edge in view.edges[graph, : view.num_edges[graph]]:
        source, op, tensor = edge[0], edge[1], edge[2]
        if ops[op, _DONE] or not (ops[source, _READY] or (ops[source, _DONE] and tensor >= 0)):
            continue
        item, all_held = source if ops[source, _READY] else len(ops) + tensor, 0
        for device in range(devices):
            all_held += tally.held[op, device]
        if item != source and tally.readers[tensor] == 1:
            tally.freed[op] += view.tensors[graph, tensor, _SIZE]
        for device in range(devices):
            ahead, lacking = tally.ahead[item, device], tally.lacking[op, device]
            if lacking == 1:
                ahead[ENABLED] += 1
                ahead[OPENED] += tally.places[op] == 0
                ahead[ENABLED_COST] += ops[op, _COST] / view.time_unit[graph]
            ahead[SHARE_MET] += 1 / max(lacking, 1)
            ahead[AFFINITY] += tally.held[op, device] - all_held / devices
            ahead[LONGEST_PATH] = max(ahead[LONGEST_PATH], ops[op, _PATH])
