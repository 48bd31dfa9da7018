"""`regal-env import`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from regal_env.cli import flags, output_files
from regal_env.cli.printing import format_result
from regal_env.core.errors import InputError
from regal_env.graph.importers.onnx.examples import load_examples
from regal_env.graph.importers.onnx.importer import from_onnx
from regal_env.graph.importers.roofline import Roofline
from regal_env.graph.io.graph_file import check_graph_name, load_graph, save_graph


def _repeatable(flag: str, metavar: str, about: str) -> Any:
    return Option(flag, metavar=metavar, help=f"ONNX: {about} Repeatable.")


def _rate(about: str, default: float) -> Any:
    return Option(help=f"ONNX: the roofline's {about}. [default: {default:g}]")


_Inputs = Annotated[
    Path | None,
    Option(
        metavar="FILE.npz", help="ONNX: example inputs by name. A run on them gives every size."
    ),
]
_Dims = Annotated[list[str] | None, _repeatable("--dim", "NAME=SIZE", "a symbolic dimension.")]
_Shapes = Annotated[list[str] | None, _repeatable("--shape", "NAME=8x100", "a tensor's shape.")]
_Trips = Annotated[list[str] | None, _repeatable("--trips", "NAME=COUNT", "a Loop's trip count.")]
_Flops = Annotated[float | None, _rate("arithmetic rate", Roofline.flops_per_second)]
_Bytes = Annotated[float | None, _rate("memory bandwidth", Roofline.bytes_per_second)]
_Overhead = Annotated[
    float | None, _rate("launch overhead in microseconds", Roofline.launch_overhead)
]
_Timed = Annotated[bool, Option("--timed", help="ONNX: time each op on this machine's CPU.")]
_Cost = Annotated[str | None, Option(help="JSON: the nodes' cost attribute. [default: cost]")]
_Size = Annotated[
    str | None, Option(help="JSON: the edges' size attribute, or none. [default: size]")
]
_SizeScale = Annotated[
    float | None,
    Option(help="JSON: the bytes in one unit of the file's sizes, which may then be fractional."),
]


def command(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A .onnx file, node-link JSON, or a CostGraphDef.")
    ],
    out: Annotated[
        Path, Argument(metavar="OUT", help="A .pb, .pbtxt or .json file to write; .gz may follow.")
    ],
    inputs: _Inputs = None,
    dims: _Dims = None,
    shapes: _Shapes = None,
    trips: _Trips = None,
    flops_per_second: _Flops = None,
    bytes_per_second: _Bytes = None,
    launch_overhead: _Overhead = None,
    timed: _Timed = False,
    cost: _Cost = None,
    size: _Size = None,
    size_scale: _SizeScale = None,
    as_json: flags.Json = False,
) -> str:
    """Write an ONNX model, or a graph in another format, as a graph file."""
    check_graph_name(out)
    output_files.check_output(out, output_files.GRAPH, model, inputs)
    roofline = flags.given(
        flops_per_second=flops_per_second,
        bytes_per_second=bytes_per_second,
        launch_overhead=launch_overhead,
    )
    attributes = flags.given(cost=cost, size=size, size_scale=size_scale)
    if model.suffix.lower() != ".onnx":
        if inputs or dims or shapes or trips or roofline or timed:
            raise InputError(f"{model}: the flags for shapes and costs are for .onnx files")
        if size == "none":
            attributes["size"] = None
        graph = load_graph(model, **attributes)
    elif attributes:
        raise InputError(f"{model}: --cost, --size and --size-scale are for node-link JSON")
    elif timed and roofline:
        raise InputError("costs are --timed or come from the roofline's flags, not both")
    else:
        graph = from_onnx(
            model,
            inputs=load_examples(inputs) if inputs else None,
            dims={name: int(text) for name, text in _pairs("--dim", dims, r"\d+", "batch=8")},
            shapes={
                name: [int(part) for part in re.findall(r"\d+", text)]
                for name, text in _pairs("--shape", shapes, r"(\d+([x×,]\d+)*)?", "image=8x3x64x64")
            },
            trips={name: int(text) for name, text in _pairs("--trips", trips, r"\d+", "loop=20")},
            costs="timed" if timed else Roofline(**roofline),
        )
    save_graph(graph, out)
    facts = {
        "file": str(out),
        "ops": len(graph.ops),
        "tensors": len(graph.tensors),
        "edges": graph.num_edges,
        "total_cost": sum(min(op.costs) for op in graph.ops),
        "persistent_memory": sum(max(op.persistent_memory, 0) for op in graph.ops),
        "digest": graph.digest,
    }
    return format_result(facts, as_json=as_json)


def _pairs(flag: str, given: list[str] | None, pattern: str, example: str) -> list[tuple[str, str]]:
    """Split NAME=VALUE flags. Names come from the model, so they are kept exactly as typed."""
    pairs = []
    for pair in given or ():
        name, _, text = pair.rpartition("=")
        if not (name and re.fullmatch(pattern, text)):
            raise InputError(f"{flag} is written as in {example}, not {pair!r}")
        pairs.append((name, text))
    return pairs
