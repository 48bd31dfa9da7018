"""Synthetic input values for timing an ONNX op whose real inputs are unknown.

Indices are spread over the default indexed tensor, sequences have their full length, and an input
that determines an output's shape is derived from that shape.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from regal_env.graph.importers.onnx.protos import node_attributes, op_type
from regal_env.graph.importers.onnx.values import Array, Inputs, Shape


def synthesize_input(
    node: NodeProto, position: int, inputs: Inputs, outputs: Sequence[Shape]
) -> Array | None:
    """Return values for an input that affects the op's run time, or None if no rule covers it."""
    value = inputs[position]
    assert value is not None
    try:
        values = _values_for_role(node, position, inputs, outputs)
        if values is None:
            return None
        dtype = helper.tensor_dtype_to_np_dtype(value.dtype)
        return np.broadcast_to(values, value.shape).astype(dtype, order="C")
    except (ValueError, IndexError, ZeroDivisionError):  # No values give these output shapes.
        return None


def generic_values(dtype: int, shape: Shape) -> Array:
    """Return random booleans, random floats from 1 to 2, or integer ones (safe divisors)."""
    uniform = np.random.default_rng(0).random(shape, np.float32)
    values = uniform < 0.5 if dtype == TensorProto.BOOL else 1 + uniform * 0.99
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(dtype))


