"""A placement of a hypergraph's nodes, whose loads are updated incrementally as nodes move."""

import math
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import Hypergraph
from regal_env.graph.builders import Tables, add_send_load
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import compiled, inner

# A load that is this many times the smoothing below the highest adds nothing to the smooth maximum.
_NEGLIGIBLE = 16.0


class Partition(NamedTuple):
    """Each node's device, and the sums that follow from it.

    Attributes:
        device: `[node]` The node's device.
        load: `[device]` The device's compute and transfer time.
        compute: `[device]` Its compute time alone.
        link: `[link]` The link's transfer time. It is empty unless transfers are queued.
        persistent: `[device]` The persistent bytes.
        saved: `[device]` The bytes of one microbatch's saved activations.
        readers: `[net, device]` The number of the net's sinks on the device.
        receivers: `[net]` The number of devices to which the net is sent.
        cut: The nets that are sent, in its first `cut_size[0]` entries.
        cut_position: `[net]` The index of such a net in `cut`.
        cut_size: `[1]` The number of nets that are sent.
    """

    device: Ints
    load: Floats
    compute: Floats
    link: Floats
    persistent: Ints
    saved: Ints
    readers: Ints
    receivers: Ints
    cut: Ints
    cut_position: Ints
    cut_size: Ints


def new_partition(tables: Tables, graph: Hypergraph, device: Ints) -> Partition:
    """Compute the sums for a placement of the nodes, which is copied."""
    nets, devices = len(graph.source), tables.cost.shape[1]
    load, compute = np.zeros((2, devices))
    persistent, saved = np.zeros((2, devices), dtype=np.int64)
    receivers, cut, cut_position = np.zeros((3, nets), dtype=np.int64)
    partition = Partition(
        *(device.astype(np.int64), load, compute, np.zeros(devices**2 * tables.queued)),
        *(persistent, saved, np.zeros((nets, devices), dtype=np.int64)),
        *(receivers, cut, cut_position, np.zeros(1, dtype=np.int64)),
    )
    _fill(tables, graph, partition)
    return partition


@compiled
def _fill(tables: Tables, graph: Hypergraph, partition: Partition) -> None:
    for node in range(len(partition.device)):
        _count_node(graph, partition, node, partition.device[node], 1)
        for entry in range(graph.input_start[node], graph.input_start[node + 1]):
            _count_reader(tables, graph, partition, graph.inputs[entry], partition.device[node], 1)


@inner
def move_node(
    tables: Tables, graph: Hypergraph, partition: Partition, node: int, target: int
) -> None:
    """Put a node on another device, and update the sums."""
    origin = partition.device[node]
    _count_node(graph, partition, node, origin, -1)
    _count_node(graph, partition, node, target, 1)
    for entry in range(graph.input_start[node], graph.input_start[node + 1]):
        _count_reader(tables, graph, partition, graph.inputs[entry], origin, -1)
        _count_reader(tables, graph, partition, graph.inputs[entry], target, 1)
    for entry in range(graph.output_start[node], graph.output_start[node + 1]):
        net = graph.outputs[entry]
        for device in range(len(partition.load) if partition.receivers[net] else 0):
            if partition.readers[net, device] and device != origin:
                _count_send(tables, graph, partition, net, origin, device, -1)
        unseen, device = graph.sink_start[net + 1] - graph.sink_start[net], origin
        while unseen:  # Most sinks are usually on the origin, so the scan starts there.
            if partition.readers[net, device] and device != target:
                _count_send(tables, graph, partition, net, target, device, 1)
            unseen -= partition.readers[net, device]
            device = device + 1 if device + 1 < len(partition.load) else 0
    partition.device[node] = target


@inner
def _count_node(graph: Hypergraph, partition: Partition, node: int, device: int, sign: int) -> None:
    partition.load[device] += sign * graph.cost[node, device]
    partition.compute[device] += sign * graph.cost[node, device]
    partition.persistent[device] += sign * graph.persistent[node]
    partition.saved[device] += sign * graph.saved[node]


@inner
def _count_reader(
    tables: Tables, graph: Hypergraph, partition: Partition, net: int, device: int, sign: int
) -> None:
    source = partition.device[graph.source[net]]
    partition.readers[net, device] += sign
    if device != source and partition.readers[net, device] == (sign > 0):
        _count_send(tables, graph, partition, net, source, device, sign)


@inner
def _count_send(
    tables: Tables,
    graph: Hypergraph,
    partition: Partition,
    net: int,
    source: int,
    target: int,
    sign: int,
) -> None:
    partition.receivers[net] += sign
    is_only = partition.receivers[net] == (sign > 0)
    loads, links = partition.load, partition.link
    add_send_load(tables, graph.tensor[net], source, target, is_only, loads, links, float(sign))
    if is_only:
        size = partition.cut_size[0]
        if sign > 0:
            partition.cut[size], partition.cut_position[net] = net, size
        else:
            last, position = partition.cut[size - 1], partition.cut_position[net]
            partition.cut[position], partition.cut_position[last] = last, position
        partition.cut_size[0] = size + sign


@inner
def highest_load(partition: Partition) -> float:
    """Return the time per sample."""
    highest = 0.0
    for device in range(len(partition.load)):
        highest = max(highest, partition.load[device])
    for link in range(len(partition.link)):
        highest = max(highest, partition.link[link])
    return highest


@inner
def smooth_maximum(partition: Partition, highest: float, smoothing: float) -> float:
    """Return the log-sum-exp of the loads, which also rewards lowering those near the highest."""
    total, floor, scale = 0.0, highest - _NEGLIGIBLE * smoothing, 1 / smoothing
    for device in range(len(partition.load)):
        if partition.load[device] > floor:
            total += math.exp((partition.load[device] - highest) * scale)
    for link in range(len(partition.link)):
        if partition.link[link] > floor:
            total += math.exp((partition.link[link] - highest) * scale)
    return highest + smoothing * math.log(max(total, 1.0))
