"""Loading and saving graphs: TensorFlow's CostGraphDef, node-link JSON, and ONNX."""

import warnings
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from regal_env._io.files import PathLike, read_whole, user_path, write_packed
from regal_env.core.errors import InputError, naming
from regal_env.graph.graph import Graph, Op, Tensor, check_op_count
from regal_env.graph.importers.networkx.node_link import format_node_link, parse_node_link
from regal_env.graph.io.parsing import is_json, parse_message
from regal_env.graph.io.partitions import join_partitions
from regal_env.graph.io.schema import CostGraphDef

_TEXT_SUFFIXES = (".pbtxt", ".textproto", ".txtpb")
GRAPH_SUFFIXES = tuple(
    kind + zipped for kind in (".pb", *_TEXT_SUFFIXES, ".json") for zipped in ("", ".gz")
)
"""What `save_graph` writes."""
READABLE_SUFFIXES = (*GRAPH_SUFFIXES, ".onnx")

_TORCH_SUFFIXES = (".pt", ".pt2", ".pth")


class UnknownSizeWarning(UserWarning):
    """A file has negative sizes, which count as zero."""


def load_graph(
    path: PathLike,
    *,
    cost: str = "cost",
    size: str | None = "size",
    size_scale: float | None = None,
) -> Graph:
    """Read a CostGraphDef in text or binary, or node-link JSON, gzipped or not; or a `.onnx` file.

    `cost`, `size` and `size_scale` apply to node-link JSON, as in `from_networkx`. For an ONNX
    model's options, call `from_onnx`.
    """
    path = user_path(path)
    is_customized = (cost, size, size_scale) != ("cost", "size", None)
    if path.suffix.lower() == ".onnx" and not is_customized:
        from regal_env.graph.importers.onnx.importer import from_onnx

        return from_onnx(path)
    if path.suffix.lower() in _TORCH_SUFFIXES:
        raise InputError(
            f"{path}: PyTorch's files can run code, so they aren't read as graphs. Load it "
            "yourself, give it to regal_env.from_torch, and save that with save_graph"
        )
    content = read_whole(path)
    if _kind(path) == ".json" or is_json(path, content):
        graph = parse_node_link(path, content, cost=cost, size=size, size_scale=size_scale)
    elif is_customized:
        raise InputError(
            f"{path}: cost, size and size_scale apply to node-link JSON, which this isn't"
        )
    else:
        graph = _to_graph(path, parse_message(path, content))
    unknown = [op for op in graph.ops if min(op.sizes) < 0]
    if unknown:
        warnings.warn(
            f"{path}: unknown (negative) sizes count as zero, in {len(unknown)} of "
            f"{len(graph.ops)} ops, the first being {unknown[0]}",
            UnknownSizeWarning,
            stacklevel=2,
        )
    return graph


def save_graph(graph: Graph, path: PathLike) -> None:
    """Write a CostGraphDef to `.pb` or `.pbtxt`, or node-link JSON to `.json`. `.gz` may follow."""
    check_graph_name(path)
    kind = _kind(Path(path))
    if kind == ".json":
        content = format_node_link(graph)
    elif kind in _TEXT_SUFFIXES:
        content = text_format.MessageToString(_to_message(path, graph), as_utf8=True).encode()
    else:
        content = _to_message(path, graph).SerializeToString()
    write_packed(path, content)


def check_graph_name(path: PathLike) -> None:
    """Refuse a name that `save_graph` has no format for."""
    if not Path(path).name.lower().endswith(GRAPH_SUFFIXES):
        raise InputError(f"{path}: a graph file's name ends in one of {', '.join(GRAPH_SUFFIXES)}")


def _kind(path: Path) -> str:
    return "." + path.name.lower().removesuffix(".gz").rpartition(".")[2]


def _to_graph(path: Path, message: Any) -> Graph:
    with naming(path):
        check_op_count(len(message.node))
        ops = join_partitions([_to_op(node) for node in message.node])
        del message.node[:]
        return Graph(ops, path.name, message.SerializeToString())


def _to_message(path: PathLike, graph: Graph) -> Any:
    message = CostGraphDef.FromString(graph.unmodelled)
    for op in _as_recorded(graph.ops):
        if op.costs != (op.cost,) or op.costs[0] % 1:
            raise InputError(
                f"{path}: {op} costs {op.cost}, and CostGraphDef holds whole costs, one an op. "
                "Save the graph as .json"
            )
        try:
            _fill_node(message.node.add(), op)
        except ValueError as error:
            raise InputError(
                f"{path}: {op} doesn't fit in a CostGraphDef ({error}). Save the graph as .json"
            ) from None
    return message


def _as_recorded(ops: tuple[Op, ...]) -> tuple[Op, ...]:
    """The ops as TensorFlow wrote them, if loading changed them only by joining partitions."""
    if not all(op.unmodelled for op in ops):
        return ops
    node_class = type(CostGraphDef().node.add())
    recorded = tuple(_to_op(node_class.FromString(op.unmodelled)) for op in ops)
    return recorded if join_partitions(recorded) == ops else ops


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
    node.compute_cost = int(op.costs[0])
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
