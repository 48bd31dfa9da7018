"""The conversion between a `Graph` and nodes and edges with attributes, as networkx has them."""

import difflib
import itertools
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from regal_env._io.documents import check_version
from regal_env.core.errors import InputError, did_you_mean, prefix_errors
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.hardware import Hardware, merge_hardware

FORMAT = "regal-env-graph"
VERSION = 3
"""Version 2 adds `recomputable`. Version 3 adds `backward`, `transfer_cost`, and the graph's
`hardware`, `groups` and `pins`. A graph is saved in the lowest version that can hold it."""
_EDGE_OPTIONAL = ("port", "control", "input")
_MEMORY = ("temporary_memory", "persistent_memory")
_NODE_OPTIONAL = ("output_sizes", *_MEMORY, "is_final", "recomputable")
_NODE_PIPELINE = ("backward", "transfer_cost")


class Node(NamedTuple):
    """A networkx node: any hashable label, with a dict of attributes."""

    label: Hashable
    attributes: Mapping[Any, Any]

    def __str__(self) -> str:
        return f"node {self.label!r}"


class Edge(NamedTuple):
    """A directed networkx edge between two node labels, with a dict of attributes."""

    source: Hashable
    target: Hashable
    attributes: Mapping[Any, Any]

    def __str__(self) -> str:
        return f"edge {self.source!r} -> {self.target!r}"


@dataclass(frozen=True)
class AttributedGraph:
    """The nodes, edges and graph-level attributes of a networkx graph or a node-link file."""

    attributes: Mapping[Any, Any]
    nodes: Sequence[Node]
    edges: Sequence[Edge]

    @property
    def has_parallel_edges(self) -> bool:
        """Whether two edges have the same source and the same target."""
        return len({(edge.source, edge.target) for edge in self.edges}) < len(self.edges)


def to_attributed(graph: Graph) -> AttributedGraph:
    """Convert a graph, making a node for each op and an edge for each input and control input."""
    read = {tensor for op in graph.ops for tensor in op.inputs}
    nodes, edges = [], []
    for op in graph.ops:
        all_read = all(Tensor(op.id, port) in read for port in range(len(op.output_sizes)))
        optional = {
            "name": op.name,
            "output_sizes": [] if all_read else list(op.output_sizes),
            "temporary_memory": op.temporary_memory,
            "persistent_memory": op.persistent_memory,
            "is_final": op.is_final,
        }
        cost = list(op.cost) if isinstance(op.cost, Iterable) else op.cost
        stated = {key: value for key, value in optional.items() if value}
        if op.recomputable is not None:
            stated["recomputable"] = bool(op.recomputable)
        if op.backward is not None:
            stated["backward"] = bool(op.backward)
        if op.transfer_cost is not None:
            stated["transfer_cost"] = op.transfer_cost
        nodes.append(Node(op.id, {"cost": cost} | stated))
        for index, (producer, port) in enumerate(op.inputs):
            size = graph.op(producer).output_sizes[port]
            edges.append(Edge(producer, op.id, {"size": size, "port": port, "input": index}))
        for index, producer in enumerate(op.control_inputs):
            edges.append(Edge(producer, op.id, {"size": 0, "control": True, "input": index}))
    declared = {
        "hardware": graph.hardware and graph.hardware.to_dict(),
        "groups": list(map(list, graph.groups)),
        "pins": list(map(list, graph.pins)),
    }
    declared = {key: value for key, value in declared.items() if value}
    keys = {key for node in nodes for key in node.attributes}
    version = 3 if declared or keys.intersection(_NODE_PIPELINE) else 1 + ("recomputable" in keys)
    head = {"name": graph.name, "format": FORMAT, "version": version}
    return AttributedGraph(head | declared, nodes, edges)


def from_attributed(
    given: AttributedGraph, *, cost: str, size: str | None, size_scale: float | None, name: str
) -> Graph:
    """Build a graph, reading costs and sizes from the attributes that `cost` and `size` name."""
    check_size_scale(size_scale)
    if is_ours := given.attributes.get("format") == FORMAT:
        check_version(f"{FORMAT} files", given.attributes.get("version"), VERSION)
    # In any other graph, the attributes that version 3 adds may be the user's own, and are ignored.
    is_version_3 = is_ours and given.attributes["version"] >= 3
    _check_spelling(given.nodes, cost, _NODE_OPTIONAL + _NODE_PIPELINE * is_version_3)
    _check_spelling(given.edges, size, _EDGE_OPTIONAL)
    resolver = _EdgeResolver(given, size, size_scale)
    ops = tuple(resolver.op(node, _cost(node, cost)) for node in given.nodes)
    if not is_version_3:
        return Graph(ops, name)
    return Graph(
        tuple(map(_with_pipeline_fields, ops, given.nodes)),
        name,
        hardware=_hardware(given.attributes.get("hardware")),
        groups=_groups(given.attributes.get("groups", ()), resolver.ids),
        pins=_pins(given.attributes.get("pins", ()), resolver.ids),
    )


