"""Statistics of one scheduling state, from which the features of all its legal actions are built.

Times are in units of the graph's mean op cost. An item is the subject of an action: the index of an
op to run, or `max_ops` plus the index of a tensor to send.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.envs import OP_FEATURES, TENSOR_FEATURES
from regal_env.toolkit.jit import inner

Features = NDArray[np.float32]
Flags = NDArray[np.int8]

LOOKAHEAD_COLUMNS, QUEUE_COLUMNS = 6, 3
ENABLED, UNBLOCKED, ENABLED_COST, SHARE_MET, AFFINITY, LONGEST_PATH = range(LOOKAHEAD_COLUMNS)
"""The columns of `lookahead`, which describe the ops that wait for an item on a device:

- `ENABLED`: how many of them could run on the device once the item is there.
- `UNBLOCKED`: how many of those can't yet run on any device.
- `ENABLED_COST`: the total cost of the enabled ops.
- `SHARE_MET`: the fraction of an op's unmet dependencies that the item meets, summed over the ops.
- `AFFINITY`: how many more of their inputs are on this device than on the average device.
- `LONGEST_PATH`: the longest path from any of them to the end of the graph.
"""
COUNT, TOTAL_COST, EXCLUSIVE_COST = range(QUEUE_COLUMNS)
"""The columns of `queue`, which describe the ops that can run on a device now: their number, their
total cost, and the total cost of those that can run on no other device."""

_COST, _PATH, _READY, _DONE = map(OP_FEATURES.index, ("cost", "path_after", "ready", "done"))
_SIZE = TENSOR_FEATURES.index("size")


class ObsArrays(NamedTuple):
    """A batch of observations as a named tuple for compiled code. The first axis is the batch."""

    ops: Features
    costs: Features
    op_devices: Flags
    tensors: Features
    tensor_devices: Flags
    devices: Features
    edges: NDArray[np.int32]
    graphs: Features
    preview: Features
    num_edges: Ints
    time_unit: Floats
    size_unit: Floats


class FeatureScratch(NamedTuple):
    """Reusable working arrays that hold the statistics of one state at a time."""

    unmet: Ints  # [op, device] the number of edges that keep the op from running on the device
    present: Ints  # [op, device] the number of the op's inputs that are on the device
    num_options: Ints  # [op] the number of devices on which the op can run now
    freed: Floats  # [op] the total size of the tensors of which the op is the last reader
    readers: Ints  # [tensor] the number of its consumers that have not run yet
    producer: Ints  # [tensor] always a valid op index, even for a tensor that is on no edge
    lookahead: Floats  # [item, device, LOOKAHEAD_COLUMNS] the action's effect on waiting ops
    queue_costs: Floats  # [device, op] each row starts with the costs of the ops that can run there
    queue: Floats  # [device, QUEUE_COLUMNS]


def new_scratch(ops: int, tensors: int, devices: int) -> FeatureScratch:
    return FeatureScratch(
        unmet=np.empty((ops, devices), np.int64),
        present=np.empty((ops, devices), np.int64),
        num_options=np.empty(ops, np.int64),
        freed=np.empty(ops),
        readers=np.empty(tensors, np.int64),
        producer=np.zeros(tensors, np.int64),
        lookahead=np.empty((ops + tensors, devices, LOOKAHEAD_COLUMNS)),
        queue_costs=np.empty((devices, ops)),
        queue=np.empty((devices, QUEUE_COLUMNS)),
    )


@inner
def count_dependencies(obs: ObsArrays, scratch: FeatureScratch, graph: int) -> None:
    """Count each op's met and unmet dependencies on each device, and each tensor's readers."""
    ops, devices = obs.ops[graph], scratch.unmet.shape[1]
    for op in range(len(ops)):
        scratch.freed[op] = scratch.num_options[op] = 0
        for device in range(devices):
            scratch.unmet[op, device] = scratch.present[op, device] = 0
    for tensor in range(len(scratch.readers)):
        scratch.readers[tensor] = 0
    for edge in obs.edges[graph, : obs.num_edges[graph]]:
        source, op, tensor = edge[0], edge[1], edge[2]
        if ops[op, _DONE]:
            continue
        if tensor >= 0:
            scratch.readers[tensor] += 1
            scratch.producer[tensor] = source
        for device in range(devices):
            is_there = obs.tensor_devices[graph, tensor, device] if tensor >= 0 else 0
            scratch.present[op, device] += is_there
            scratch.unmet[op, device] += not (is_there or (tensor < 0 and ops[source, _DONE]))


@inner
def count_runnable(obs: ObsArrays, scratch: FeatureScratch, graph: int) -> tuple[float, float]:
    """Record which ops can run on each device now.

    Returns:
        The total cost of the ops that have not run, and the longest path from a ready op to the end
        of the graph.
    """
    ops, devices, remaining, longest = obs.ops[graph], len(scratch.queue), np.float64(0), 0.0
    for device in range(devices):
        for column in range(QUEUE_COLUMNS):
            scratch.queue[device, column] = 0
    for op in range(len(ops)):
        remaining += ops[op, _COST] * (1 - ops[op, _DONE])
        if ops[op, _READY]:
            longest = max(longest, ops[op, _PATH])
            for device in range(devices):
                scratch.num_options[op] += scratch.unmet[op, device] == 0
            for device in range(devices):
                if scratch.unmet[op, device] == 0:
                    cost = obs.costs[graph, op, device] / obs.time_unit[graph]
                    scratch.queue_costs[device, int(scratch.queue[device, COUNT])] = cost
                    scratch.queue[device, COUNT] += 1
                    scratch.queue[device, TOTAL_COST] += cost
                    scratch.queue[device, EXCLUSIVE_COST] += cost * (scratch.num_options[op] == 1)
    return remaining / obs.time_unit[graph], longest


@inner
def look_ahead(obs: ObsArrays, scratch: FeatureScratch, graph: int) -> None:
    """Accumulate features that describe how each action would help the ops that wait for it.

    An edge whose producer is ready counts towards running the producer. If the producer has already
    run, the edge counts towards sending its tensor.
    """
    ops, devices = obs.ops[graph], len(scratch.queue)
    for edge in obs.edges[graph, : obs.num_edges[graph]]:
        source, op, tensor = edge[0], edge[1], edge[2]
        if ops[op, _DONE] or not (ops[source, _READY] or (ops[source, _DONE] and tensor >= 0)):
            continue
        item, all_present = source if ops[source, _READY] else len(ops) + tensor, 0
        for device in range(devices):
            all_present += scratch.present[op, device]
        if item != source and scratch.readers[tensor] == 1:
            scratch.freed[op] += obs.tensors[graph, tensor, _SIZE]
        for device in range(devices):
            lookahead, unmet = scratch.lookahead[item, device], scratch.unmet[op, device]
            if unmet == 1:
                lookahead[ENABLED] += 1
                lookahead[UNBLOCKED] += scratch.num_options[op] == 0
                lookahead[ENABLED_COST] += ops[op, _COST] / obs.time_unit[graph]
            lookahead[SHARE_MET] += 1 / max(unmet, 1)
            lookahead[AFFINITY] += scratch.present[op, device] - all_present / devices
            lookahead[LONGEST_PATH] = max(lookahead[LONGEST_PATH], ops[op, _PATH])