def _values_for_role(
    node: NodeProto, position: int, inputs: Inputs, outputs: Sequence[Shape]
) -> Any:
    """Return values that suit an input's role in its op and broadcast to its shape, or None."""
    shapes = [value.shape if value else () for value in inputs]
    attributes, rng = node_attributes(node), np.random.default_rng(0)
    first, target, output = shapes[0], shapes[position], outputs[0]

    def indices(limits: Any) -> Array:
        return np.asarray(rng.integers(0, np.maximum(limits, 1), target))

    def along(shape: Shape, axes: Any) -> Array:
        return np.array(shape)[list(range(len(shape)) if axes is None else axes)]

    def known(index: int) -> Array | None:
        value = inputs[index] if index < len(inputs) else None
        return value.data if value else None

    match op_type(node), position:
        # Indices.
        case (("Gather" | "GatherElements" | "Scatter" | "ScatterElements"), 1):
            return indices(first[attributes.get("axis", 0)])
        case (("GatherND" | "ScatterND"), 1):
            return indices(first[attributes.get("batch_dims", 0) :][: target[-1]])
        case "com.microsoft.GatherBlockQuantized", 1:
            return indices(first[attributes.get("gather_axis", 0)])
        case "com.microsoft.EmbedLayerNormalization", (0 | 1):
            return indices(shapes[(2, 4)[position]][0])
        case (("NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss"), 1):
            return indices(first[1])
        case "RotaryEmbedding", 3:
            return indices(shapes[1][0])
        case "RoiAlign", 2:
            return indices(first[0])
        case "MaxUnpool", 1:
            return indices(math.prod(output))
        case "OneHot", 0:
            return indices(output[attributes.get("axis", -1)])
        case ("TensorScatter", 2) | ("Trilu", 1) | ("Range", 0):
            return 0
        # Lengths and masks.
        case (("RNN" | "GRU" | "LSTM"), 4):
            return first[attributes.get("layout", 0)]
        case "ReverseSequence", 1:
            return first[attributes.get("time_axis", 0)]
        case "Attention", 6:
            return shapes[1][-2]
        case ("Attention", 3) | ("Dropout", 2) | ("Range", 2):
            return 1
        case "Dropout", 1:
            return 0.5
        # Counts.
        case "OneHot", 1:
            return output[attributes.get("axis", -1)]
        case "TopK", 1:
            return output[attributes.get("axis", -1)]
        case "Range", 1:
            start, step = known(0), known(2)
            return (0 if start is None else start) + output[0] * (1 if step is None else step)
        case (("HannWindow" | "HammingWindow" | "BlackmanWindow"), 0):
            return output[0]
        case "NonZero", 0:
            return (rng.permutation(math.prod(target)) < output[1]).reshape(target)
        case "Compress", 1:
            return rng.permutation(target[0]) < output[attributes.get("axis", 0)]
        case "Unique", 0 if "axis" not in attributes:
            return (rng.permutation(math.prod(target)) % max(output[0], 1)).reshape(target)
        case "NonMaxSuppression", (2 | 3 | 4):  # The count for each class, and two thresholds.
            return (math.ceil(output[0] / math.prod(shapes[1][:2])), 0.5, 0)[position - 2]
        case "STFT", (1 | 3):  # The step between frames, and their length.
            length = known(3)
            if length is None:
                bins = 2 * output[2] - 2 if attributes.get("onesided", 1) else output[2]
                length = np.array(shapes[2][0] if len(shapes) > 2 and shapes[2] else bins)
            return length if position == 3 else (first[1] - length) // max(output[1] - 1, 1)
        # Axes.
        case (("CumSum" | "CumProd"), 1):
            return -1
        case kind, 1 if kind.startswith("Reduce"):
            return _reduced_axes(first, output, target[0])
        case "Pad", 3:
            return _changed_axes(first, output, target[0])
        # Shapes.
        case "AffineGrid", 1:
            return (output[0], 1, *output[1:-1])
        case ("ConstantOfShape", 0) | ("MaxUnpool", 2):
            return output
        case "Expand", 1:
            return output[len(output) - target[0] :]
        case "Tile", 1:
            return np.array(output) // np.maximum(first, 1)
        case "Split", 1:
            return [shape[attributes.get("axis", 0)] for shape in outputs]
        case ("Resize", 3) | ("CenterCropPad", 1):
            return along(output, attributes.get("axes"))
        case (("Resize" | "Upsample"), _) if position == min(len(inputs) - 1, 2):
            # Resize rounds sizes down, so an inexact scale must be slightly too large.
            sizes, before = (along(shape, attributes.get("axes")) for shape in (output, first))
            return np.where(sizes % before, sizes + 0.5, sizes) / before
        case "Pad", 1:
            axes = _changed_axes(first, output, target[0] // 2) if known(3) is None else known(3)
            added = along(output, axes) - along(first, axes)
            return np.concatenate([added // 2, added - added // 2])
        case "Slice", (1 | 2 | 3 | 4):
            return _slice_arguments(first, output, target[0], *map(known, (1, 2, 3, 4)))[
                position - 1
            ]
    return None


def _changed_axes(data: Shape, output: Shape, count: int) -> Array:
    """Return `count` axes, including those on which the input and output shapes differ."""
    return np.sort(np.argsort(np.equal(data, output), kind="stable")[:count])


def _reduced_axes(data: Shape, output: Shape, count: int) -> Sequence[int] | None:
    """Return `count` axes whose reduction gives the shape `output`, preferring the last axes."""
    for axes in combinations(reversed(range(len(data))), count):
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(data))
        if output in (kept, tuple(np.delete(data, axes))):
            return axes
    return None


def _slice_arguments(
    data: Shape,
    output: Shape,
    count: int,
    starts: Array | None,
    ends: Array | None,
    axes: Array | None,
    steps: Array | None,
) -> tuple[Array, Array, Array, Array]:
    """Return starts, ends, axes and steps that slice `data` to `output`, keeping the known ones."""
    if axes is None:
        axes = _changed_axes(data, output, count)
    if steps is None:
        steps = np.ones(count, np.int64)
    sizes, spans = np.array(data)[axes], np.array(output)[axes] * steps

    def absolute(bounds: Array) -> Array:
        clipped = np.clip(bounds, -sizes - 1, sizes)
        return np.clip(np.where(clipped < 0, clipped + sizes, clipped), -1, sizes)

    if starts is None:
        default = np.where(steps > 0, 0, sizes - 1)
        starts = default if ends is None else np.clip(absolute(ends) - spans, 0, sizes)
    if ends is None:
        ends = absolute(starts) + spans
        ends = np.where(ends < 0, -sizes - 1, ends)
    return starts, ends, axes, steps