def check_size_scale(size_scale: float | None) -> None:
    """Raise an `InputError` unless the number of bytes in a unit is positive or None."""
    if size_scale is not None and not (_is_finite(size_scale) and size_scale > 0):
        raise InputError(f"size_scale must be a positive number, not {size_scale!r}")


def _with_pipeline_fields(op: Op, node: Node) -> Op:
    time = node.attributes.get("transfer_cost")
    if time is not None and not (_is_number(time) and 0 <= time <= sys.float_info.max):
        raise InputError(
            f"{node}: 'transfer_cost' is {time!r}; a cost is a finite number, not negative"
        )
    backward = None if node.attributes.get("backward") is None else _flag(node, "backward")
    return replace(op, backward=backward, transfer_cost=None if time is None else float(time))


def _hardware(settings: object) -> Hardware | None:
    if settings is None or isinstance(settings, Hardware):
        return settings
    if not isinstance(settings, Mapping):
        raise InputError(f"'hardware' is {settings!r}; it must map hardware keywords to values")
    with prefix_errors("the graph's hardware"):
        return Hardware(**merge_hardware(settings, {}))


def _groups(groups: Any, ids: Mapping[Hashable, int]) -> tuple[tuple[int, ...], ...]:
    if not (_is_list(groups) and all(map(_is_list, groups))):
        raise InputError("'groups' must be a list of lists of nodes")
    return tuple(tuple(_id_of(label, ids, "groups") for label in group) for group in groups)


def _pins(pins: Any, ids: Mapping[Hashable, int]) -> tuple[tuple[int, int], ...]:
    if not (_is_list(pins) and all(_is_list(pin) and len(pin) == 2 for pin in pins)):
        raise InputError("'pins' must be a list of pairs, each of a node and a device")
    devices: dict[int, int] = {}
    for label, device in pins:
        if not (_is_integer(device) and device >= 0):
            raise InputError(f"node {label!r} is pinned to {device!r}; devices count from 0")
        if (earlier := devices.setdefault(_id_of(label, ids, "pins"), int(device))) != device:
            raise InputError(f"node {label!r} is pinned to devices {earlier} and {device}")
    return tuple(devices.items())


def _id_of(label: Any, ids: Mapping[Hashable, int], key: str) -> int:
    with suppress(KeyError, TypeError):
        return ids[tuple(label) if isinstance(label, list) else label]
    raise InputError(f"{key!r} names the node {label!r}, which doesn't exist")


class _EdgeResolver:
    """The id, input tensors and output sizes of each node's op, derived from the edges."""

    def __init__(self, given: AttributedGraph, size: str | None, size_scale: float | None) -> None:
        self.size = size
        self.size_scale = size_scale
        # A negative size means "unknown" only in a graph that this library wrote.
        self.negative_is_unknown = given.attributes.get("format") == FORMAT
        self.ids = _ids(given.nodes)
        self.outputs = {node.label: self._declared_outputs(node) for node in given.nodes}
        self.inputs: dict[Hashable, list[Tensor]] = defaultdict(list)
        self.control_inputs: dict[Hashable, list[int]] = defaultdict(list)

        for edge in given.edges:
            for end in (edge.source, edge.target):
                if end not in self.ids:
                    raise InputError(f"{edge}: there is no node {end!r}")
        # Edges that name their port come first, so that the rest can take the ports left over.
        data = [index for index, edge in enumerate(given.edges) if not self._is_control(edge)]
        data.sort(key=lambda index: "port" not in given.edges[index].attributes)
        ports = {index: self._port(given.edges[index]) for index in data}
        for index, edge in sorted(enumerate(given.edges), key=lambda pair: _position(pair[1])):
            if index in ports:
                self.inputs[edge.target].append(Tensor(self.ids[edge.source], ports[index]))
            else:
                self.control_inputs[edge.target].append(self.ids[edge.source])

    def op(self, node: Node, cost: float | tuple[float, ...]) -> Op:
        outputs = self.outputs[node.label]
        for port in range(len(outputs)):
            if port not in outputs:
                raise InputError(
                    f"{node}: an edge reads its port {max(outputs)}, but port {port} has no size. "
                    "Ports count from 0; list those that no edge reads in 'output_sizes'"
                )
        temporary, persistent = (self._bytes(node, k, node.attributes.get(k, 0)) for k in _MEMORY)
        name = node.attributes.get("name") if _is_id(node.label) else node.label
        is_default = node.attributes.get("recomputable") is None
        return Op(
            id=self.ids[node.label],
            name="" if name is None else str(name),
            cost=cost,
            inputs=tuple(self.inputs[node.label]),
            control_inputs=tuple(self.control_inputs[node.label]),
            output_sizes=tuple(outputs[port] for port in range(len(outputs))),
            temporary_memory=temporary,
            persistent_memory=persistent,
            is_final=_flag(node, "is_final"),
            recomputable=None if is_default else _flag(node, "recomputable"),
        )

    def _declared_outputs(self, node: Node) -> dict[int, int]:
        sizes = node.attributes.get("output_sizes", ())
        if not _is_list(sizes):
            raise InputError(f"{node}: 'output_sizes' is {sizes!r}; it must be a list of bytes")
        return {port: self._bytes(node, "output_sizes", size) for port, size in enumerate(sizes)}

    def _is_control(self, edge: Edge) -> bool:
        if self.size is None:
            return True
        is_control = _flag(edge, "control")
        if is_control and edge.attributes.get(self.size):
            raise InputError(f"{edge} is a control edge, which carries nothing, yet has a size")
        return is_control

    def _port(self, edge: Edge) -> int:
        """Return the output port that a data edge reads: the one that it names, or a new one."""
        assert self.size is not None
        outputs = self.outputs[edge.source]
        if "port" in edge.attributes:
            port = _index(edge, "port")
        else:
            port = next(free for free in itertools.count(len(outputs)) if free not in outputs)
        if port in outputs and self.size not in edge.attributes:
            return port
        size = self._bytes(edge, self.size, _required(edge, "size", self.size))
        if outputs.setdefault(port, size) != size:
            raise InputError(
                f"{edge} has the size {size}, but port {port} of node {edge.source!r} "
                f"has the size {outputs[port]} elsewhere"
            )
        return port

    def _bytes(self, owner: Node | Edge, key: str, value: Any) -> int:
        if _is_finite(value) and value > 0:
            if self.size_scale is not None:
                return max(round(_exact(value) * _exact(self.size_scale)), 1)
            if not _is_integer(value):
                raise InputError(
                    f"{owner}: {key!r} is {value!r}; a size is a whole number of bytes. To read "
                    "fractional sizes, say how many bytes one unit is, as in size_scale=1e6 or "
                    "`regal-env import --size-scale 1e6`, and multiply the bandwidth by the same"
                )
        if not (_is_integer(value) and (value >= 0 or self.negative_is_unknown)):
            raise InputError(
                f"{owner}: {key!r} is {value!r}; a size is a whole number of bytes, not negative"
            )
        return int(value)


