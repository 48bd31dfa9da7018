"""The moves of the annealer, which take clusters of connected nodes from one device to another.

A cluster grows from a random node along the nets that are costliest to cut, so that a layer tends
to move with its weights and its backward ops. A compound move then takes a second and perhaps a
third cluster away from the device that received the previous one, which keeps the loads balanced.
"""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import Hypergraph
from regal_agents.schedulers.pipeline.partition import (
    Partition,
    highest_load,
    move_node,
    smooth_maximum,
)
from regal_env.graph.builders import Tables, mean_transfer_times
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import (
    RngState,
    compiled,
    inner,
    new_rng_state,
    owners,
    random_index,
    random_log_uniform,
    random_uniform,
    starts_of,
)

_MAX_PARTS = 3
_ANOTHER_PART_PROB, _BOUNDARY_PROB, _RETURN_PROB = 0.55, 0.7, 0.6
_MAX_CLUSTER, _MAX_TRIES, _MOVES_PER_TEMPERATURE = 100, 24, 200


class Neighbourhood(NamedTuple):
    """What the moves read besides the hypergraph, followed by their working arrays.

    Attributes:
        start: `[node + 1]` CSR offsets into `neighbours` and `affinity`.
        neighbours: The nodes with which each node exchanges tensors.
        affinity: The time that those tensors would take to send.
        largest: The largest size to which a cluster is grown on purpose.
        stage: `[device]` The device's position in the chain. It is empty for a free split.
        rng_state: The state of the random number generator.
        moved: The nodes of the current move, in order.
        origin: The device from which each of those came.
        target: `[node]` The device to which such a node goes.
        stamp: `[node]` The number of the last move that included the node.
        move_number: `[1]` The number of the current move.
        compute: `[device]` The compute times that the move would give.
    """

    start: Ints
    neighbours: Ints
    affinity: Floats
    largest: int
    stage: Ints
    rng_state: RngState
    moved: Ints
    origin: Ints
    target: Ints
    stamp: Ints
    move_number: Ints
    compute: Floats


class MemoryEstimate(NamedTuple):
    """A device needs its persistent bytes, plus `in_flight` times its saved bytes, plus `offset`.

    All of the arrays are indexed by device, and are empty if no limit can be exceeded.
    """

    limit: Floats
    in_flight: Floats
    offset: Floats


