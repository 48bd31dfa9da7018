"""Placement constraints: ops that are pinned to a device, and groups that must be colocated."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from numbers import Integral
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError, did_you_mean
from regal_env.graph.graph import Graph


class GroupRule(ABC):
    """A rule that derives groups from a graph. It can be all of `groups`, or one of its entries."""

    @abstractmethod
    def apply(self, graph: Graph, *, contiguous: bool) -> Graph:
        """Return the graph with the rule's groups added to `Graph.groups`."""


Selector = int | str
"""An op's id, its name, or a pattern for names such as `"encoder.*"`."""
Pins = Mapping[Selector, int] | None
ListedGroups = Iterable[str | Iterable[Selector]] | None
Groups = Iterable[str | Iterable[Selector] | GroupRule] | GroupRule | None


class PlacementConstraints(NamedTuple):
    """Pins and colocation groups as arrays.

    Every op is in exactly one group, usually by itself. Groups that share an op are merged.
    """

    leader: Ints  # [op] the first op of the op's group
    next_member: Ints  # [op] the next op of that group, as a circular linked list
    pinned: Ints  # [op] the device that the whole group must run on, or -1 for any


def no_constraints(num_ops: int) -> PlacementConstraints:
    """Return the constraints under which each op is a group of its own, and none is pinned."""
    ops = np.arange(num_ops, dtype=np.int64)
    return PlacementConstraints(ops, ops.copy(), np.full(num_ops, -1, dtype=np.int64))


def separate_rules(groups: Groups) -> tuple[list[GroupRule], ListedGroups]:
    """Return the rules in `groups`, and the rest of it, which `resolve_constraints` validates."""
    if isinstance(groups, GroupRule):
        return [groups], None
    if isinstance(groups, str) or not isinstance(groups, Iterable):
        return [], groups
    entries = list(groups)
    listed = [entry for entry in entries if not isinstance(entry, GroupRule)]
    return [entry for entry in entries if isinstance(entry, GroupRule)], listed


def resolve_constraints(
    graph: Graph, devices: int, pins: Pins = None, groups: ListedGroups = None
) -> PlacementConstraints:
    """Look up the ops that pins and groups name, and raise an `InputError` if they conflict."""
    leader, next_member, pinned = no_constraints(len(graph.arrays.cost))
    if not isinstance(pins, Mapping | None):
        raise InputError(f"pins maps ops to devices, as in {{'embedding': 0}}; it isn't {pins!r}")
    if isinstance(groups, str) or not isinstance(groups, Iterable | None):
        raise InputError(f"groups is a list of groups, as in [['a', 'b']]; it isn't {groups!r}")
    finder = _OpFinder(graph)
    all_groups = [finder.group(group) for group in (*graph.groups, *(groups or ()))]
    for members in _merge_overlapping(all_groups):
        leader[members], next_member[members] = members[0], np.roll(members, -1)

    pinned_by: dict[int, int] = {}
    for selector, device in (*graph.pins, *(pins or {}).items()):
        is_integer = isinstance(device, Integral) and not isinstance(device, bool)
        if not (is_integer and 0 <= device < devices):
            raise InputError(
                f"{selector!r} is pinned to device {device!r}, but the devices are 0 to "
                f"{devices - 1}"
            )
        for op in finder.ops(selector):
            group = int(leader[op])
            earlier = pinned_by.setdefault(group, op)
            if pinned[group] not in (-1, device):
                both = f" and {graph.ops[op]} are in one group, which" * (earlier != op)
                raise InputError(
                    f"{graph.ops[earlier]}{both} is pinned to devices {pinned[group]} and {device}"
                )
            pinned[group] = device
    return PlacementConstraints(leader, next_member, pinned[leader])


def reusable(groups: Groups) -> Groups:
    """Convert any iterators in `groups` to lists, so that the groups can be read more than once."""
    if isinstance(groups, str) or not isinstance(groups, Iterable):
        return groups
    return [list(group) if isinstance(group, Iterator) else group for group in groups]


def _merge_overlapping(groups: list[list[int]]) -> list[list[int]]:
    if not groups:
        return []
    from networkx.utils import UnionFind

    sets: UnionFind[int] = UnionFind()
    for members in groups:
        sets.union(*members)
    return [sorted(members) for members in sets.to_sets()]


class _OpFinder:
    """A lookup from the ids, names and glob patterns that users give to indices in `Graph.ops`."""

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
        """Return the matching ops, trying a string as a name, then a pattern, then an id."""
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
