"""Heuristic node features for the proposal network, which message passing is slow to learn.

Identical devices are interchangeable, so preferring one device for an op helps only if the op's
neighbours prefer it too. When all preferences are uniform, the gradient is therefore zero. To break
this symmetry, we take the placements found by the environment's initial BRKGA run (`op_survey`),
and smooth them over the graph by label propagation. The network learns how much weight to give each
result.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from regal_agents.learned.graph_network.packing import ObservationBatch, mean_scales, symlog
from regal_env.toolkit import Floats

SIDES, NUM_PRIORS = 2, 3
"""The number of smoothed device preferences, and the number of all features of this module."""
_EDGE_ITERATIONS, _CONSUMER_ITERATIONS = 40, 12
_NEIGHBOUR_WEIGHT = 2.0
_EPSILON = 1e-9


def placement_priors(obs: ObservationBatch) -> NDArray[np.float32]:
    """Return two smoothed device preferences and the op's net memory growth, for every node.

    The first preference keeps producers with their consumers, which avoids sends. The second keeps
    the consumers of a tensor together, which avoids copies. The shape is `[row, device,
    NUM_PRIORS]`, where a row is one op of the batch.
    """
    return np.concatenate(
        [
            _graph_priors({name: array[graph] for name, array in obs.items()}, size)
            for graph, size in enumerate(mean_scales(obs)[1])
        ],
        dtype=np.float32,
    )


def _graph_priors(obs: ObservationBatch, size_unit: float) -> Floats:
    exists, edges = obs["op_features"][:, 0] > 0, obs["edges"][obs["edge_mask"] > 0]
    rows, count = exists.cumsum() - 1, int(exists.sum())
    source, target, tensor = edges[edges[:, 2] >= 0].T
    source, target, share = rows[source], rows[target], 1 / np.bincount(tensor)[tensor]
    shares = obs["op_survey"][exists, :-1].astype(np.float64)

    ends = np.concatenate((source, target)), np.concatenate((target, source))
    adjacency = csr_array((np.tile(np.sqrt(share), 2), ends), (count, count))
    reads = csr_array((np.sqrt(share), (tensor, target)), (len(obs["tensor_features"]), count))
    read_by, diagonal = reads.T.tocsr(), np.bincount(target, share, count)[:, None]
    sizes = obs["tensor_features"][tensor, 1] * share / size_unit
    growth = np.bincount(source, sizes, count) - np.bincount(target, sizes, count)
    priors = (
        _smooth(shares, adjacency.dot, _EDGE_ITERATIONS),
        _smooth(shares, lambda x: read_by @ (reads @ x) - diagonal * x, _CONSUMER_ITERATIONS),
        np.broadcast_to(2 * symlog(growth)[:, None], shares.shape),
    )
    return np.stack(priors, axis=-1)


def _smooth(shares: Floats, aggregate: Callable[[Floats], Floats], iterations: int) -> Floats:
    """Run label propagation on the ops' device preferences, keeping the devices balanced.

    `aggregate` returns, for each op, the weighted sum of its neighbours' values.
    """
    degrees = aggregate(np.ones_like(shares))
    weight = _NEIGHBOUR_WEIGHT * (degrees > _EPSILON) / np.maximum(degrees, _EPSILON)
    preferences: Floats = shares - shares.mean(axis=1, keepdims=True)
    for _ in range(iterations):
        preferences += weight * aggregate(preferences)
        preferences -= preferences.mean(axis=0)
        preferences = np.tanh(preferences / max(np.abs(preferences).mean(), 1e-3))
    preferences *= weight > 0
    return preferences
