"""The layers of a small neural network in compiled code, with explicit SIMD instructions.

numba's own loops don't keep their sums in registers, and a call to BLAS takes longer than such a
layer. Each operation adds in a fixed order and doesn't fuse a product with a sum, so its Python
source and its machine code give the same floats on every processor.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import compile_as

Floats32 = NDArray[np.float32]
"""An array of single-precision floats."""

LANES = 8
"""The length of the vectors of `dot` must be a multiple of this."""
BLOCK = 32
"""The number of outputs of `dense_layer` must be a multiple of this."""


@inner
def dense_layer(
    inputs: Floats32, count: int, weights: Floats32, bias: Floats32, floor: float, out: Floats32
) -> None:
    """Compute `max(inputs @ weights + bias, floor)` for the first rows of contiguous arrays.

    Args:
        inputs: `[row, input]`
        count: The number of rows to compute.
        weights: `[input, output]` The number of outputs must be a multiple of 32.
        bias: `[output]`
        floor: 0 for a ReLU, or minus infinity for no activation function.
        out: `[row, output]` Receives the results.
    """
    for column in range(0, len(bias), BLOCK):
        for row in range(0, count, 2):
            _dense_block(inputs, weights, bias, out, row, min(row + 1, count - 1), column, floor)


def _dense_block(
    inputs: Floats32,
    weights: Floats32,
    bias: Floats32,
    out: Floats32,
    row: int,
    other_row: int,
    column: int,
    floor: float,
) -> None:
    """Compute a block of columns of two rows, whose independent sums hide the adder's latency."""
    columns = slice(column, column + BLOCK)
    for each in (row, other_row):
        terms = np.vstack((bias[columns], inputs[each, :, None] * weights[:, columns]))
        total = terms.cumsum(axis=0)[-1]
        out[each, columns] = np.where(total > floor, total, floor)


def _are_contiguous_floats(*arrays: Any) -> bool:
    return all(each.layout == "C" and each.dtype == numba.float32 for each in arrays)


def _type_dense_block(
    typing: Any,
    inputs: Any,
    weights: Any,
    bias: Any,
    out: Any,
    row: Any,
    other_row: Any,
    column: Any,
    floor: Any,
) -> Any:
    if not _are_contiguous_floats(inputs, weights, bias, out):
        return None
    return numba.void(inputs, weights, bias, out, *[numba.int64] * 3, numba.float32)


def _vector_at(builder: Any, array: Any, offset: Any, lanes: int) -> Any:
    kind = ir.VectorType(ir.FloatType(), lanes)
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


def _broadcast(builder: Any, value: Any) -> Any:
    empty, index = ir.VectorType(value.type, BLOCK)(ir.Undefined), ir.IntType(32)
    first = builder.insert_element(empty, value, index(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(index, BLOCK)(None))


def _arrays(context: Any, builder: Any, signature: Any, args: Any, count: int) -> list[Any]:
    pairs = zip(signature.args[:count], args[:count], strict=True)
    return [context.make_array(kind)(context, builder, value) for kind, value in pairs]


def _emit_dense_block(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    inputs, weights, bias, out = _arrays(context, builder, signature, args, 4)
    *rows, column, floor = args[4:]
    depth, width = cgutils.unpack_tuple(builder, weights.shape)
    initial = builder.load(_vector_at(builder, bias, column, BLOCK), align=4)
    totals = [cgutils.alloca_once_value(builder, initial) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        offset = builder.add(builder.mul(loop.index, width), column)
        factors = builder.load(_vector_at(builder, weights, offset, BLOCK), align=4)
        for row, total in zip(rows, totals, strict=True):
            position = builder.add(builder.mul(row, depth), loop.index)
            value = _broadcast(builder, builder.load(builder.gep(inputs.data, [position])))
            builder.store(builder.fadd(builder.load(total), builder.fmul(value, factors)), total)
    floors = _broadcast(builder, floor)
    for row, total in zip(rows, totals, strict=True):
        value = builder.load(total)
        result = builder.select(builder.fcmp_ordered(">", value, floors), value, floors)
        target = _vector_at(builder, out, builder.add(builder.mul(row, width), column), BLOCK)
        builder.store(result, target, align=4)
    return context.get_dummy_value()


compile_as(_dense_block, _type_dense_block, _emit_dense_block)


@inner
def dot(rows: Floats32, row: int, weights: Floats32) -> np.float32:
    """Return the dot product of a row with a vector. Both arrays must be contiguous.

    Args:
        rows: `[row, input]` The number of inputs must be a multiple of 8.
        row: The row's index.
        weights: `[input]`

    Returns:
        The product.
    """
    return _dot(rows, weights, row)


def _dot(rows: Floats32, weights: Floats32, row: int) -> np.float32:
    terms = np.append(np.zeros(LANES, np.float32), rows[row] * weights)
    lanes = terms.reshape(-1, LANES).cumsum(axis=0)[-1]
    while len(lanes) > 1:
        lanes = lanes[: len(lanes) // 2] + lanes[len(lanes) // 2 :]
    return np.float32(lanes[0])


def _type_dot(typing: Any, rows: Any, weights: Any, row: Any) -> Any:
    is_supported = _are_contiguous_floats(rows, weights)
    return numba.float32(rows, weights, numba.int64) if is_supported else None


def _emit_dot(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    rows, weights = _arrays(context, builder, signature, args, 2)
    size, first = weights.nitems, builder.mul(args[2], weights.nitems)
    total = cgutils.alloca_once_value(builder, ir.VectorType(ir.FloatType(), LANES)(None))
    with cgutils.for_range_slice(builder, size.type(0), size, size.type(LANES)) as (index, _):
        values = builder.load(_vector_at(builder, rows, builder.add(first, index), LANES), align=4)
        factors = builder.load(_vector_at(builder, weights, index, LANES), align=4)
        builder.store(builder.fadd(builder.load(total), builder.fmul(values, factors)), total)
    sums = builder.load(total)
    lanes = [builder.extract_element(sums, ir.IntType(32)(lane)) for lane in range(LANES)]
    while half := len(lanes) // 2:
        lanes = [builder.fadd(lanes[lane], lanes[half + lane]) for lane in range(half)]
    return lanes[0]


compile_as(_dot, _type_dot, _emit_dot)
