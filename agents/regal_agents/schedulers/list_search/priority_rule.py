"""The input of the list scheduler, which the search varies."""

from typing import NamedTuple

import numpy as np

from regal_env.toolkit import Floats, Ints


class PriorityRule(NamedTuple):
    """The parameters of the score by which the list scheduler ranks pairs of an op and a device.

    The score is a weighted sum of times, and the lowest score wins.

    Attributes:
        due: `[op]` The op's due date. Ops that are due earlier tend to be scheduled earlier.
        device: `[op]` The op's preferred device, or -1 for no preference.
        weights: The weights of the score's terms, at the indices `WAIT` to `WINDOW` and, on a
            topology, `MEMORY` to `IN_ORDER`.
        cluster: `[op]` The cluster of devices that the op may use, besides its preferred device. It
            is empty unless the hardware has a topology.
    """

    due: Floats
    device: Ints
    weights: Floats
    cluster: Ints = np.empty(0, dtype=np.int64)


WAIT, START, DUE, SEND, AFFINITY, WINDOW = range(6)
"""Indices into `PriorityRule.weights`. The first four weight the device's idle time, the op's start
time, its due date and the duration of its sends. `AFFINITY` is the penalty for not using the
preferred device, and `WINDOW` is the largest number of ready ops that are candidates at once."""

MEMORY, FILL, IN_ORDER = range(6, 9)
"""More indices, for a topology. `MEMORY` weights the rise of a device's peak above the fraction
`FILL` of its limit. If `IN_ORDER` isn't 0, blocking and staged sends are timed exactly, and come
directly before their first consumer, instead of being grouped at synchronisation points."""