def new_neighbourhood(
    tables: Tables, graph: Hypergraph, stage: Ints, rng: np.random.Generator
) -> Neighbourhood:
    """Derive the nodes' neighbours, and allocate the working arrays."""
    count, nets = len(graph.cost), owners(graph.sink_start)
    sources, sinks = graph.source[nets], graph.sinks
    pairs, index = np.unique(
        np.concatenate((sources * count + sinks, sinks * count + sources)), return_inverse=True
    )
    times = np.tile(mean_transfer_times(tables)[graph.tensor[nets]], 2)
    moved, origin, target, stamp = np.zeros((4, count), dtype=np.int64)
    return Neighbourhood(
        starts_of(np.bincount(pairs // count, minlength=count)),
        pairs % count,
        np.bincount(index, times, len(pairs)).astype(np.float64),
        min(max(count // tables.cost.shape[1] // 2, 3), _MAX_CLUSTER),
        *(stage, new_rng_state(rng), moved, origin, target, stamp, np.zeros(1, dtype=np.int64)),
        np.zeros(tables.cost.shape[1]),
    )


@compiled
def anneal(
    tables: Tables,
    graph: Hypergraph,
    partition: Partition,
    near: Neighbourhood,
    memory: MemoryEstimate,
    moves: int,
    temperatures: tuple[float, float],
    smoothing: float,
    penalty: float,
    best: Ints,
) -> float:
    """Try moves under the Metropolis rule, at a temperature that falls geometrically.

    Args:
        tables: The problem's arrays. There must be at least two devices.
        graph: The nodes to place.
        partition: The current placement, which is updated.
        near: The neighbourhood. Its `stage` must be consistent with the placement.
        memory: The estimate of each device's memory.
        moves: The number of moves to try.
        temperatures: The first and the last temperature, in the graph's unit of time.
        smoothing: The width of the smooth maximum, as a multiple of the temperature.
        penalty: The energy of exceeding a memory limit by 100%.
        best: `[node]` Receives the visited placement with the least excess memory and then load.

    Returns:
        The excess memory of the last placement.
    """
    rng_state, devices = near.rng_state, len(partition.load)
    highest, excess = highest_load(partition), _excess_memory(partition, memory)
    lowest, least_excess = highest, excess
    _copy(partition.device, best)
    temperature = width = energy = 0.0
    for move in range(moves):
        if move % _MOVES_PER_TEMPERATURE == 0:
            temperature = temperatures[0] * (temperatures[1] / temperatures[0]) ** (move / moves)
            width = smoothing * temperature
            energy = smooth_maximum(partition, highest, width) + penalty * excess
        near.move_number[0] += 1
        one = other = 0
        if random_index(rng_state, 4 * len(best) + 20) == 0:
            one, other = random_index(rng_state, devices), random_index(rng_state, devices)
            count = _propose_exchange(graph, partition, near, one, other)
        else:
            count = _propose_clusters(graph, partition, near)
        if count <= 0:
            continue
        threshold = energy - temperature * math.log(random_uniform(rng_state))
        if _highest_compute(graph, partition, near, count) > threshold:
            continue  # Most moves end here, before any transfer is looked at.
        for undo in range(2):  # One call site keeps the compiled code small.
            for index in range(count):
                node = near.moved[index]
                device = near.origin[index] if undo else near.target[node]
                move_node(tables, graph, partition, node, device)
            if undo:
                break
            new_highest, new_excess = highest_load(partition), _excess_memory(partition, memory)
            if new_highest + penalty * new_excess > threshold:
                continue
            if (new_excess, new_highest) < (least_excess, lowest * (1 - 1e-12)):
                lowest, least_excess = new_highest, new_excess
                _copy(partition.device, best)
            new_energy = smooth_maximum(partition, new_highest, width) + penalty * new_excess
            if new_energy <= threshold:
                energy, highest, excess = new_energy, new_highest, new_excess
                if len(near.stage):
                    near.stage[one], near.stage[other] = near.stage[other], near.stage[one]
                break
    return excess


@inner
def _highest_compute(
    graph: Hypergraph, partition: Partition, near: Neighbourhood, count: int
) -> float:
    """Return the highest compute time after a move, which the energy can't be below."""
    for device in range(len(near.compute)):
        near.compute[device] = partition.compute[device]
    for index in range(count):
        node = near.moved[index]
        near.compute[near.origin[index]] -= graph.cost[node, near.origin[index]]
        near.compute[near.target[node]] += graph.cost[node, near.target[node]]
    highest = 0.0
    for device in range(len(near.compute)):
        highest = max(highest, near.compute[device])
    return highest


@inner
def _copy(source: Ints, target: Ints) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inner
def _excess_memory(partition: Partition, memory: MemoryEstimate) -> float:
    """Return the sum of the fractions by which the devices exceed their limits."""
    excess = 0.0
    for device in range(len(memory.limit)):
        used = partition.persistent[device] + memory.in_flight[device] * partition.saved[device]
        if used + memory.offset[device] > memory.limit[device]:
            excess += (used + memory.offset[device]) / memory.limit[device] - 1
    return excess


@inner
def _include(partition: Partition, near: Neighbourhood, count: int, node: int, target: int) -> int:
    near.moved[count], near.origin[count], near.target[node] = node, partition.device[node], target
    near.stamp[node] = near.move_number[0]
    return count + 1


@inner
def _propose_exchange(
    graph: Hypergraph, partition: Partition, near: Neighbourhood, one: int, other: int
) -> int:
    """Exchange all nodes of two devices. Return the number of nodes, or 0 if that is illegal."""
    count = 0
    for node in range(len(partition.device) if one != other else 0):
        if partition.device[node] == one or partition.device[node] == other:
            target = one + other - partition.device[node]
            if not graph.allowed[node, target]:
                return 0
            count = _include(partition, near, count, node, target)
    return count


@inner
def _propose_clusters(graph: Hypergraph, partition: Partition, near: Neighbourhood) -> int:
    """List the nodes of a simple or compound move. Return their number, or 0 if it is illegal."""
    count, origin = 0, -1
    for _ in range(_MAX_PARTS):
        node, target = _choose_seed(graph, partition, near, origin)
        if node < 0:
            break
        count = _grow_cluster(graph, partition, near, count, node, target)
        if not count or random_uniform(near.rng_state) > _ANOTHER_PART_PROB:
            break
        origin = target
    return count


@inner
def _choose_seed(
    graph: Hypergraph, partition: Partition, near: Neighbourhood, origin: int
) -> tuple[int, int]:
    """Choose a node, on `origin` unless that is -1, and a device for it. The node may be -1."""
    rng_state, device = near.rng_state, partition.device
    at_boundary = partition.cut_size[0] > 0 and random_uniform(rng_state) < _BOUNDARY_PROB
    for _ in range(_MAX_TRIES):
        if at_boundary:
            net = partition.cut[random_index(rng_state, partition.cut_size[0])]
            first, end = graph.sink_start[net], graph.sink_start[net + 1]
            node, other = (
                graph.source[net],
                graph.sinks[first + random_index(rng_state, end - first)],
            )
            if device[other] == origin or (origin < 0 and random_uniform(rng_state) < 0.5):
                node, other = other, node
            target = device[other]
        else:
            node = random_index(rng_state, len(device))
            if origin >= 0 and device[node] != origin:
                continue
            if origin >= 0 and random_uniform(rng_state) < _RETURN_PROB:
                target = near.origin[0]
            else:
                target = random_index(rng_state, len(partition.load))
        is_new = near.stamp[node] != near.move_number[0] and target != device[node]
        if is_new and (origin < 0 or device[node] == origin) and graph.allowed[node, target]:
            return node, target
    return -1, -1


@inner
def _grow_cluster(
    graph: Hypergraph, partition: Partition, near: Neighbourhood, count: int, seed: int, target: int
) -> int:
    """Add a cluster to the move, breadth first. Return the new count, or 0 if it is illegal.

    Two random affinities are the thresholds. The cluster follows edges that reach the lower until
    it has its size, and those above the higher for somewhat longer.
    """
    rng_state, origin, low, high = near.rng_state, partition.device[seed], 0.0, 0.0
    size = random_log_uniform(rng_state, near.largest)
    if len(near.affinity):
        low = near.affinity[random_index(rng_state, len(near.affinity))]
        high = near.affinity[random_index(rng_state, len(near.affinity))]
        low, high = min(low, high), max(low, high)
    soft_end, hard_end = count + size, count + size + random_index(rng_state, size + 3)
    index, count = count, _include(partition, near, count, seed, target)
    while index < count:
        node, index = near.moved[index], index + 1
        for edge in range(near.start[node], near.start[node + 1] if count < hard_end else 0):
            other, affinity = near.neighbours[edge], near.affinity[edge]
            follows = (affinity > high and count < hard_end) or (
                affinity >= low and count < soft_end
            )
            is_left = partition.device[other] == origin and near.stamp[other] != near.move_number[0]
            if follows and is_left and graph.allowed[other, target]:
                count = _include(partition, near, count, other, target)
        if len(near.stage):
            count = _keep_chain(graph, partition, near, count, node, target)
            if not count or count > hard_end + 2 * near.largest:
                return 0
    return count


@inner
def _keep_chain(
    graph: Hypergraph, partition: Partition, near: Neighbourhood, count: int, node: int, target: int
) -> int:
    """Add the successors and predecessors that a node would pass. Return the count, or 0."""
    for direction in (1, -1):
        start = graph.successor_start if direction > 0 else graph.predecessor_start
        others = graph.successors if direction > 0 else graph.predecessors
        for edge in range(start[node], start[node + 1]):
            other = others[edge]
            is_moving = near.stamp[other] == near.move_number[0]
            device = near.target[other] if is_moving else partition.device[other]
            if direction * (near.stage[device] - near.stage[target]) < 0:
                if is_moving or not graph.allowed[other, target]:
                    return 0
                count = _include(partition, near, count, other, target)
    return count
