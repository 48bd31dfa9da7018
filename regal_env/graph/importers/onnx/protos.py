"""Queries on the structure of ONNX graphs and nodes."""

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import GraphProto, NodeProto, helper


def node_attributes(node: NodeProto) -> dict[str, Any]:
    """Return a node's attributes as Python values, by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def op_type(node: NodeProto) -> str:
    """Return a node's op type, prefixed with its domain unless that is the standard ONNX domain."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def node_name(node: NodeProto) -> str:
    """Return a node's name. An unnamed node is called after its op type and its first output."""
    return node.name or f"{node.op_type}:{next(filter(None, node.output), '')}"


def subgraphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """Yield the branches and loop bodies of these nodes, at every depth of nesting."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from (attribute.g, *subgraphs(attribute.g.node))


def nested_nodes(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Return these nodes, followed by the nodes of all their subgraphs."""
    return [*nodes, *(node for graph in subgraphs(nodes) for node in graph.node)]


def names_read(nodes: Iterable[NodeProto]) -> set[str]:
    """Return the names of the values that these nodes read, including within their subgraphs."""
    inputs = {name for node in nested_nodes(nodes) for name in node.input if name}
    return inputs | {output.name for graph in subgraphs(nodes) for output in graph.output}


def required_inputs(graph: GraphProto) -> list[str]:
    """Return the names of the graph's inputs that have no initializer as a default value."""
    stored = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    defaults = {tensor.name for tensor in stored}
    return [info.name for info in graph.input if info.name not in defaults]


def last_uses(graph: GraphProto) -> dict[int, list[str]]:
    """Map each node's index to the names that are dead after it. The graph's outputs never are."""
    last: dict[str, int] = {}
    for index, node in enumerate(graph.node):
        last.update(dict.fromkeys([*names_read([node]), *node.output], index))
    by_node: dict[int, list[str]] = {}
    for name in last.keys() - {output.name for output in graph.output}:
        by_node.setdefault(last[name], []).append(name)
    return by_node
