"""Graphs to and from networkx."""

from typing import Any

import networkx as nx

from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.importers.networkx.attributes import (
    Attributed,
    Edge,
    Node,
    from_attributed,
    to_attributed,
)


def from_networkx(
    digraph: "nx.DiGraph[Any]",
    *,
    cost: str = "cost",
    size: str | None = "size",
    size_scale: float | None = None,
) -> Graph:
    """The graph of a `DiGraph` or `MultiDiGraph`: an op a node, and a tensor an edge.

    Whole-number nodes keep their number as the op's id. Any other node becomes the op's name.
    docs/importers.md lists the optional attributes, such as `port`, by which edges share a tensor.

    Args:
        cost: The nodes' attribute that holds a time, or a list of one for each device.
        size: The edges' attribute that holds bytes. With None, every edge is a control edge.
        size_scale: The number of bytes in one unit of the graph's sizes, which may then be
            fractional. Sizes are rounded to the nearest byte, and a positive one is at least 1.
    """
    if not isinstance(digraph, nx.Graph):
        raise InputError(f"from_networkx takes a networkx DiGraph, not {type(digraph).__name__}")
    if not digraph.is_directed():
        raise InputError("the graph is undirected, so it gives no order of ops; use a DiGraph")
    nodes = [Node(*node) for node in digraph.nodes(data=True)]
    edges = [Edge(*edge) for edge in digraph.edges(data=True)]
    given = Attributed(digraph.graph, nodes, edges)
    return from_attributed(
        given, cost=cost, size=size, size_scale=size_scale, name=str(digraph.name)
    )


def to_networkx(graph: Graph) -> "nx.DiGraph[int]":
    """A `DiGraph` over op ids, from which `from_networkx` makes an equal graph.

    It is a `MultiDiGraph` if some op has two edges from one other.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"to_networkx takes a regal_env.Graph, not {type(graph)}")
    attributed = to_attributed(graph)
    digraph: Any = nx.MultiDiGraph() if attributed.has_parallel_edges else nx.DiGraph()
    digraph.graph.update(attributed.about)
    digraph.add_nodes_from(attributed.nodes)
    digraph.add_edges_from(attributed.edges)
    return digraph  # type: ignore[no-any-return]
