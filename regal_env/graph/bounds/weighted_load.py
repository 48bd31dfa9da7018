"""A bound on a segment's runtime from the work and the sends that its resources must share.

The runtime is at least any weighted mean of the resources' loads. The least such mean over the
placements is bounded by dynamic programming. Each node passes its cost, as a function of its
device, in equal shares to its undecided successors, and each of them chooses that device for
itself, which can only lower the sum. A send is likewise shared among the undecided readers of its
tensor, so that it counts at most once for each device. Subgradient steps choose the weights.
"""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear
from regal_env.graph.bounds.relaxation import UNDECIDED, Relaxation, Segment

_NUM_STEPS = 4


class LoadScratch(NamedTuple):
    """The working arrays of `weighted_load_bound`."""

    weights: Floats  # [resource + 1] the last entry, for no resource, stays 0
    loads: Floats  # [resource + 1] the subgradient
    pair_weight: Floats  # [source, target] the weight of the resources that a send occupies
    total: Floats  # [node, device] the node's weighted cost there, with what it was passed
    share: Floats  # [node, device] how much of that total is in the bound
    choice: Ints  # [edge, device] the source's best device, given the target's
    is_sent: Bools  # [tensor, device] whether a placed node reads the tensor there
    is_first: Bools  # [edge] whether it is the first edge to need that send
    open_successors: Floats  # [node] the number of its edges to undecided nodes
    open_readers: Floats  # [tensor] the number of its undecided readers


def new_load_scratch(segment: Segment, resources: int) -> LoadScratch:
    """Allocate the working arrays for a segment."""
    (nodes, devices), edges = segment.cost.shape, len(segment.source)
    return LoadScratch(
        np.zeros(resources + 1),
        np.zeros(resources + 1),
        np.zeros((devices, devices)),
        np.zeros((nodes, devices)),
        np.zeros((nodes, devices)),
        np.zeros((edges, devices), dtype=np.int64),
        np.zeros(segment.write.shape, dtype=np.bool_),
        np.zeros(edges, dtype=np.bool_),
        np.zeros(nodes),
        np.zeros(len(segment.write)),
    )


@inner
def weighted_load_bound(
    segment: Segment, allowed: Bools, goal: float, state: Relaxation, best: Floats, own: LoadScratch
) -> float:
    """Bound the runtime within the domains that `relax` left, and improve the weights `best`."""
    _count_open_edges(segment, state.device, own)
    for resource in range(len(best)):
        own.weights[resource] = best[resource]
    bound = -1.0
    for step in range(_NUM_STEPS):
        value = _least_weighted_load(segment, allowed, state, own)
        if value > bound:
            bound = value
            for resource in range(len(best)):
                best[resource] = own.weights[resource]
        if bound >= goal or step == _NUM_STEPS - 1:
            break
        _find_loads(segment, state.device, own)
        if not _step_weights(own.weights[:-1], own.loads, min(goal, 2 * value) - value):
            break
    return bound


@inner
def _count_open_edges(segment: Segment, device: Ints, own: LoadScratch) -> None:
    clear(own.is_sent)
    clear(own.open_successors)
    clear(own.open_readers)
    for edge in range(len(segment.source)):
        tensor, there = segment.tensor[edge], device[segment.target[edge]]
        if there == UNDECIDED:
            own.open_successors[segment.source[edge]] += 1
            own.open_readers[tensor] += 1
        else:
            own.is_first[edge], own.is_sent[tensor, there] = not own.is_sent[tensor, there], True


