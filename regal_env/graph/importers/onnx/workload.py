"""The arithmetic and the memory traffic of ONNX ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from regal_env.graph.importers.onnx.values import Inputs, attributes_of, kind_of

SCATTERS = ("Scatter", "ScatterElements", "ScatterND", "TensorScatter")
# By op type, the positions of the tables, of which no more is read than the op writes.
_TABLES = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), (0,)),
    **dict.fromkeys(("Slice", "Compress", "CenterCropPad"), (0,)),
    "RotaryEmbedding": (1, 2),
    "com.microsoft.RotaryEmbedding": (2, 3),
    "com.microsoft.EmbedLayerNormalization": (2, 3, 4),
}
# By op type, the position of an input of which only the shape or the type is used.
_UNREAD = {"CastLike": 1, "EyeLike": 0, "RandomNormalLike": 0, "RandomUniformLike": 0}
# Their time is their traffic.
_MEMORY_BOUND = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu
    CenterCropPad Clip Col2Im Compress Concat Cos Cosh CumProd CumSum DepthToSpace DequantizeLinear
    Div Dropout DynamicQuantizeLinear Elu Equal Erf Exp Expand Expm1 EyeLike Floor Gather
    GatherElements GatherND Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual
    GridSample GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN
    LRN LayerNormalization LeakyRelu Less LessOrEqual Log Log1p LogSoftmax LpNormalization LpPool
    Max MaxPool MaxUnpool Mean MeanVarianceNormalization Min Mish Mod Mul Multinomial Neg
    NegativeLogLikelihoodLoss NonZero Not OneHot Or PRelu Pad Pow QuantizeLinear RMSNormalization
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Relu Resize ReverseSequence RotaryEmbedding Round Scatter ScatterElements ScatterND Selu Shrink
    Sigmoid Sign Sin Sinh Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split
    Sqrt Sub Sum Swish Tan Tanh TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Upsample
    Where Xor ConstantOfShape
""".split()  # noqa: SIM905


def flops(node: NodeProto, inputs: Inputs, output: Sequence[int]) -> int | None:
    """Those of products, convolutions and attention. 0 for memory-bound ops, None for unknown.

    `output` is the shape of the first output.
    """
    shapes = [value.shape if value else () for value in inputs]
    multiply_adds = _multiply_adds(kind_of(node), attributes_of(node), shapes, output)
    return None if multiply_adds is None else 2 * multiply_adds


def _multiply_adds(
    kind: str, attributes: dict[str, Any], shapes: list[tuple[int, ...]], output: Sequence[int]
) -> int | None:
    match kind:
        case "Conv" | "ConvInteger" | "DeformConv":
            return math.prod(output) * math.prod(shapes[1][1:])
        case "QLinearConv":
            return math.prod(output) * math.prod(shapes[3][1:])
        case "ConvTranspose":
            return math.prod(shapes[0]) * math.prod(shapes[1][1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return math.prod(output) * shapes[0][-1]
        case "Gemm":
            return math.prod(output) * shapes[0][0 if attributes.get("transA") else -1]
        case "RNN" | "GRU" | "LSTM":  # Each step of each sequence goes through both weights.
            return math.prod(shapes[0][:2]) * (math.prod(shapes[1]) + math.prod(shapes[2]))
        case "Attention":  # The sequence is the last dimension but one, with heads apart or not.
            past = shapes[4][-2] if len(shapes) > 4 and shapes[4] else 0
            return (shapes[1][-2] + past) * (math.prod(shapes[0]) + math.prod(output))
        case "Einsum":
            return _einsum(attributes["equation"].decode().replace(" ", ""), shapes)
    return 0 if kind in _MEMORY_BOUND else None


def _einsum(equation: str, shapes: list[tuple[int, ...]]) -> int | None:
    """Of two operands. With more, the order of the products decides."""
    if len(shapes) != 2:
        return 0 if len(shapes) == 1 else None
    sizes: dict[str, int] = {}
    batches = []
    for term, shape in zip(equation.partition("->")[0].split(","), shapes, strict=True):
        before, _, after = term.partition("...")
        start, end = len(before), len(shape) - len(after)
        batches.append(shape[start:end])
        for letter, size in zip(before + after, shape[:start] + shape[end:], strict=True):
            sizes[letter] = max(size, sizes.get(letter, 0))
    return math.prod(sizes.values()) * math.prod(np.broadcast_shapes(*batches))


def bytes_moved(node: NodeProto, inputs: Inputs, written: int, *, in_place: bool) -> int:
    """Every input and output once. Of a table, only the elements that are looked up or updated.

    Args:
        node: The op.
        inputs: Its inputs.
        written: The bytes of all its outputs.
        in_place: Whether it is a scatter that may overwrite its first input instead of copying it.
    """
    kind = kind_of(node)
    sizes = [min(value.size, value.storage.size) if value else 0 for value in inputs]
    counts = [math.prod(value.shape) if value else 0 for value in inputs]
    if in_place:
        updates = inputs[1 if kind == "TensorScatter" else 2]
        written = updates.size if updates else 0
        sizes[0] = 0 if attributes_of(node).get("reduction", b"none") == b"none" else written
    elif kind in _UNREAD:
        sizes[_UNREAD[kind]] = 0
    elif kind == "NegativeLogLikelihoodLoss":  # It picks one score for each target.
        sizes[0] = sizes[0] * counts[1] // max(counts[0], 1)
    elif kind == "com.microsoft.GatherBlockQuantized" and inputs[0]:
        rows = max(inputs[0].shape[attributes_of(node).get("gather_axis", 0)], counts[1], 1)
        sizes = [size if i == 1 else size * counts[1] // rows for i, size in enumerate(sizes)]
    tables = _TABLES.get(kind, ())
    return written + sum(
        min(size, written) if i in tables else size for i, size in enumerate(sizes)
    )
