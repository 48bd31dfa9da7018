"""Graphs of ONNX models."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from regal_env._io.files import PathLike, read_whole
from regal_env.core.errors import InputError, naming, require_extra
from regal_env.graph.graph import Graph
from regal_env.graph.importers.costs import DEFAULT_COSTS, Costs, check_costs
from regal_env.graph.importers.machine_load import warn_if_busy
from regal_env.graph.importers.onnx.examples import check_examples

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
    """The graph of one run of a model. Only `inputs` needs weights that are in external files.

    Args:
        model: A binary ONNX file, or a loaded model, which isn't changed.
        inputs: An example array for each input, by name. The model is run on them in ONNX Runtime,
            which decides every shape, branch and trip count, in place of the next three options.
        dims: The size of each symbolic dimension, such as `{"batch": 8}`.
        shapes: Whole shapes by tensor name: an input's, in place of the file's, or one that can't
            be inferred, such as the output of NonZero or of an unknown op.
        trips: How often each Loop runs, by node name, where the data decide that.
        costs: A `Roofline`, or `"timed"` to time each op with ONNX Runtime on this machine's CPU.

    Returns:
        The graph, with costs in microseconds and sizes in bytes.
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
    is_run = costs == "timed" or inputs is not None
    require_extra("from_onnx", "onnx", "onnx", *(["onnxruntime"] if is_run else []))
    import onnx

    from regal_env.graph.importers.onnx.converter import Walk
    from regal_env.graph.importers.onnx.functions import inline_functions
    from regal_env.graph.importers.onnx.shapes import Shapes

    if isinstance(model, onnx.ModelProto):
        place = name = model.graph.name or "the ONNX model"
        folder = None
    elif isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        place, name, folder = str(path), path.name, path.parent
        try:
            model = onnx.ModelProto.FromString(read_whole(path))
        except DecodeError:
            raise InputError(
                f"{path}: not a binary ONNX model. It may be cut short, or a Git LFS pointer"
            ) from None
    else:
        raise InputError(f"from_onnx takes a path or a ModelProto, not {type(model).__name__}")
    with naming(place):
        if not (model.graph.output and model.opset_import):
            raise InputError("not an ONNX model: it lacks outputs or an opset")
        model = inline_functions(model)
        examples = None if inputs is None else check_examples(model.graph, inputs)
        if examples is not None:
            shapes = {input_name: array.shape for input_name, array in examples.items()}
        sizes = Shapes(model, dims or {}, shapes or {})
        walk = Walk(model, folder, sizes, trips or {}, costs, examples)
        with warn_if_busy(name):
            outputs = walk.run()
        return walk.builder.finish(outputs, name)
