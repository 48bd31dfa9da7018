"""What each step of a plan counts towards, laid out for decoding keys.

A *slot* is a priority's position in a row of keys: an op, or after them a tensor and device. Each
has a *link* to every op that reads or waits for what it gives. Ops and sends look alike here, so
that the decoder needs no branch to tell them apart.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.csr import lengths_of, owners, starts_of
from regal_env.core.errors import InputError
from regal_env.graph.sim.tables import Tables

Indices = NDArray[np.uint32]
"""Half the size, and compiled code needn't allow for negative ones."""


class Wiring(NamedTuple):
    """A link is two entries: a consumer, and what counts instead if that is on another device.

    For an op's tensor that is the first of its sends, to which the consumer's device is added. For
    a control edge it is the consumer still. For a send it is the first of the dummies, which are a
    slot for each device after all the others.
    """

    start: Indices  # [slot + 1] in `links`
    links: Indices
    waiting: Indices  # [slot or dummy] at first. A send waits for its producer
    device: Indices  # [slot] a send's
    item: Indices  # [slot] as in `Steps`


def wire(tables: Tables) -> Wiring:
    (ops, devices), tensors = tables.cost.shape, len(tables.size)
    if max(ops + (tensors + 1) * devices, len(tables.successors) * (devices + 1)) >= 2**31:
        raise InputError(
            f"the graph is too large for random keys on {devices:,} devices: its possible sends "
            "don't fit 32-bit indices"
        )
    tensor, device = np.divmod(np.arange(tensors * devices), devices)
    slots = ops + len(tensor)
    send_start = starts_of(lengths_of(tables.consumer_start)[tensor])
    sends = owners(send_start)
    edges = np.arange(len(sends)) + (tables.consumer_start[tensor] - send_start[:-1])[sends]
    instead = np.where(tables.carried < 0, tables.successors, ops + tables.carried * devices)

    def joined(*parts: NDArray[np.int64]) -> Indices:
        return np.concatenate(parts).astype(np.uint32)

    consumers = joined(tables.successors, tables.consumers[edges])
    return Wiring(
        start=2 * joined(tables.successor_start, len(instead) + send_start[1:]),
        links=np.column_stack((consumers, joined(instead, np.full(len(edges), slots)))).ravel(),
        waiting=joined(tables.num_predecessors, np.ones_like(tensor), np.full(devices, 2**32 - 1)),
        device=joined(np.zeros(ops, dtype=np.int64), device),
        item=joined(np.arange(ops), ops + tensor),
    )
