"""Of the plans that differ only in the names of identical devices, the model keeps one."""

from collections import defaultdict

import numpy as np

from regal_agents.schedulers.cp_sat.scaling import Scaled
from regal_env.toolkit import Ints


class Symmetry:
    """Taken in the order of `leaders`, groups of ops start to use identical devices in turn.

    Attributes:
        leaders: the first op of each group that has no pin, the costliest group first.
        classes: the devices, in lists of those with the same costs and limit and no pinned op.
    """

    def __init__(self, scaled: Scaled) -> None:
        tables = scaled.tables
        work = np.bincount(tables.leader, tables.cost.min(axis=1), len(tables.cost))
        free = np.unique(tables.leader[tables.pinned < 0])
        self.leaders: list[int] = free[np.argsort(-work[free], kind="stable")].tolist()
        classes = defaultdict(list)
        for device, limit in enumerate(scaled.limits):
            own = device if device in tables.pinned else None
            classes[tables.cost[:, device].tobytes(), limit, own].append(device)
        self.classes: list[list[int]] = list(classes.values())

    def choices(self, position: int) -> list[int]:
        """The devices open to the group at a position in `leaders`."""
        return sorted(device for alike in self.classes for device in alike[: position + 1])

    def renaming(self, placement: Ints) -> Ints:
        """Each device's new name, under which a placement keeps the rule."""
        devices = range(sum(map(len, self.classes)))
        by_first_use = dict.fromkeys([*placement[self.leaders].tolist(), *devices])
        names = np.empty(len(devices), dtype=np.int64)
        for alike in self.classes:
            names[[device for device in by_first_use if device in alike]] = alike
        return names
