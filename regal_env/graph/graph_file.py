"""Loading and saving graphs as TensorFlow's CostGraphDef."""

import warnings
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from regal_env.core.errors import InputError
from regal_env.core.files import PathLike, write_packed
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.parsing import read_message
from regal_env.graph.schema import CostGraphDef

_TEXT_SUFFIXES = (".pbtxt", ".textproto", ".txtpb")
GRAPH_SUFFIXES = tuple(kind + zipped for kind in (".pb", *_TEXT_SUFFIXES) for zipped in ("", ".gz"))


class UnknownSizeWarning(UserWarning):
    """A file has negative sizes, which count as zero."""


def load_graph(path: PathLike) -> Graph:
    """Read a CostGraphDef: text or binary, gzipped or not."""
    path = Path(path)
    message = read_message(path)
    ops = tuple(_to_op(node) for node in message.node)
    del message.node[:]
    try:
        graph = Graph(ops, path.name, message.SerializeToString())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    unknown = [op for op in ops if min(op.sizes) < 0]
    if unknown:
        warnings.warn(
            f"{path}: unknown (negative) sizes count as zero, in {len(unknown)} of {len(ops)} "
            f"ops, the first being {unknown[0]}",
            UnknownSizeWarning,
            stacklevel=2,
        )
    return graph


def save_graph(graph: Graph, path: PathLike) -> None:
    """Write a CostGraphDef: binary to `.pb`, text to `.pbtxt`, and gzipped if `.gz` follows."""
    name = Path(path).name.lower()
    if not name.endswith(GRAPH_SUFFIXES):
        raise InputError(f"{path}: a graph file's name ends in one of {', '.join(GRAPH_SUFFIXES)}")
    message = CostGraphDef.FromString(graph.unmodelled)
    for op in graph.ops:
        if op.cost != int(op.cost):
            raise InputError(f"{path}: {op} costs {op.cost}, and CostGraphDef holds whole costs")
        _fill_node(message.node.add(), op)
    if name.removesuffix(".gz").endswith(_TEXT_SUFFIXES):
        content = text_format.MessageToString(message, as_utf8=True).encode()
    else:
        content = message.SerializeToString()
    write_packed(path, content)


def _to_op(node: Any) -> Op:
    return Op(
        id=node.id,
        name=node.name,
        cost=node.compute_cost,
        inputs=tuple(Tensor(edge.preceding_node, edge.preceding_port) for edge in node.input_info),
        control_inputs=tuple(node.control_input),
        output_sizes=tuple(output.size for output in node.output_info),
        temporary_memory=node.temporary_memory_size,
        persistent_memory=node.persistent_memory_size,
        is_final=node.is_final,
        unmodelled=node.SerializeToString(),
    )


def _fill_node(node: Any, op: Op) -> None:
    node.MergeFromString(op.unmodelled)
    node.id = op.id
    node.name = op.name
    node.compute_cost = int(op.cost)
    node.temporary_memory_size = int(op.temporary_memory)
    node.persistent_memory_size = int(op.persistent_memory)
    node.is_final = op.is_final
    node.control_input[:] = op.control_inputs
    del node.input_info[:]
    for producer, port in op.inputs:
        node.input_info.add(preceding_node=producer, preceding_port=port)
    del node.output_info[len(op.output_sizes) :]
    while len(node.output_info) < len(op.output_sizes):
        node.output_info.add(alias_input_port=-1)
    for output, size in zip(node.output_info, op.output_sizes, strict=True):
        output.size = int(size)
