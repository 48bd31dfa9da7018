"""The dependencies between ops and sends, in the CSR form that the random-key decoder reads.

The nodes of this graph are every op, followed by every possible send of a tensor to a device, in
the same order as the priorities in a row of keys. Ops and sends have the same representation, so
the decoder needs no branch to distinguish them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.csr import lengths_of, owners, starts_of
from regal_env.core.errors import InputError
from regal_env.graph.decoding.layout import key_layout
from regal_env.graph.sim.tables import Tables

Indices = NDArray[np.uint32]
"""Indices that take half the memory of int64, and need no check for negative values."""


class DecoderAdjacency(NamedTuple):
    """The outgoing edges of every op and possible send.

    Each edge has two possible targets. The first is an op that depends on the node, and applies if
    that op is on the node's device. Otherwise the second applies, which depends on the edge:

    - For an op's output, it is the tensor's send to device 0.
    - For a control edge, it is the dependent op again, as control edges need no send.
    - For a send, it is the first of the sentinel nodes. There is one for each device after all
      other nodes, and none ever becomes ready.

    The decoder adds the dependent op's device to any target that is a send or a sentinel.

    Attributes:
        start: `[node + 1]` CSR offsets into `targets`.
        targets: The two targets of each edge, one after the other.
        in_degree: `[node or sentinel]` The number of predecessors. A send has one, its producer.
        device: `[node]` A send's receiving device, or 0 for an op.
        item: `[node]` The node's value in `Steps.item`.
    """

    start: Indices
    targets: Indices
    in_degree: Indices
    device: Indices
    item: Indices


def build_adjacency(tables: Tables) -> DecoderAdjacency:
    """Build the decoder's dependency graph for a problem."""
    layout = key_layout(tables)
    ops, devices, nodes = layout.num_ops, layout.num_devices, layout.size - layout.priority_start
    if max(nodes + devices, len(tables.successors) * (devices + 1)) >= 2**31:
        raise InputError(
            f"the graph is too large for random keys on {devices:,} devices: its possible sends "
            "don't fit 32-bit indices"
        )
    tensor, device = np.divmod(np.arange(nodes - ops), devices)
    send_start = starts_of(lengths_of(tables.consumer_start)[tensor])
    sends = owners(send_start)
    edges = np.arange(len(sends)) + (tables.consumer_start[tensor] - send_start[:-1])[sends]
    remote = np.where(tables.carried < 0, tables.successors, ops + tables.carried * devices)

    def concat(*parts: NDArray[np.int64]) -> Indices:
        return np.concatenate(parts).astype(np.uint32)

    local, never = concat(tables.successors, tables.consumers[edges]), np.full(devices, 2**32 - 1)
    return DecoderAdjacency(
        start=2 * concat(tables.successor_start, len(remote) + send_start[1:]),
        targets=np.column_stack((local, concat(remote, np.full(len(edges), nodes)))).ravel(),
        in_degree=concat(tables.num_predecessors, np.ones_like(tensor), never),
        device=concat(np.zeros(ops, dtype=np.int64), device),
        item=concat(np.arange(ops), ops + tensor),
    )
