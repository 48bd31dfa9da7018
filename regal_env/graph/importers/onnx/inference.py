"""Shape inference for a single ONNX node, and queries on the types that it returns."""

from collections.abc import Sequence
from copy import deepcopy
from importlib.util import find_spec

import onnx
from onnx import ModelProto, NodeProto, TypeProto

from regal_env.core.errors import InputError
from regal_env.graph.importers.onnx.protos import node_attributes, op_type
from regal_env.graph.importers.onnx.values import Inputs, Shape, not_a_tensor

Dims = Sequence[int | str]
"""A partly known shape. Each dimension is a size, a symbol, or "?" if nothing is known of it."""


class ShapeMismatchError(InputError):
    """The error for an op that can't run on inputs of these shapes, whatever their values are."""


def dims(known: TypeProto) -> Dims | None:
    """Return the dimensions of a tensor type, or None if its rank is unknown."""
    if not known.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in known.tensor_type.shape.dim
    ]


def as_shape(sizes: Dims | None) -> Shape | None:
    """Return the dimensions as a shape, or None if any of them is symbolic or unknown."""
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        return None
    return tuple(map(int, sizes))


def fixed_shape(known: TypeProto) -> Shape | None:
    """Return the shape of a tensor type, or None if any dimension is symbolic or unknown."""
    return as_shape(dims(known))


def infer_types(single: ModelProto, inputs: Inputs) -> dict[str, TypeProto]:
    """Infer the output types of a single-node model. Those of an unknown op are left empty.

    Raises:
        ShapeMismatchError: The node can't run on inputs of these shapes.
        InputError: An output isn't a tensor.
    """
    [node] = single.graph.node
    _check_channels(node, inputs)
    if op_type(node) == "STFT":
        single = _with_component_axis(single)
    try:
        inferred = onnx.shape_inference.infer_shapes(single, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ShapeMismatchError(f"its inputs are incompatible: {str(error).strip()}") from None
    types = {output.name: output.type for output in inferred.graph.output}
    for name, known in types.items():
        if any(dim.dim_value < 0 for dim in known.tensor_type.shape.dim):
            raise ShapeMismatchError(f"its inputs are incompatible: {name!r} gets a negative size")
    is_runtime_op = node.domain.startswith("com.microsoft") or not (
        node.domain or onnx.defs.has(node.op_type)
    )
    if is_runtime_op and find_spec("onnxruntime"):
        from regal_env.graph.importers.onnx.runtime import infer_in_runtime

        types.update(infer_in_runtime(single))
    for name, known in types.items():
        if known.WhichOneof("value") not in (None, "tensor_type"):
            raise not_a_tensor("its output", name)
    return types


def _check_channels(node: NodeProto, inputs: Inputs) -> None:
    """Check that the weights match the input's channels, which ONNX's inference may overlook."""
    if len(inputs) < 2 or not (inputs[0] and inputs[1]):
        return
    data, weights, attributes = inputs[0].shape, inputs[1].shape, node_attributes(node)
    if min(len(data), len(weights)) < 2:
        return
    match op_type(node):
        case "Conv" | "ConvInteger":
            fits = data[1] == weights[1] * attributes.get("group", 1)
        case "ConvTranspose":
            fits = data[1] == weights[0]
        case "Gemm":
            fits = data[1 - attributes.get("transA", 0)] == weights[attributes.get("transB", 0)]
        case "RNN" | "GRU" | "LSTM":
            fits = data[-1] == weights[-1]
        case _:
            fits = True
    if not fits:
        raise ShapeMismatchError(f"its input {list(data)} and weights {list(weights)} don't match")


def _with_component_axis(single: ModelProto) -> ModelProto:
    """Return a copy of an STFT model whose real signal has the standard's last axis of size 1.

    PyTorch exports the signal without that axis, and ONNX Runtime accepts it.
    """
    standard = deepcopy(single)
    for info in standard.graph.input:
        axes = info.type.tensor_type.shape.dim
        if info.name == standard.graph.node[0].input[0] and len(axes) == 2:
            axes.add(dim_value=1)
    return standard
