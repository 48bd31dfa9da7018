"""The reader and writer for networkx's node-link JSON.

networkx's own reader isn't used, because it silently merges duplicate nodes and edges, and creates
a new node when an edge has a misspelt endpoint.
"""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from regal_env._io.documents import parse_json
from regal_env._io.files import decode
from regal_env.core.errors import InputError, prefix_errors
from regal_env.graph.graph import Graph, check_ops_in
from regal_env.graph.importers.networkx import attributes
from regal_env.graph.importers.networkx.attributes import AttributedGraph, Edge, Node
from regal_env.graph.io.dnn_partitioning import from_partitioning, is_partitioning
from regal_env.graph.io.parsing import READABLE_FORMATS

_NODES, _COMMA = re.compile(r'"nodes"\s*:\s*\[\s*'), re.compile(r"\s*,\s*")


def parse_json_graph(
    path: Path, content: bytes, *, cost: str, size: str | None, size_scale: float | None
) -> Graph:
    """Parse a node-link or dnn-partitioning file. The options are those of `from_networkx`."""
    text = decode(path, content)
    with prefix_errors(path):
        check_ops_in(_iter_nodes(text))
    try:
        document = parse_json(path, text)
    except InputError:
        _refuse_json_lines(path, text)
        raise
    with prefix_errors(path):
        if is_partitioning(document):
            if (cost, size) != ("cost", "size"):
                raise InputError(
                    "cost and size name attributes of node-link JSON, which this isn't"
                )
            attributes.check_size_scale(size_scale)
            return from_partitioning(document, path.name, size_scale)
        given, name = _attributed(document), path.name
        return attributes.from_attributed(
            given, cost=cost, size=size, size_scale=size_scale, name=name
        )


def _iter_nodes(text: str) -> Iterator[object]:
    """Yield the nodes one at a time, so that they can be counted before the file is parsed.

    It stops silently at a syntax error, which the full parse then reports.
    """
    decoder, before = json.JSONDecoder(), _NODES.search(text)
    with suppress(ValueError, RecursionError):
        while before:
            node, end = decoder.raw_decode(text, before.end())
            yield node
            before = _COMMA.match(text, end)


def _refuse_json_lines(path: Path, text: str) -> None:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) > 1 and all(line[0] + line[-1] == "{}" for line in lines):
        raise InputError(
            f"{path}: this is JSON Lines, with {len(lines)} values, and a graph file holds one "
            "graph. Save the line that you want as a .json file, or give each line to "
            "from_networkx(networkx.node_link_graph(json.loads(line)))"
        ) from None


def format_node_link(graph: Graph) -> bytes:
    """Serialize a graph as node-link JSON, with one node or edge on each line."""
    attributed = attributes.to_attributed(graph)
    nodes = [{"id": label, **data} for label, data in attributed.nodes]
    edges = [{"source": u, "target": v, **data} for u, v, data in attributed.edges]
    nodes_text, edges_text = (
        ",".join(f"\n  {_dumps(row)}" for row in rows) for rows in (nodes, edges)
    )
    return (
        f'{{"directed": true, "multigraph": {_dumps(attributed.has_parallel_edges)},\n'
        f' "graph": {_dumps(attributed.attributes)},\n'
        f' "nodes": [{nodes_text}],\n'
        f' "edges": [{edges_text}]}}\n'
    ).encode()


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda number: number.item())


def _attributed(document: Any) -> AttributedGraph:
    if not isinstance(document, dict) or "nodes" not in document:
        kind = document.get("format") if isinstance(document, dict) else None
        raise InputError(
            'a graph in JSON is a node-link object, with "nodes" and "edges"'
            + (f"; this is a {kind} file" if kind else f"\n{READABLE_FORMATS}")
        )
    if document.get("directed", True) is not True:
        raise InputError(
            f'"directed" is {_dumps(document["directed"])}, and it must be true: '
            "an undirected graph gives no order of ops"
        )
    edge_keys = [key for key in ("edges", "links") if key in document]
    if len(edge_keys) != 1:
        raise InputError(f'expected one of "edges" and "links" among the keys {list(document)}')

    node_rows = _rows(document, "nodes")
    # Files written for D3 have no node ids, and their edges refer to nodes by index.
    if not any("id" in row for row in node_rows):
        node_rows = [{"id": index, **row} for index, row in enumerate(node_rows)]
    nodes = [Node(_pop_label(row, "id", f"nodes[{i}]"), row) for i, row in enumerate(node_rows)]
    edges = []
    for index, row in enumerate(_rows(document, edge_keys[0])):
        place = f"{edge_keys[0]}[{index}]"
        edges.append(Edge(_pop_label(row, "source", place), _pop_label(row, "target", place), row))

    metadata = document.get("graph")
    attributed = AttributedGraph(metadata if isinstance(metadata, dict) else {}, nodes, edges)
    if not document.get("multigraph", True) and attributed.has_parallel_edges:
        [((source, target), _)] = Counter(edge[:2] for edge in edges).most_common(1)
        raise InputError(f'{Edge(source, target, {})} is repeated, and "multigraph" is false')
    return attributed


def _rows(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    rows = document[key]
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise InputError(f'"{key}" must be a list of objects')
    return rows


def _pop_label(row: dict[str, Any], key: str, place: str) -> Hashable:
    if key not in row:
        raise InputError(f'{place} has no "{key}"; its keys are {list(row)}')
    return _label(row.pop(key), f"{place}.{key}")


def _label(value: Any, place: str) -> Hashable:
    if isinstance(value, list):  # networkx writes a tuple as a list.
        return tuple(_label(part, place) for part in value)
    if not isinstance(value, str | int | float):
        raise InputError(f"{place} is {_dumps(value)}; a node's id is a number or text")
    return value
