"""A batch of padded observations, as one graph without padding."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env.toolkit import Floats, Ints

Seen = Mapping[str, NDArray[Any]]
"""Observations, each array with the batch as its first axis."""

EDGE_KINDS = 4
"""Data and control edges, each along and against its direction."""
INPUTS = 27


class Packed(NamedTuple):
    """A node is an op on a device, numbered `row * devices + device`."""

    inputs: NDArray[np.float32]  # [row, device, INPUTS]
    graph_of: Ints  # [row]
    rows: Ints  # [graph, padded op]
    senders: Ints  # nodes, in a bag for each node and kind of edge
    starts: Ints  # [node * EDGE_KINDS] of the bags
    weights: NDArray[np.float32]  # beside `senders`


def squash(values: NDArray[Any]) -> NDArray[np.float32]:
    """Keeps small values as they are, and brings huge ones within a network's range."""
    squashed: NDArray[np.float32] = np.copysign(np.log1p(np.abs(values)), values, dtype=np.float32)
    return squashed


def units(seen: Seen) -> tuple[Floats, Floats]:
    """Each graph's mean cost and mean tensor size, which mean the same at any size of graph."""

    def mean(features: NDArray[Any]) -> Floats:
        count, total = features[..., :2].sum(axis=1, dtype=np.float64).T
        return np.where(total > 0, total / np.maximum(count, 1), 1.0)

    return mean(seen["op_features"]), mean(seen["tensor_features"])


def costs_by_device(seen: Seen) -> NDArray[np.float32]:
    """[graph, op, device], also where the devices are alike."""
    if "op_costs" in seen:
        return seen["op_costs"]
    return seen["op_features"][..., 1:2].repeat(seen["device_features"].shape[1], axis=2)


def pack(seen: Seen) -> Packed:
    exists = seen["op_features"][..., 0] > 0
    rows, graph_of = (exists.cumsum() - 1).reshape(exists.shape), exists.nonzero()[0]
    count, devices = len(graph_of), seen["device_features"].shape[1]
    graph, edge = seen["edge_mask"].nonzero()
    source, target, tensor = seen["edges"][graph, edge].T
    source, target, is_control = rows[graph, source], rows[graph, target], tensor < 0

    bags = np.concatenate((target, source)) * EDGE_KINDS
    bags += np.concatenate((is_control, 2 + is_control))
    degrees = np.bincount(bags, minlength=count * EDGE_KINDS).reshape(count, EDGE_KINDS)

    # What an op frees, were each tensor's size shared among its consumers.
    cells = graph * seen["tensor_features"].shape[1] + np.maximum(tensor, 0)
    sizes = seen["tensor_features"][graph, tensor, 1] * ~is_control
    shares = sizes / np.maximum(np.bincount(cells, ~is_control)[cells], 1)
    inputs = _inputs(seen, exists, degrees, np.bincount(target, shares, count))

    each = np.arange(devices)
    row, kind = np.divmod(bags, EDGE_KINDS)
    bags = ((row[:, None] * devices + each) * EDGE_KINDS + kind[:, None]).ravel()
    senders = (np.concatenate((source, target))[:, None] * devices + each).ravel()
    order, lengths = bags.argsort(kind="stable"), degrees.repeat(devices, axis=0).ravel()
    weights = (1 / lengths[bags[order]]).astype(np.float32)
    return Packed(inputs, graph_of, rows, senders[order], lengths.cumsum() - lengths, weights)


def _inputs(
    seen: Seen, exists: NDArray[Any], degrees: Ints, freed: NDArray[Any]
) -> NDArray[np.float32]:
    graph_of, devices = exists.nonzero()[0], seen["device_features"].shape[1]
    cost, size = (unit[graph_of] for unit in units(seen))
    _, _, read, made, temporary, persistent, is_final, before, after = (
        seen["op_features"][exists][:, :9].astype(np.float64).T
    )
    _, path, for_runtime, overlapped, latency, per_byte = seen["graph_features"][graph_of].T
    limits = seen["device_features"][graph_of, :, 4]
    shares, place = np.full((len(cost), devices), 1 / devices), np.zeros(len(cost))
    if "op_survey" in seen:
        shares, place = seen["op_survey"][exists][:, :-1], seen["op_survey"][exists][:, -1]
    costs = costs_by_device(seen)[exists] / cost[:, None]
    by_op = (
        *(each / size for each in (read, made, temporary, persistent, freed, made - freed)),
        is_final,
        *(4 * each - 2 for each in (before, after, before / np.maximum(before + after, 1e-9))),
        4 * (1 - before - after),
        *degrees.T,
        2 * path,
        for_runtime,
        overlapped,
        (latency + made * per_byte) / cost,
        (latency + size * per_byte) / cost,
        np.minimum(1 / size / 10, 5),
        (4 * place - 2) * ("op_survey" in seen),
    )
    by_node = (
        costs,
        costs - costs.min(axis=1, keepdims=True),
        4 * (shares - shares.mean(axis=1, keepdims=True)),
        limits > 0,
        np.minimum(limits, 10),
    )
    found = np.empty((len(cost), devices, INPUTS), np.float32)
    found[..., : len(by_op)] = np.column_stack(by_op)[:, None]
    found[..., len(by_op) :] = np.stack(by_node, axis=-1)
    return squash(found)
