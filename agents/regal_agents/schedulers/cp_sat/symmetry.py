"""Symmetry breaking between devices that are identical, and so can be swapped in any plan."""

from collections import defaultdict
from itertools import permutations

import numpy as np

from regal_agents.schedulers.cp_sat.scaling import IntegerProblem
from regal_env.toolkit import Ints


class DeviceSymmetry:
    """The classes of interchangeable devices, and the order in which they must first be used.

    When colocation groups are taken in the order of `leaders`, a group may use a device only if an
    earlier group uses the previous device of the same class.

    Attributes:
        leaders: The first op of each unpinned group, in decreasing order of the groups' total cost.
        classes: Lists of devices that have the same op costs, memory limit and links, and no pinned
            op.
    """

    def __init__(self, scaled: IntegerProblem) -> None:
        tables = scaled.tables
        work = np.bincount(tables.leader, tables.cost.min(axis=1), len(tables.cost))
        free = np.unique(tables.leader[tables.pinned < 0])
        self.leaders: list[int] = free[np.argsort(-work[free], kind="stable")].tolist()
        classes = defaultdict(list)
        for device, limit in enumerate(scaled.limits):
            pinned = device if device in tables.pinned else None
            classes[tables.cost[:, device].tobytes(), limit, pinned].append(device)
        self.classes: list[list[int]] = []
        for devices in classes.values():
            while devices:
                self.classes.append([d for d in devices if _has_same_links(scaled, devices[0], d)])
                devices = [d for d in devices if d not in self.classes[-1]]

    def choices(self, position: int) -> list[int]:
        """Return the devices that the nth colocation group may use, where n is `position`.

        Identical devices must be first used in order, so it may use the first n + 1 of each kind.
        """
        return sorted(device for identical in self.classes for device in identical[: position + 1])

    def canonical_permutation(self, placement: Ints) -> Ints:
        """Return the renumbering of devices under which identical ones are first used in order."""
        devices = range(sum(map(len, self.classes)))
        by_first_use = dict.fromkeys([*placement[self.leaders].tolist(), *devices])
        permutation = np.empty(len(devices), dtype=np.int64)
        for identical in self.classes:
            permutation[[device for device in by_first_use if device in identical]] = identical
        return permutation


def _has_same_links(scaled: IntegerProblem, one: int, other: int) -> bool:
    """Return whether swapping two devices keeps every send's time, and which sends share links."""
    if scaled.pair_times is None:
        return True
    swapped = np.arange(len(scaled.limits))
    swapped[[one, other]] = other, one
    if not np.array_equal(scaled.pair_times, scaled.pair_times[:, swapped][:, :, swapped]):
        return False
    return _pairs_by_resource(scaled, swapped) == _pairs_by_resource(scaled, np.sort(swapped))


def _pairs_by_resource(scaled: IntegerProblem, names: Ints) -> set[frozenset[tuple[int, int]]]:
    """Return the sets of pairs whose sends exclude each other, with the devices renamed."""
    users = defaultdict(set)
    for source, target in permutations(range(len(names)), 2):
        for resource in scaled.resources(source, target):
            users[resource].add((names[source], names[target]))
    return set(map(frozenset, users.values()))
