"""The entry point of the ONNX importer."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from regal_env._io.files import PathLike, read_file, user_path
from regal_env.core.errors import InputError, prefix_errors, require_extra
from regal_env.graph.graph import Graph
from regal_env.graph.importers.costs import DEFAULT_COSTS, Costs, check_costs
from regal_env.graph.importers.machine_load import warn_if_busy

if TYPE_CHECKING:
    import onnx


def from_onnx(
    model: "PathLike | onnx.ModelProto",
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    trips: Mapping[str, int] | None = None,
    costs: Costs = DEFAULT_COSTS,
) -> Graph:
    """Import an ONNX model as the computation graph of one inference run.

    Constants are folded, views such as Reshape add no op, each If is replaced by one of its
    branches, and loops are unrolled. Weights in external data files need to be present only if
    `inputs` is given or a shape depends on them. This function needs the `onnx` extra.

    Args:
        model: The path of a binary ONNX file, or a loaded model, which isn't modified.
        inputs: An example array for each model input, by name. The model is run on them in ONNX
            Runtime, which determines every shape, branch and trip count. This option can't be
            combined with `dims`, `shapes` or `trips`.
        dims: The size of each symbolic dimension, such as `{"batch": 8}`.
        shapes: Complete shapes by tensor name. Use it to override an input's shape, or to supply
            one that can't be inferred, such as the output shape of NonZero or of a custom op.
        trips: The number of iterations of each Loop whose count depends on the data, by node name.
        costs: A `Roofline` to estimate each op's run time, or `"timed"` to measure it with ONNX
            Runtime on this machine's CPU.

    Returns:
        The graph, with costs in microseconds and sizes in bytes. An `EstimateWarning` reports each
        assumption that the importer had to make.

    Raises:
        InputError: The model or an option is invalid, or a tensor's size can't be determined.
        MissingExtraError: The `onnx` extra isn't installed.

    Examples:
        >>> import onnx
        >>> from regal_env import from_onnx
        >>> model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["" : 21]>
        ...     net (float[batch, 10] x) => (float[batch, 10] y) { y = Relu(x) }''')
        >>> graph = from_onnx(model, dims={"batch": 8})
        >>> [(op.name, op.output_sizes) for op in graph.ops]
        [('x', (320,)), ('Relu:y', (320,))]
    """
    check_costs(costs)
    options = {"inputs": inputs, "dims": dims, "shapes": shapes, "trips": trips}
    for option, value in options.items():
        if not isinstance(value, Mapping | None):
            raise InputError(f"{option} must be a dict by name, not {type(value).__name__}")
    if inputs is not None and (dims or shapes or trips):
        raise InputError(
            "example inputs decide every size and trip count, so they can't be combined with "
            "dims, shapes or trips"
        )
    needs_runtime = costs == "timed" or inputs is not None
    require_extra("from_onnx", "onnx", "onnx", *(["onnxruntime"] if needs_runtime else []))
    import onnx

    from regal_env.graph.importers.onnx import control_flow, functions, protos
    from regal_env.graph.importers.onnx.converter import OnnxConverter
    from regal_env.graph.importers.onnx.emitter import OpEmitter
    from regal_env.graph.importers.onnx.examples import check_examples
    from regal_env.graph.importers.onnx.nodes import NodeConverter
    from regal_env.graph.importers.onnx.shapes import ShapeResolver

    if isinstance(model, onnx.ModelProto):
        place = name = model.graph.name or "the ONNX model"
        folder = None
    elif isinstance(model, str | os.PathLike):
        path = user_path(model)
        place, name, folder = str(path), path.name, path.parent
        try:
            model = onnx.ModelProto.FromString(read_file(path))
        except DecodeError:
            raise InputError(
                f"{path}: not a binary ONNX model. It may be truncated, or a Git LFS pointer"
            ) from None
    else:
        raise InputError(f"from_onnx takes a path or a ModelProto, not {type(model).__name__}")
    with prefix_errors(place):
        if not (model.graph.output and model.opset_import):
            raise InputError("not an ONNX model: it lacks outputs or an opset")
        model = functions.inline_functions(model)
        examples = {} if inputs is None else check_examples(model.graph, inputs)
        shapes = shapes or {input_name: array.shape for input_name, array in examples.items()}
        resolver, emitter = ShapeResolver(model, dims or {}, shapes), OpEmitter(model, costs)
        used = protos.names_read(model.graph.node) | {each.name for each in model.graph.output}
        nodes = NodeConverter(model, folder, resolver, emitter, used, inputs is not None)
        converter = OnnxConverter(nodes, control_flow.HANDLERS, trips or {})
        with warn_if_busy(name):
            outputs = converter.convert_model(examples)
        return emitter.builder.finish(outputs, name)
