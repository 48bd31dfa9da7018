"""The conversion of graphs to and from networkx objects."""

from typing import Any

import networkx as nx

from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.importers.networkx import attributes


def from_networkx(
    digraph: "nx.DiGraph[Any]",
    *,
    cost: str = "cost",
    size: str | None = "size",
    size_scale: float | None = None,
) -> Graph:
    """Convert a networkx graph, in which each node is an op and each edge is a tensor.

    An integer node becomes the op's id, and any other node becomes the op's name.

    A node may also have the attributes `name`, `output_sizes`, `temporary_memory`,
    `persistent_memory`, `is_final` and `recomputable`. An edge may have `port` (edges that leave a
    node by the same port share one tensor), `control` (if true, the edge only orders two ops) and
    `input` (its position among the target's inputs).

    A graph that has the attributes `format="regal-env-graph"` and `version=3` may also have
    `hardware`, `groups` and `pins`, and its nodes `backward` and `transfer_cost`.

    Args:
        digraph: An acyclic `DiGraph` or `MultiDiGraph`.
        cost: The name of the node attribute that holds the op's run time, or a list of its run
            times on each device.
        size: The name of the edge attribute that holds the tensor's size in bytes. If it is None,
            every edge is a control edge.
        size_scale: The number of bytes in one unit of the graph's sizes, which may then be
            fractional. Sizes are rounded to the nearest byte, and a positive size is at least 1.

    Returns:
        The computation graph.

    Raises:
        InputError: The graph is undirected or cyclic, or an attribute is missing or invalid.

    Examples:
        >>> import networkx as nx
        >>> from regal_env import from_networkx
        >>> tasks = nx.DiGraph()
        >>> tasks.add_nodes_from(["load", "train"], cost=4)
        >>> tasks.add_edge("load", "train", size=100)
        >>> [(op.name, op.cost, op.output_sizes) for op in from_networkx(tasks).ops]
        [('load', 4, (100,)), ('train', 4, ())]
    """
    if not isinstance(digraph, nx.Graph):
        raise InputError(f"from_networkx takes a networkx DiGraph, not {type(digraph).__name__}")
    if not digraph.is_directed():
        raise InputError("the graph is undirected, so it gives no order of ops; use a DiGraph")
    nodes = [attributes.Node(*node) for node in digraph.nodes(data=True)]
    edges = [attributes.Edge(*edge) for edge in digraph.edges(data=True)]
    given, name = attributes.AttributedGraph(digraph.graph, nodes, edges), str(digraph.name)
    return attributes.from_attributed(given, cost=cost, size=size, size_scale=size_scale, name=name)


def to_networkx(graph: Graph) -> "nx.DiGraph[int]":
    """Convert a graph to networkx, in a form from which `from_networkx` restores an equal graph.

    Args:
        graph: The computation graph.

    Returns:
        A `DiGraph` whose nodes are the op ids, with the attributes that `from_networkx` reads. It
        is a `MultiDiGraph` if two edges connect the same pair of ops.

    Examples:
        >>> from regal_env import Graph, Op, Tensor, to_networkx
        >>> graph = Graph([Op(0, cost=4, output_sizes=(100,)), Op(1, cost=2, inputs=(Tensor(0),))])
        >>> list(to_networkx(graph).edges(data="size"))
        [(0, 1, 100)]
    """
    if not isinstance(graph, Graph):
        raise InputError(f"to_networkx takes a regal_env.Graph, not {type(graph)}")
    attributed = attributes.to_attributed(graph)
    digraph: Any = nx.MultiDiGraph() if attributed.has_parallel_edges else nx.DiGraph()
    digraph.graph.update(attributed.attributes)
    digraph.add_nodes_from(attributed.nodes)
    digraph.add_edges_from(attributed.edges)
    return digraph  # type: ignore[no-any-return]
