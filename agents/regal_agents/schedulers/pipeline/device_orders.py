"""The sequences of devices along which the dynamic program cuts a graph when links differ."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from regal_env.graph.builders import Tables
from regal_env.graph.rules import transfer_time
from regal_env.toolkit import Ints

_MAX_SLOW_LINKS = 7


class DeviceOrders:
    """Orders and subsets of devices, chosen by the time to send a tensor of typical size.

    Args:
        tables: The problem's arrays.
        tensors: The tensors that may be sent.
    """

    def __init__(self, tables: Tables, tensors: Ints) -> None:
        self._tables, self._tensor = tables, None
        if len(tables.pair_costs) and len(tensors):
            sizes = tables.sent_size[tensors]
            at_least_mean = np.where(sizes < sizes.mean(), sizes.max() + 1, sizes)
            self._tensor = int(tensors[at_least_mean.argmin()])

    def _time(self, source: int, target: int) -> float:
        if self._tensor is None:
            return 0.0
        return transfer_time(self._tables, self._tensor, source, target)

    def by_nearest_neighbour(self, devices: Sequence[int]) -> list[int]:
        """Order the devices so that each has the fastest remaining link from the one before."""
        order, left = list(devices[:1]), list(devices[1:])
        while left and self._tensor is not None:
            order.append(left.pop(np.argmin([self._time(order[-1], each) for each in left])))
        return order + left

    def parts(self, order: Sequence[int]) -> list[Sequence[int]]:
        """Return the runs between an order's slow links, and then the prefixes that end at one.

        The last prefix is the whole order. A tensor that passes over a stage can cross a slow link
        at a price that the dynamic program underestimates, so it must also try without that link.
        """
        times = np.array([self._time(*pair) for pair in pairwise(order)])
        slowest = np.argsort(-times, kind="stable")[:_MAX_SLOW_LINKS]
        slow = slowest[times[slowest] > times.min(initial=np.inf)]
        ends = [*sorted((slow + 1).tolist()), len(order)]
        runs = [order[start:end] for start, end in pairwise([0, *ends])]
        return runs + [order[:end] for end in ends[1:]]
