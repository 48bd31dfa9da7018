"""Hand-designed features of each legal action of GraphSchedule or GraphPlacement.

They are computed from the observation alone. Times are in units of the graph's mean op cost, and
sizes in units of its mean tensor size. An item is the subject of an action: the index of an op to
run, or `max_ops` plus the index of a tensor to send.
"""

from typing import Any, NamedTuple

import numpy as np

from regal_agents.learned.graph_network import packing
from regal_agents.learned.graph_network.state_counts import (
    COUNT,
    LONGEST_PATH,
    LOOKAHEAD_COLUMNS,
    QUEUE_COLUMNS,
    UNBLOCKED,
    Features,
    FeatureScratch,
    ObsArrays,
    count_dependencies,
    count_runnable,
    look_ahead,
    new_scratch,
)
from regal_agents.learned.graph_network.validation import check_edges, check_shapes
from regal_env import InputError
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.envs import DEVICE_FEATURES, GRAPH_FEATURES, OP_FEATURES, TENSOR_FEATURES
from regal_env.toolkit.jit import compiled, inner

# The first column of each group of features. A feature vector begins with the lookahead group.
_TIMES = LOOKAHEAD_COLUMNS
_OWN_QUEUE = _TIMES + 16
_OTHER_QUEUE = _OWN_QUEUE + QUEUE_COLUMNS
_ALTERNATIVES = _OTHER_QUEUE + QUEUE_COLUMNS
_SIZES = _ALTERNATIVES + 3
NUM_FEATURES = _SIZES + 10