def _ids(nodes: Sequence[Node]) -> dict[Hashable, int]:
    """Assign op ids. An integer label is its own id, and other labels get the lowest free ids."""
    labels: list[Any] = [node.label for node in nodes]
    taken = {int(label) for label in labels if _is_id(label)}
    free = (number for number in itertools.count() if number not in taken)
    ids: dict[Hashable, int] = {}
    for label in labels:
        if label in ids:
            raise InputError(f"two nodes have the id {label!r}")
        ids[label] = int(label) if _is_id(label) else next(free)
    return ids


def _check_spelling(
    owners: Sequence[Node | Edge], required: object, optional: Sequence[str]
) -> None:
    """Reject a misspelt optional attribute, which would otherwise silently count as zero.

    Attributes that don't resemble a known one belong to the user, and are ignored.
    """
    seen = {required, *optional}
    for owner in owners:
        for key in [key for key in owner.attributes if key not in seen]:
            seen.add(key)
            if near := difflib.get_close_matches(str(key).lower(), optional, n=1, cutoff=0.8):
                raise InputError(f"{owner} has the attribute {key!r}. Did you mean {near[0]!r}?")


def _cost(node: Node, key: str) -> float | tuple[float, ...]:
    value = _required(node, "cost", key)
    costs = list(value) if _is_list(value) else [value]
    if not (costs and all(_is_number(each) and 0 <= each <= sys.float_info.max for each in costs)):
        raise InputError(
            f"{node}: {key!r} is {value!r}; a cost is a finite number, not negative, "
            "or a list of one for each device"
        )
    plain = tuple(int(each) if isinstance(each, Integral) else float(each) for each in costs)
    return plain if _is_list(value) else plain[0]


def _required(owner: Node | Edge, option: str, key: str) -> Any:
    if key in owner.attributes:
        return owner.attributes[key]
    others = [str(other) for other in owner.attributes]
    raise InputError(
        f"{owner} has no {key!r}; its attributes are {others}.{did_you_mean(key, others)} "
        f"To read another attribute, give {option}=NAME, or --{option} NAME to `regal-env import`"
        + (". An edge that carries nothing has 'control': true" if option == "size" else "")
    )


def _position(edge: Edge) -> float:
    return _index(edge, "input") if "input" in edge.attributes else float("inf")


def _index(edge: Edge, key: str) -> int:
    value = edge.attributes[key]
    if not (_is_integer(value) and value >= 0):
        raise InputError(f"{edge}: {key!r} is {value!r}; it must be a whole number from 0")
    return int(value)


def _flag(owner: Node | Edge, key: str) -> bool:
    value = owner.attributes.get(key, False)
    if _is_list(value) or value not in (False, True):
        raise InputError(f"{owner}: {key!r} is {value!r}; it must be true or false")
    return bool(value)


def _is_id(label: object) -> bool:
    return isinstance(label, Integral) and not isinstance(label, bool)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    return _is_number(value) and abs(value) < float("inf")


def _is_integer(value: Any) -> bool:
    return _is_finite(value) and value == int(value)


def _exact(number: Any) -> Fraction:
    return Fraction(int(number) if isinstance(number, Integral) else float(number))


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
