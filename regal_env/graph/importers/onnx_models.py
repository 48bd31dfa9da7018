"""Graphs of ONNX models."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from regal_env.core.errors import InputError, naming, require_extra
from regal_env.core.files import PathLike, read_whole
from regal_env.graph.graph import Graph
from regal_env.graph.importers.costs import DEFAULT_COSTS, Costs, check_costs

if TYPE_CHECKING:
    import onnx


def from_onnx(
    model: "PathLike | onnx.ModelProto",
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    trips: Mapping[str, int] | None = None,
    costs: Costs = DEFAULT_COSTS,
) -> Graph:
    """The graph of one run of a model. Weights in external files needn't be present.

    Args:
        model: A binary ONNX file, or a loaded model, which isn't changed.
        dims: The size of each symbolic dimension, such as `{"batch": 8}`.
        shapes: Whole shapes by tensor name: an input's, in place of the file's, or one that can't
            be inferred, such as the output of NonZero or of an unknown op.
        trips: How often each Loop runs, by node name, where the data decide that.
        costs: A `Roofline`, or `"timed"` to time each op with ONNX Runtime on this machine's CPU.
    """
    check_costs(costs)
    for option, value in {"dims": dims, "shapes": shapes, "trips": trips}.items():
        if not isinstance(value, Mapping | None):
            raise InputError(f"{option} must be a dict by name, not {value!r}")
    require_extra("from_onnx", "onnx", "onnx", *(["onnxruntime"] if costs == "timed" else []))
    import onnx

    from regal_env.graph.importers.onnx_shapes import Shapes
    from regal_env.graph.importers.onnx_walk import Walk

    if isinstance(model, onnx.ModelProto):
        place = name = model.graph.name or "the ONNX model"
        folder = None
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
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
        walk = Walk(model, folder, Shapes(model, dims or {}, shapes or {}), trips or {}, costs)
        return walk.builder.finish(walk.run(), name)
