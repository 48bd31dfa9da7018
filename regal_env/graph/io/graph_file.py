"""The loading and saving of graphs as TensorFlow's CostGraphDef, node-link JSON and ONNX."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from regal_env._io.files import PathLike, read_file, user_path, write_or_gzip
from regal_env.core.errors import InputError, prefix_errors
from regal_env.graph.graph import Graph, Op, Tensor, check_op_count
from regal_env.graph.importers.networkx.node_link import format_node_link, parse_json_graph
from regal_env.graph.io.parsing import is_json, parse_message
from regal_env.graph.io.partitions import join_partitions
from regal_env.graph.io.schema import CostGraphDef

_TEXT_SUFFIXES = (".pbtxt", ".textproto", ".txtpb")
GRAPH_SUFFIXES = tuple(
    kind + zipped for kind in (".pb", *_TEXT_SUFFIXES, ".json") for zipped in ("", ".gz")
)
"""The file name suffixes that `save_graph` supports."""
READABLE_SUFFIXES = (*GRAPH_SUFFIXES, ".onnx")

_TORCH_SUFFIXES = (".pt", ".pt2", ".pth")


class UnknownSizeWarning(UserWarning):
    """A warning that a graph file has unknown (negative) sizes, which are treated as zero."""


def load_graph(
    path: PathLike,
    *,
    cost: str = "cost",
    size: str | None = "size",
    size_scale: float | None = None,
) -> Graph:
    """Read a computation graph from a file.

    The file may be a TensorFlow CostGraphDef, in text or binary form, networkx's node-link JSON, or
    the JSON of dnn-partitioning, whose devices become `Graph.hardware`. Each may be gzipped, and
    the format is recognized from the content. A file whose name ends in `.onnx` is imported by
    `from_onnx` with its default options.

    Args:
        path: The file to read.
        cost: For node-link JSON, the name of the node attribute that holds the op's run time.
        size: For node-link JSON, the name of the edge attribute that holds the tensor's size in
            bytes. If it is None, every edge is a control edge.
        size_scale: For JSON, the number of bytes in one unit of the file's sizes, which may then be
            fractional.

    Returns:
        The graph, named after the file. An `UnknownSizeWarning` reports any negative sizes.

    Raises:
        InputError: The file isn't a valid graph in one of these formats.
        OSError: The file can't be read.

    Examples:
        >>> from pathlib import Path
        >>> from regal_env import load_graph
        >>> _ = Path("one_op.pbtxt").write_text('node { name: "matmul" compute_cost: 7 }')
        >>> [(op.name, op.cost) for op in load_graph("one_op.pbtxt").ops]
        [('matmul', 7)]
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
    content = read_file(path)
    if _format_suffix(path) == ".json" or is_json(path, content):
        graph = parse_json_graph(path, content, cost=cost, size=size, size_scale=size_scale)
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
    """Write a computation graph to a file, atomically, creating its folder if necessary.

    Args:
        graph: The graph to save.
        path: The file to write, whose suffix selects the format: `.pb` for a binary CostGraphDef,
            `.pbtxt`, `.textproto` or `.txtpb` for a text CostGraphDef, or `.json` for node-link
            JSON. Add `.gz` to compress the file.

    Raises:
        InputError: The suffix is unknown, or the graph doesn't fit the format. Fractional and
            per-device costs, `Op.recomputable`, `Op.backward`, `Op.transfer_cost`, and the graph's
            own hardware, groups and pins can be saved only as JSON.
        OSError: The file can't be written.

    Examples:
        >>> from regal_env import Graph, Op, load_graph, save_graph
        >>> graph = Graph([Op(0, "matmul", cost=2.5)])
        >>> save_graph(graph, "graph.json")
        >>> load_graph("graph.json") == graph
        True
    """
    check_graph_name(path)
    kind = _format_suffix(Path(path))
    if kind == ".json":
        content = format_node_link(graph)
    elif kind in _TEXT_SUFFIXES:
        content = text_format.MessageToString(_to_message(path, graph), as_utf8=True).encode()
    else:
        content = _to_message(path, graph).SerializeToString()
    write_or_gzip(path, content)


def check_graph_name(path: PathLike) -> None:
    """Raise an `InputError` unless the path has a suffix that `save_graph` supports."""
    if not Path(path).name.lower().endswith(GRAPH_SUFFIXES):
        raise InputError(f"{path}: a graph file's name ends in one of {', '.join(GRAPH_SUFFIXES)}")


def _format_suffix(path: Path) -> str:
    return "." + path.name.lower().removesuffix(".gz").rpartition(".")[2]


def _to_graph(path: Path, message: Any) -> Graph:
    with prefix_errors(path):
        check_op_count(len(message.node))
        ops = join_partitions([_to_op(node) for node in message.node])
        del message.node[:]
        return Graph(ops, path.name, message.SerializeToString())


def _to_message(path: PathLike, graph: Graph) -> Any:
    _check_pipeline_fields(path, graph)
    message = CostGraphDef.FromString(graph.unmodelled)
    for op in _original_ops(graph.ops):
        if op.costs != (op.cost,) or op.costs[0] % 1:
            raise InputError(
                f"{path}: {op} costs {op.cost}, and CostGraphDef holds whole costs, one an op. "
                "Save the graph as .json"
            )
        if (
            op.recomputable is not None
            and op.may_repeat != replace(op, recomputable=None).may_repeat
        ):
            raise InputError(
                f"{path}: {op} sets recomputable, which CostGraphDef can't hold. "
                "Save the graph as .json"
            )
        try:
            _fill_node(message.node.add(), op)
        except ValueError as error:
            raise InputError(
                f"{path}: {op} doesn't fit in a CostGraphDef ({error}). Save the graph as .json"
            ) from None
    return message


def _check_pipeline_fields(path: PathLike, graph: Graph) -> None:
    """Refuse to save what a CostGraphDef can't hold, unless loading would infer the same."""
    lost = [
        f"the graph has its own {key}"
        for key in ("hardware", "groups", "pins")
        if getattr(graph, key)
    ]
    lost += [f"{op} sets transfer_cost" for op in graph.ops if op.transfer_cost is not None][:1]
    if not lost and any(op.backward is not None for op in graph.ops):
        inferred = Graph(tuple(replace(op, backward=None) for op in graph.ops)).is_backward
        differing = (inferred != graph.is_backward).nonzero()[0]
        stated = (graph.ops[index] for index in differing)
        lost += [f"{op} sets backward" for op in stated if op.backward is not None]
    if lost:
        raise InputError(
            f"{path}: {lost[0]}, which CostGraphDef can't hold. Save the graph as .json"
        )


def _original_ops(ops: tuple[Op, ...]) -> tuple[Op, ...]:
    """Undo the joining of per-device partitions that loading did, if nothing else has changed."""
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