@inner
def _least_weighted_load(
    segment: Segment, allowed: Bools, state: Relaxation, own: LoadScratch
) -> float:
    """Run the dynamic program, and start `own.share` at the nodes that pass nothing on."""
    total, duration, devices = own.total, segment.duration, allowed.shape[1]
    for here in range(devices):
        for there in range(devices):
            first, second = segment.resources[here, there, 0], segment.resources[here, there, 1]
            own.pair_weight[here, there] = own.weights[first] + own.weights[second]
        for node in range(len(allowed)):
            total[node, here], own.share[node, here] = np.inf, 0.0
            if allowed[node, here]:
                total[node, here] = own.weights[here] * segment.cost[node, here]
    for edge in range(len(segment.source)):
        there = state.device[segment.target[edge]]
        if there != UNDECIDED and own.is_first[edge]:
            for here in range(devices):
                send = duration[segment.tensor[edge], here, there] * own.pair_weight[here, there]
                total[segment.source[edge], here] += send
    for edge in range(len(segment.source)):
        source, target, tensor = segment.source[edge], segment.target[edge], segment.tensor[edge]
        if state.device[target] != UNDECIDED:
            continue
        passed, split = 1 / own.open_successors[source], 1 / own.open_readers[tensor]
        for there in range(devices):
            least, part = np.inf, split * (not own.is_sent[tensor, there])
            for here in range(devices):
                send = duration[tensor, here, there] * own.pair_weight[here, there]
                message = passed * total[source, here] + part * send
                if message < least:
                    least, own.choice[edge, there] = message, here
            total[target, there] += least
        state.effort[0] += 2 * devices * devices
    value = 0.0
    for node in range(len(allowed)):
        if own.open_successors[node] == 0:
            cheapest = 0
            for here in range(devices):
                cheapest = here if total[node, here] < total[node, cheapest] else cheapest
            value, own.share[node, cheapest] = value + total[node, cheapest], 1.0
    state.effort[0] += 4 * (len(allowed) + len(segment.source)) * devices
    return value


@inner
def _find_loads(segment: Segment, device: Ints, own: LoadScratch) -> None:
    """Trace the dynamic program's choices back, and add up the load that they put on resources."""
    share, devices = own.share, own.share.shape[1]
    clear(own.loads)
    for edge in range(len(segment.source) - 1, -1, -1):
        source, target, tensor = segment.source[edge], segment.target[edge], segment.tensor[edge]
        for there in range(devices if device[target] == UNDECIDED else 0):
            if share[target, there] > 0:
                here = own.choice[edge, there]
                share[source, here] += share[target, there] / own.open_successors[source]
                if not own.is_sent[tensor, there]:
                    part = share[target, there] / own.open_readers[tensor]
                    _add_send(segment, tensor, here, there, part, own.loads)
    for edge in range(len(segment.source)):
        there = device[segment.target[edge]]
        for here in range(devices if there != UNDECIDED and own.is_first[edge] else 0):
            part = share[segment.source[edge], here]
            _add_send(segment, segment.tensor[edge], here, there, part, own.loads)
    for node in range(len(share)):
        for here in range(devices):
            if share[node, here] > 0:
                own.loads[here] += share[node, here] * segment.cost[node, here]


@inner
def _add_send(
    segment: Segment, tensor: int, source: int, target: int, part: float, loads: Floats
) -> None:
    for slot in range(2):
        loads[segment.resources[source, target, slot]] += (
            part * segment.duration[tensor, source, target]
        )


@inner
def _step_weights(weights: Floats, loads: Floats, shortfall: float) -> bool:
    """Take Polyak's step, keeping the weights' sum at 1, and return whether they moved."""
    mean, norm, total = 0.0, 0.0, 0.0
    for resource in range(len(weights)):
        mean += weights[resource] * loads[resource]
    for resource in range(len(weights)):
        if weights[resource] > 0 or loads[resource] > mean:
            norm += (loads[resource] - mean) ** 2
    if not (0 < norm < np.inf and shortfall > 0):
        return False
    for resource in range(len(weights)):
        change = min(1.0, 1.5 * shortfall / norm * (loads[resource] - mean))
        weights[resource] = max(0.0, weights[resource] + change)
        total += weights[resource]
    if not total > 0:
        return False
    for resource in range(len(weights)):
        weights[resource] /= total
    return True
