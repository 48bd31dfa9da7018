"""Operations that numba lacks a fast version of, each defined in Python and in LLVM IR."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numba
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

T = TypeVar("T")

_BYTE_TYPES = (numba.boolean, numba.int8)


def compile_as(
    function: Callable[..., Any], signature_of: Callable[..., Any], emit: Callable[..., Any]
) -> None:
    """Register the LLVM IR that numba generates for a call to a plain Python function.

    Args:
        function: The implementation that Python callers run.
        signature_of: A function that takes the typing context and the type of each argument, and
            returns the call's signature, or None if the types aren't supported.
        emit: A function that takes the target context, the IR builder, the signature and the
            arguments, generates the instructions, and returns their result.
    """
    type_callable(function)(lambda typing: partial(signature_of, typing))
    lower_builtin(function, numba.types.VarArg(numba.types.Any))(emit)


def nonnegative(index: Any) -> int:
    """Return an index, and let the compiler assume that it isn't negative.

    This removes the wraparound check that numba adds to every signed array index. A negative index
    raises an `IndexError` in plain Python, and is undefined behaviour in compiled code.

    Args:
        index: An integer that is 0 or more.

    Returns:
        The same integer.
    """
    if index < 0:
        raise IndexError(f"the index {index} is negative; -1 stands for an op that isn't placed")
    return int(index)


def _emit_nonnegative(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.assume(builder.icmp_signed(">=", args[0], args[0].type(0)))
    return args[0]


compile_as(nonnegative, lambda typing, index: numba.int64(numba.int64), _emit_nonnegative)


def select(condition: Any, if_true: T, if_false: T, /) -> T:
    """Return one of two values without branching, for conditions that are hard to predict."""
    return if_true if condition else if_false


def _type_select(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    kind = typing.unify_types(numba.types.unliteral(if_true), numba.types.unliteral(if_false))
    return kind(numba.boolean, kind, kind)


def _emit_select(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    chosen = builder.select(*args)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


compile_as(select, _type_select, _emit_select)


def trailing_zeros(word: Any) -> int:
    """Return the position of the lowest set bit of a 64-bit word, or 64 if there is none."""
    bits = int(word) | 1 << 64
    return (bits & -bits).bit_length() - 1


def _emit_trailing_zeros(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.cttz(args[0], cgutils.false_bit)


compile_as(trailing_zeros, lambda typing, word: numba.int64(numba.int64), _emit_trailing_zeros)


def unlikely(condition: Any) -> bool:
    """Return a condition, and tell the compiler to optimise for the case in which it is false."""
    return bool(condition)


def _emit_unlikely(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (bit,) = args
    kind = cgutils.ir.FunctionType(bit.type, [bit.type, bit.type])
    expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
    return builder.call(expect, [bit, bit.type(0)])


compile_as(unlikely, lambda typing, condition: numba.boolean(numba.boolean), _emit_unlikely)


def clear(array: NDArray[Any]) -> None:
    """Fill a contiguous array with zeros. Compiled code uses `memset`."""
    array.fill(0)


def _type_clear(typing: Any, array: Any) -> Any:
    return numba.void(array) if array.layout == "C" else None


def _emit_clear(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
    return context.get_dummy_value()


compile_as(clear, _type_clear, _emit_clear)


def copy_flags(target: NDArray[Any], source: NDArray[Any], count: int) -> None:
    """Copy the first `count` entries between contiguous bool or int8 arrays, with `memcpy`."""
    if not 0 <= count <= min(target.size, source.size):
        raise IndexError(f"can't copy {count} entries from {source.size} to {target.size}")
    target.reshape(-1)[:count] = source.reshape(-1)[:count]


def _type_copy_flags(typing: Any, target: Any, source: Any, count: Any) -> Any:
    are_bytes = all(each.layout == "C" and each.dtype in _BYTE_TYPES for each in (target, source))
    return numba.void(target, source, numba.int64) if are_bytes else None


def _emit_copy_flags(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pairs = zip(signature.args[:2], args, strict=False)
    target, source = (context.make_array(kind)(context, builder, arg).data for kind, arg in pairs)
    cgutils.raw_memcpy(builder, target, source, args[2], 1)
    return context.get_dummy_value()


compile_as(copy_flags, _type_copy_flags, _emit_copy_flags)
