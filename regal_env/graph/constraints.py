"""Where users say that ops must run: on a given device, or together."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from numbers import Integral
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError, did_you_mean
from regal_env.graph.graph import Graph

Selector = int | str
"""An op's id, its name, or a pattern for names such as `"encoder.*"`."""
Pins = Mapping[Selector, int] | None
Groups = Iterable[str | Iterable[Selector]] | None


class Ties(NamedTuple):
    """Every op is in one group, most of them alone. Groups that share an op are one."""

    leader: Ints  # [op] the first op of its group
    next_member: Ints  # [op] round its group, as a ring
    pinned: Ints  # [op] the device of its whole group, or -1


def resolve_ties(graph: Graph, devices: int, pins: Pins = None, groups: Groups = None) -> Ties:
    count = len(graph.arrays.cost)
    leader, next_member = np.arange(count, dtype=np.int64), np.arange(count, dtype=np.int64)
    if not isinstance(pins, Mapping | None):
        raise InputError(f"pins maps ops to devices, as in {{'embedding': 0}}; it isn't {pins!r}")
    if isinstance(groups, str) or not isinstance(groups, Iterable | None):
        raise InputError(f"groups is a list of groups, as in [['a', 'b']]; it isn't {groups!r}")
    selection = _Selection(graph)
    for members in _merged([selection.group(group) for group in groups or ()]):
        leader[members], next_member[members] = members[0], np.roll(members, -1)

    pinned = np.full(count, -1, dtype=np.int64)
    pinned_by: dict[int, int] = {}
    for selector, device in (pins or {}).items():
        if (
            isinstance(device, bool)
            or not isinstance(device, Integral)
            or not 0 <= device < devices
        ):
            raise InputError(
                f"{selector!r} is pinned to device {device!r}, but the devices are 0 to "
                f"{devices - 1}"
            )
        for op in selection.ops(selector):
            group = int(leader[op])
            earlier = pinned_by.setdefault(group, op)
            if pinned[group] not in (-1, device):
                both = f" and {graph.ops[op]} are in one group, which" * (earlier != op)
                raise InputError(
                    f"{graph.ops[earlier]}{both} is pinned to devices {pinned[group]} and {device}"
                )
            pinned[group] = device
    return Ties(leader, next_member, pinned[leader])


def reusable(groups: Groups) -> Groups:
    """Groups that can be read again, though they were given as iterators."""
    if isinstance(groups, str) or not isinstance(groups, Iterable):
        return groups
    return [list(group) if isinstance(group, Iterator) else group for group in groups]


def _merged(groups: list[list[int]]) -> list[list[int]]:
    if not groups:
        return []
    from networkx.utils import UnionFind

    sets: UnionFind[int] = UnionFind()
    for members in groups:
        sets.union(*members)
    return [sorted(members) for members in sets.to_sets()]


class _Selection:
    """Finds the positions of the ops that users name."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_name: dict[str, list[int]] = {}

    def group(self, group: str | Iterable[Selector]) -> list[int]:
        if not isinstance(group, Iterable):
            raise InputError(f"a group is a list of ops, or a pattern for names, not {group!r}")
        selectors = [group] if isinstance(group, str) else group
        ops = [op for selector in selectors for op in self.ops(selector)]
        if isinstance(group, str) and len(ops) == 1 and self._graph.ops[ops[0]].name == group:
            raise InputError(f"the group {group!r} is one op; write groups as [['a', 'b'], ...]")
        return ops

    def ops(self, selector: Selector) -> list[int]:
        """Text is a name before it is a pattern, and a pattern before it is an id."""
        graph = self._graph
        if isinstance(selector, str):
            if not self._by_name:
                for index, op in enumerate(graph.ops):
                    self._by_name.setdefault(op.name, []).append(index)
            if selector in self._by_name:
                return self._by_name[selector]
            names = [name for name in self._by_name if fnmatchcase(name, selector)]
            if names:
                return [op for name in names for op in self._by_name[name]]
        text = str(selector)
        if text.removeprefix("-").isdecimal() and int(text) in graph.index_of:
            return [graph.index_of[int(text)]]
        raise InputError(
            f"no op of {graph.name or 'the graph'} has the id or name {selector!r}."
            + did_you_mean(selector, self._by_name)
        )
