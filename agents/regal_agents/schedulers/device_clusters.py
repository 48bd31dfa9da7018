"""Clusters of well-connected devices, and an order of the devices that follows fast links."""

import numpy as np

from regal_env import GraphProblem
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Floats, Ints

# Pairs whose transfer times are within this factor of each other count as equally well connected.
_SIMILAR = 1.3
_MAX_LEVELS = 4


def pair_distances(problem: GraphProblem) -> Floats:
    """Return `[device, device]` the relative cost of an average tensor's send between each pair.

    A queued send counts once for each link that it occupies, and twice on a link that hosts share.
    """
    tables, host = problem.tables, np.array(problem.hardware.host_of)
    distances = 1 - np.eye(len(host))
    if len(tables.pair_costs):
        latency, bandwidth = np.moveaxis(tables.pair_costs, -1, 0)
        distances = latency + (tables.sent_size.mean() if len(tables.size) else 0.0) / bandwidth
    if tables.queued:
        distances = distances * ((tables.routes >= 0).sum(axis=2) + (host[:, None] != host))
    symmetric: Floats = distances + distances.T
    return symmetric


def has_topology(tables: Tables) -> bool:
    """Return whether pairs of devices differ, or sends are queued or staged."""
    return bool(len(tables.pair_costs)) or tables.queued or tables.staged


def cluster_levels(distances: Floats) -> list[Ints]:
    """Partition the devices at several thresholds, so that no cluster has a more distant pair.

    Args:
        distances: The result of `pair_distances`.

    Returns:
        Each device's cluster in each partition, from coarse to fine. The first is one cluster.
    """
    count = len(distances)
    levels, threshold = [np.zeros(count, dtype=np.int64)], distances.max()
    pairs = distances[~np.eye(count, dtype=np.bool_)]
    while len(levels) < _MAX_LEVELS and (closer := pairs[pairs < threshold / _SIMILAR]).size:
        threshold = closer.max()
        levels.append(_partition(distances, threshold))
    return levels


def _partition(distances: Floats, threshold: float) -> Ints:
    """Grow each cluster from the first unassigned device, by greedy complete linkage."""
    label = np.full(len(distances), -1, dtype=np.int64)
    while (free := label < 0).any():
        number, farthest = label.max() + 1, np.zeros(len(distances))
        while (candidates := np.flatnonzero(free & (farthest <= threshold))).size:
            device = candidates[farthest[candidates].argmin()]
            label[device], free[device] = number, False
            farthest = np.maximum(farthest, distances[device])
    return label


def cluster_members(levels: list[Ints]) -> Bools:
    """Return `[cluster, device]` the distinct clusters. The first has every device."""
    rows = (tuple(label == each) for label in levels for each in range(label.max() + 1))
    return np.array(list(dict.fromkeys(rows)), dtype=np.bool_)


def device_path(distances: Floats, members: Bools, first: int) -> Ints:
    """Order a cluster's devices by always going on to the nearest one that is left."""
    path, left = [first], members.copy()
    left[first] = False
    while (candidates := np.flatnonzero(left)).size:
        path.append(int(candidates[distances[path[-1], candidates].argmin()]))
        left[path[-1]] = False
    return np.array(path, dtype=np.int64)
