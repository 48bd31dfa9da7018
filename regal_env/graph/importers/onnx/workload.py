"""The FLOP counts and memory traffic of ONNX ops, for the roofline model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from regal_env.graph.importers.onnx.protos import node_attributes, op_type
from regal_env.graph.importers.onnx.values import Inputs

SCATTERS = ("Scatter", "ScatterElements", "ScatterND", "TensorScatter")
# For each lookup op, the positions of the inputs that it indexes. It reads at most as many bytes
# from each as it writes.
_TABLES = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), (0,)),
    **dict.fromkeys(("Slice", "Compress", "CenterCropPad"), (0,)),
    "RotaryEmbedding": (1, 2),
    "com.microsoft.RotaryEmbedding": (2, 3),
    "com.microsoft.EmbedLayerNormalization": (2, 3, 4),
}
# For each of these ops, the position of an input whose shape or type is used, but not its data.
_UNREAD = {"CastLike": 1, "EyeLike": 0, "RandomNormalLike": 0, "RandomUniformLike": 0}
# The run time of these ops is determined by their memory traffic alone.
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
    """Return a node's FLOP count, which is 0 for a memory-bound op and None for an unknown op.

    Matrix products, convolutions, recurrent layers and attention are counted. `output` is the shape
    of the node's first output.
    """
    shapes = [value.shape if value else () for value in inputs]
    multiply_adds = _multiply_adds(op_type(node), node_attributes(node), shapes, output)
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
        # Each time step of each sequence is multiplied by both weight matrices.
        case "RNN" | "GRU" | "LSTM":
            return math.prod(shapes[0][:2]) * (math.prod(shapes[1]) + math.prod(shapes[2]))
        # The sequence axis is second to last, whether or not heads have their own axis.
        case "Attention":
            past = shapes[4][-2] if len(shapes) > 4 and shapes[4] else 0
            return (shapes[1][-2] + past) * (math.prod(shapes[0]) + math.prod(output))
        case "Einsum":
            return _einsum(attributes["equation"].decode().replace(" ", ""), shapes)
    return 0 if kind in _MEMORY_BOUND else None


def _einsum(equation: str, shapes: list[tuple[int, ...]]) -> int | None:
    """Return an Einsum's multiply-adds, or None if they depend on the order of contraction."""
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
    """Return the number of bytes that a node reads and writes.

    Each input and output counts once. Of an indexed tensor, only the selected elements count.

    Args:
        node: The node.
        inputs: Its inputs.
        written: The total size of its outputs in bytes.
        in_place: Whether it is a scatter that may overwrite its first input instead of copying it.
    """
    kind = op_type(node)
    sizes = [min(value.size, value.storage.size) if value else 0 for value in inputs]
    counts = [math.prod(value.shape) if value else 0 for value in inputs]
    if in_place:
        updates = inputs[1 if kind == "TensorScatter" else 2]
        written = updates.size if updates else 0
        sizes[0] = 0 if node_attributes(node).get("reduction", b"none") == b"none" else written
    elif kind in _UNREAD:
        sizes[_UNREAD[kind]] = 0
    elif kind == "NegativeLogLikelihoodLoss":  # It picks one score for each target.
        sizes[0] = sizes[0] * counts[1] // max(counts[0], 1)
    elif kind == "com.microsoft.GatherBlockQuantized" and inputs[0]:
        rows = max(inputs[0].shape[node_attributes(node).get("gather_axis", 0)], counts[1], 1)
        sizes = [size if i == 1 else size * counts[1] // rows for i, size in enumerate(sizes)]
    tables = _TABLES.get(kind, ())
    return written + sum(
        min(size, written) if i in tables else size for i, size in enumerate(sizes)
    )
