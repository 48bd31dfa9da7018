"""Conversion of a batch of padded observations into one disjoint graph without padding."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env.toolkit import Floats, Ints

ObservationBatch = Mapping[str, NDArray[Any]]
"""A batch of dict observations, in which the first axis of every array is the batch."""

EDGE_KINDS = 4
"""The number of edge types: data and control edges, each in forward and reverse direction."""
NUM_INPUTS = 27
"""The number of input features of a node."""


class PackedGraph(NamedTuple):
    """A batch of graphs as the input of the GNN.

    The ops of all graphs are concatenated, one row each. There is a node for every pair of an op
    and a device, with the index `row * devices + device`. The last three fields are arguments of
    `torch.nn.functional.embedding_bag`.
    """

    inputs: NDArray[np.float32]  # [row, device, NUM_INPUTS] the node features
    graph_index: Ints  # [row] the index of the row's graph in the batch
    rows: Ints  # [graph, padded op] the op's row
    senders: Ints  # The neighbours of all nodes, grouped into one bag per node and edge type.
    starts: Ints  # [node * EDGE_KINDS] the offset of each bag in `senders`
    weights: NDArray[np.float32]  # One per sender, such that a bag's weighted sum is its mean.


def symlog(values: NDArray[Any]) -> NDArray[np.float32]:
    """Return `sign(x) * log(1 + |x|)`, which compresses large values and keeps small ones."""
    scaled: NDArray[np.float32] = np.copysign(np.log1p(np.abs(values)), values, dtype=np.float32)
    return scaled


def mean_scales(obs: ObservationBatch) -> tuple[Floats, Floats]:
    """Return each graph's mean op cost and mean tensor size.

    Features are divided by these, so that their scale doesn't depend on the size of the graph.
    """

    def mean(features: NDArray[Any]) -> Floats:
        count, total = features[..., :2].sum(axis=1, dtype=np.float64).T
        return np.where(total > 0, total / np.maximum(count, 1), 1.0)

    return mean(obs["op_features"]), mean(obs["tensor_features"])


def costs_by_device(obs: ObservationBatch) -> NDArray[np.float32]:
    """Return the op costs as `[graph, op, device]`, even if the devices are homogeneous."""
    if "op_costs" in obs:
        return obs["op_costs"]
    return obs["op_features"][..., 1:2].repeat(obs["device_features"].shape[1], axis=2)


def pack_batch(obs: ObservationBatch) -> PackedGraph:
    """Remove the padding from a batch, and compute its node features and neighbour lists."""
    exists = obs["op_features"][..., 0] > 0
    rows, graph_index = (exists.cumsum() - 1).reshape(exists.shape), exists.nonzero()[0]
    count, devices = len(graph_index), obs["device_features"].shape[1]
    graph, edge = obs["edge_mask"].nonzero()
    source, target, tensor = obs["edges"][graph, edge].T
    source, target, is_control = rows[graph, source], rows[graph, target], tensor < 0

    bags = np.concatenate((target, source)) * EDGE_KINDS
    bags += np.concatenate((is_control, 2 + is_control))
    degrees = np.bincount(bags, minlength=count * EDGE_KINDS).reshape(count, EDGE_KINDS)

    # Estimate the memory that an op frees by dividing each tensor's size among its consumers.
    tensor_ids = graph * obs["tensor_features"].shape[1] + np.maximum(tensor, 0)
    sizes = obs["tensor_features"][graph, tensor, 1] * ~is_control
    shares = sizes / np.maximum(np.bincount(tensor_ids, ~is_control)[tensor_ids], 1)
    inputs = _node_inputs(obs, exists, degrees, np.bincount(target, shares, count))

    each = np.arange(devices)
    row, kind = np.divmod(bags, EDGE_KINDS)
    bags = ((row[:, None] * devices + each) * EDGE_KINDS + kind[:, None]).ravel()
    senders = (np.concatenate((source, target))[:, None] * devices + each).ravel()
    order, lengths = bags.argsort(kind="stable"), degrees.repeat(devices, axis=0).ravel()
    weights = (1 / lengths[bags[order]]).astype(np.float32)
    starts = lengths.cumsum() - lengths
    return PackedGraph(inputs, graph_index, rows, senders[order], starts, weights)


def _node_inputs(
    obs: ObservationBatch, exists: NDArray[Any], degrees: Ints, freed: NDArray[Any]
) -> NDArray[np.float32]:
    """Return the node features, `[row, device, NUM_INPUTS]`, which are fixed per episode."""
    graph_index, devices = exists.nonzero()[0], obs["device_features"].shape[1]
    cost, size = (unit[graph_index] for unit in mean_scales(obs))
    _, _, read, written, temporary, persistent, is_final, before, after = (
        obs["op_features"][exists][:, :9].astype(np.float64).T
    )
    _, path, for_runtime, overlapped, latency, per_byte = obs["graph_features"][graph_index].T
    limits = obs["device_features"][graph_index, :, 4]
    shares, position = np.full((len(cost), devices), 1 / devices), np.zeros(len(cost))
    if "op_survey" in obs:
        shares, position = obs["op_survey"][exists][:, :-1], obs["op_survey"][exists][:, -1]
    costs = costs_by_device(obs)[exists] / cost[:, None]
    per_op = (
        *(each / size for each in (read, written, temporary, persistent, freed, written - freed)),
        is_final,
        *(4 * each - 2 for each in (before, after, before / np.maximum(before + after, 1e-9))),
        4 * (1 - before - after),
        *degrees.T,
        2 * path,
        for_runtime,
        overlapped,
        (latency + written * per_byte) / cost,
        (latency + size * per_byte) / cost,
        np.minimum(1 / size / 10, 5),
        (4 * position - 2) * ("op_survey" in obs),
    )
    per_node = (
        costs,
        costs - costs.min(axis=1, keepdims=True),
        4 * (shares - shares.mean(axis=1, keepdims=True)),
        limits > 0,
        np.minimum(limits, 10),
    )
    inputs = np.empty((len(cost), devices, NUM_INPUTS), np.float32)
    inputs[..., : len(per_op)] = np.column_stack(per_op)[:, None]
    inputs[..., len(per_op) :] = np.stack(per_node, axis=-1)
    return symlog(inputs)
