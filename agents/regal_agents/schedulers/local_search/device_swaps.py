"""Exchanges of whole devices and hosts, which a sequence of local moves is unlikely to make."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from regal_env import GraphProblem
from regal_env.toolkit import Ints

_MAX_SWAPS = 64


def device_swaps(problem: GraphProblem) -> list[Ints]:
    """Return permutations that exchange two hosts or two devices, where that can change a cost."""
    # Devices with equal costs get equal labels, so that no swap has to compare all the costs.
    columns = [column.tobytes() for column in problem.tables.cost.T]
    label = np.array([columns.index(column) for column in columns])
    pins = np.unique(problem.tables.pinned[problem.tables.pinned >= 0])
    allowed = (swap for swap in _swaps(problem) if (swap[pins] == pins).all())
    return list(islice((swap for swap in allowed if _matters(problem, label, swap)), _MAX_SWAPS))


def _swaps(problem: GraphProblem) -> Iterator[Ints]:
    host, devices = np.array(problem.hardware.host_of), np.arange(problem.hardware.devices)
    hosts = [devices[host == each] for each in np.unique(host)]
    for one, other in (*combinations(hosts, 2), *combinations(devices[:, None], 2)):
        count, swap = min(len(one), len(other)), devices.copy()
        swap[one[:count]], swap[other[:count]] = other[:count], one[:count]
        yield swap


def _matters(problem: GraphProblem, cost_label: Ints, swap: Ints) -> bool:
    links = problem.tables.pair_costs
    return not (
        np.array_equal(cost_label[swap], cost_label)
        and np.array_equal(problem.limits[swap], problem.limits)
        and (not len(links) or np.array_equal(links[swap][:, swap], links))
    )