_OUTPUT_SIZE, _TEMPORARY, _PERSISTENT, _PATH = map(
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

_WAIT_SCALE = 8.0
"""The factor on waiting times, since even a small fraction of an op's cost matters."""
_CLIP = 20.0
"""The bound on features. Larger values occur only in large graphs, and don't affect a decision."""


class LegalActions(NamedTuple):
    """The legal actions of several states and their features, concatenated in state order."""

    features: Features  # [action, NUM_FEATURES]
    state: Ints  # [action] the index of its state
    graph: Ints  # [action] the index of its graph in the batch
    op: Ints  # [action] the op to run or, for a send, the tensor's producer
    slot: Ints  # [action] 2 * device for running an op, and 2 * device + 1 for a send
    action: Ints  # [action] its index in the environment's action space
    base_value: Features  # [state] the return-to-go if no more time or memory were wasted


class ChoiceFinder:
    """Lists the legal actions in a batch of observations, and computes their features.

    It caches the data that stay fixed during an episode, so all later batches must come from the
    same episodes as the batch given to the constructor.
    """

    def __init__(self, obs: packing.ObservationBatch) -> None:
        check_shapes(obs, for_actions=True)
        check_edges(obs)
        self._shapes = {name: array.shape for name, array in obs.items()}
        self._edges = obs["edges"].copy()  # The caller may overwrite the validated array.
        self._constants = (np.count_nonzero(obs["edge_mask"], axis=1), *packing.mean_scales(obs))
        self._costs = packing.costs_by_device(obs)
        (ops, devices), tensors = self._costs.shape[1:], obs["tensor_features"].shape[1]
        self._scratch = new_scratch(ops, tensors, devices)

    def __call__(self, obs: packing.ObservationBatch, active: Bools) -> LegalActions:
        """Return the legal actions of the batch entries for which `active` is true."""
        if {name: array.shape for name, array in obs.items()} != self._shapes:
            raise InputError("these observations have other shapes than the episode's first")
        graphs = active.nonzero()[0]
        state, action = (obs["action_mask"][graphs] > 0).nonzero()
        item, device = np.divmod(action, self._costs.shape[2])
        if "next_op" in obs:
            item = obs["next_op"][graphs].argmax(axis=1)[state]
        arrays = ObsArrays(
            obs["op_features"],
            self._costs,
            obs["op_devices"],
            obs["tensor_features"],
            obs["tensor_devices"],
            obs["device_features"],
            self._edges,
            obs["graph_features"],
            obs.get("preview", np.zeros((*obs["device_features"].shape[:2], 2), np.float32)),
            *self._constants,
        )
        features, base = np.empty((len(item), NUM_FEATURES), np.float32), np.empty(len(graphs))
        starts, op = state.searchsorted(np.arange(len(graphs) + 1)), item.copy()
        _write_features(arrays, self._scratch, graphs, starts, item, device, features, op, base)
        slot = 2 * device + (item >= self._costs.shape[1])
        features, base_value = packing.symlog(features), base.astype(np.float32)
        return LegalActions(features, state, graphs[state], op, slot, action, base_value)


@inner
def _write_clipped(row: Features, first: int, values: Any) -> None:
    for column in range(len(values)):
        row[first + column] = max(-_WAIT_SCALE * _CLIP, min(values[column], _WAIT_SCALE * _CLIP))


@inner
def _write_time_features(
    obs: ObsArrays,
    scratch: FeatureScratch,
    graph: int,
    item: int,
    device: int,
    remaining: float,
    longest: float,
    row: Features,
) -> None:
    """Write an action's timing features, and those of the ready queues, into `row`.

    `remaining` and `longest` are the results of `count_runnable`. The action's device is compared
    with the other device whose clock is furthest behind.
    """
    ops, lags, unit = obs.ops[graph], obs.devices[graph, :, _LAG], obs.time_unit[graph]
    other, spread, all_lags = device, 0.0, 0.0
    for each in range(len(lags)):
        spread, all_lags = max(spread, lags[each] / unit), all_lags + lags[each] / unit
        if each != device and (other == device or lags[each] > lags[other]):
            other = each
    lag, cost, sending, wait = lags[device] / unit, 0.0, 0.0, 0.0
    if item < len(ops):
        cost, path = obs.costs[graph, item, device] / unit, np.float64(ops[item, _PATH])
    else:
        tensor, path = item - len(ops), scratch.lookahead[item, device, LONGEST_PATH]
        size = obs.tensors[graph, tensor, _SIZE]
        sending = (obs.graphs[graph, _LATENCY] + obs.graphs[graph, _SEND_TIME] * size) / unit
        for each in range(len(lags)):
            is_sender = obs.op_devices[graph, scratch.producer[tensor], each]
            if is_sender and not obs.graphs[graph, _OVERLAPPED]:
                wait = abs(lags[each] / unit - lag)
    # `gap` is how far the action would put this device's clock ahead of the other device's.
    # `closest` is the smallest gap that running at most one more op could leave.
    gap = cost - lag + lags[other] / unit
    closest, behind = abs(gap), other if gap > 0 else device
    for each in range(int(scratch.queue[behind, COUNT])):
        closest = min(closest, abs(abs(gap) - scratch.queue_costs[behind, each]))
    per_path = obs.graphs[graph, _CRITICAL_PATH] / obs.graphs[graph, _LARGEST_COST] / unit
    # The time from the latest clock to the end, if the remaining work were perfectly balanced.
    balanced = (remaining - all_lags) / len(lags)
    times = (
        1.0 * (item >= len(ops)),
        cost,
        _WAIT_SCALE * sending,
        _WAIT_SCALE * wait,
        lag,
        spread - lag,
        _WAIT_SCALE * spread,
        1.0 * (spread == 0),
        gap,
        _WAIT_SCALE * abs(gap),
        _WAIT_SCALE * closest,
        min((longest - path) * per_path, _CLIP),
        max(-_CLIP, min(balanced + lag - path * per_path, _CLIP)),
        max(-_CLIP, min(balanced - longest * per_path, _CLIP)),
        min(remaining, 2 * _CLIP) / len(lags),
        _WAIT_SCALE * obs.preview[graph, device, _DELAY] / unit,
    )
    _write_clipped(row, _TIMES, times)
    _write_clipped(row, _OWN_QUEUE, scratch.queue[device])
    _write_clipped(row, _OTHER_QUEUE, scratch.queue[other])


@inner
def _write_size_features(
    obs: ObsArrays, scratch: FeatureScratch, graph: int, item: int, device: int, row: Features
) -> None:
    """Write the memory that an action allocates and frees, relative to the peak and the limit."""
    ops, devices, unit = obs.ops[graph], obs.devices[graph], obs.size_unit[graph]
    if item < len(ops):
        added = ops[item, _OUTPUT_SIZE] + ops[item, _TEMPORARY] + ops[item, _PERSISTENT]
        added, freed = added + obs.preview[graph, device, _INCOMING], scratch.freed[item]
    else:
        added, freed = obs.tensors[graph, item - len(ops), _SIZE], 0.0
    peak = all_used = over = np.float64(0)
    for each in range(len(devices)):
        peak = max(peak, np.float64(devices[each, _PEAK]))
        all_used += devices[each, _MEMORY]
        if devices[each, _LIMIT]:
            over = max(over, devices[each, _PEAK] - devices[each, _LIMIT])
    used, limit = devices[device, _MEMORY], devices[device, _LIMIT]
    sizes = (
        added / unit,
        freed / unit,
        obs.preview[graph, device, _INCOMING] / unit,
        max((used + added - peak) / unit, -_CLIP),
        max((used + added - peak) / unit, 0.0),
        (used - all_used / len(devices)) / unit,
        min((limit - used - added) / unit, _CLIP) - _CLIP if limit else 0.0,
        max((used + added - limit) / unit + 2, 0.0) if limit else 0.0,
        over / unit,
        1.0 * (over > 0),
    )
    _write_clipped(row, _SIZES, sizes)


@compiled
def _write_features(
    obs: ObsArrays,
    scratch: FeatureScratch,
    graphs: Ints,
    starts: Ints,
    items: Ints,
    devices: Ints,
    features: Features,
    ops: Ints,
    base_value: Floats,
) -> None:
    """Write each legal action's features and op, and a heuristic value estimate for each state."""
    max_ops = obs.ops.shape[1]
    for state in range(len(graphs)):
        graph, actions = graphs[state], range(starts[state], starts[state + 1])
        count_dependencies(obs, scratch, graph)
        remaining, longest = count_runnable(obs, scratch, graph)
        for action in actions:
            for column in range(LOOKAHEAD_COLUMNS):
                scratch.lookahead[items[action], devices[action], column] = 0
        look_ahead(obs, scratch, graph)
        sends = unblocking = idle = np.float64(0)
        for action in actions:
            if items[action] >= max_ops:
                sends += 1
                unblocking += scratch.lookahead[items[action], devices[action], UNBLOCKED]
        for action in actions:
            item, device, row = items[action], devices[action], features[action]
            _write_clipped(row, 0, scratch.lookahead[item, device])
            _write_time_features(obs, scratch, graph, item, device, remaining, longest, row)
            elsewhere = 1.0 * (item < max_ops and scratch.num_options[item] > 1)
            _write_clipped(row, _ALTERNATIVES, (sends, unblocking, elsewhere))
            _write_size_features(obs, scratch, graph, item, device, row)
            if item >= max_ops:
                ops[action] = scratch.producer[item - max_ops]
        for device in range(len(scratch.queue)):
            idle += obs.devices[graph, device, _LAG]
        rest = (remaining * obs.time_unit[graph] - idle) / len(scratch.queue)
        scalars = obs.graphs[graph]
        base_value[state] = -rest * scalars[_LARGEST_COST] * scalars[_FOR_RUNTIME]
