"""Inputs for proposals that message passing is slow to learn.

Like devices can be swapped, so a leaning to one pays only once an op's neighbours share it. From
no leaning at all, that has no gradient. The survey's leanings are therefore smoothed beforehand,
and the network learns how far to follow each result.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from regal_agents.learned.graph_network.packing import Seen, squash, units
from regal_env.toolkit import Floats

SIDES, HINTS = 2, 3
_ALONG_EDGES, _AMONG_READERS = 40, 12
_PULL = 2.0
_TINY = 1e-9


def hints(seen: Seen) -> NDArray[np.float32]:
    """[row, device, HINTS]: two smoothed leanings to the device, and the op's growth of memory.

    The first keeps producers with consumers, which saves sends. The second keeps the consumers of
    a tensor together, which saves copies.
    """
    return np.concatenate(
        [
            _of_graph({name: array[graph] for name, array in seen.items()}, size)
            for graph, size in enumerate(units(seen)[1])
        ],
        dtype=np.float32,
    )


def _of_graph(seen: Seen, size_unit: float) -> Floats:
    exists, edges = seen["op_features"][:, 0] > 0, seen["edges"][seen["edge_mask"] > 0]
    rows, count = exists.cumsum() - 1, int(exists.sum())
    source, target, tensor = edges[edges[:, 2] >= 0].T
    source, target, share = rows[source], rows[target], 1 / np.bincount(tensor)[tensor]
    shares = seen["op_survey"][exists, :-1].astype(np.float64)

    ends = np.concatenate((source, target)), np.concatenate((target, source))
    linked = csr_array((np.tile(np.sqrt(share), 2), ends), (count, count))
    reads = csr_array((np.sqrt(share), (tensor, target)), (len(seen["tensor_features"]), count))
    read_by, own = reads.T.tocsr(), np.bincount(target, share, count)[:, None]
    sizes = seen["tensor_features"][tensor, 1] * share / size_unit
    growth = np.bincount(source, sizes, count) - np.bincount(target, sizes, count)
    found = (
        _smooth(shares, linked.dot, _ALONG_EDGES),
        _smooth(shares, lambda x: read_by @ (reads @ x) - own * x, _AMONG_READERS),
        np.broadcast_to(2 * squash(growth)[:, None], shares.shape),
    )
    return np.stack(found, axis=-1)


def _smooth(shares: Floats, hear: Callable[[Floats], Floats], times: int) -> Floats:
    """Each op moves towards its neighbours, while the devices are kept about equally popular."""
    degrees = hear(np.ones_like(shares))
    pull = _PULL * (degrees > _TINY) / np.maximum(degrees, _TINY)
    leanings: Floats = shares - shares.mean(axis=1, keepdims=True)
    for _ in range(times):
        leanings += pull * hear(leanings)
        leanings -= leanings.mean(axis=0)
        leanings = np.tanh(leanings / max(np.abs(leanings).mean(), 1e-3))
    leanings *= pull > 0
    return leanings
