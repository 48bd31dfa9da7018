"""Operations that numba has no fast form of, each in plain Python and as LLVM instructions."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numba
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

T = TypeVar("T")

_FLAGS = (numba.boolean, numba.int8)


def compile_as(
    function: Callable[..., Any], signature_of: Callable[..., Any], emit: Callable[..., Any]
) -> None:
    """Tell numba which instructions replace a call to a plain Python function.

    Args:
        function: what Python callers run.
        signature_of: takes the typing context and the type of each argument, and returns the
            call's signature, or None if the types aren't supported.
        emit: takes the target context, the IR builder, the signature and the arguments, and
            returns the result.
    """
    type_callable(function)(lambda typing: partial(signature_of, typing))
    lower_builtin(function, numba.types.VarArg(numba.types.Any))(emit)


def natural(index: Any) -> int:
    """Promise that an index isn't negative, so that compiled code needn't allow for that."""
    if index < 0:
        raise IndexError(f"the index {index} is negative; -1 stands for an op that isn't placed")
    return int(index)


def _emit_natural(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    builder.assume(builder.icmp_signed(">=", given[0], given[0].type(0)))
    return given[0]


compile_as(natural, lambda typing, index: numba.int64(numba.int64), _emit_natural)


def choose(condition: Any, yes: T, no: T, /) -> T:
    """`yes if condition else no`, without the branch that a coin flip would slow."""
    return yes if condition else no


def _type_choose(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    kind = typing.unify_types(numba.types.unliteral(yes), numba.types.unliteral(no))
    return kind(numba.boolean, kind, kind)


def _emit_choose(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    chosen = builder.select(*given)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


compile_as(choose, _type_choose, _emit_choose)


def trailing_zeros(word: Any) -> int:
    """The position of the lowest set bit of a 64-bit word, or 64 if there is none."""
    bits = int(word) | 1 << 64
    return (bits & -bits).bit_length() - 1


def _emit_trailing_zeros(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    return builder.cttz(given[0], cgutils.false_bit)


compile_as(trailing_zeros, lambda typing, word: numba.int64(numba.int64), _emit_trailing_zeros)


def clear(array: NDArray[Any]) -> None:
    """Fill a contiguous array with zeros."""
    array.fill(0)


def _type_clear(typing: Any, array: Any) -> Any:
    return numba.void(array) if array.layout == "C" else None


def _emit_clear(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    made = context.make_array(signature.args[0])(context, builder, given[0])
    cgutils.memset(builder, made.data, builder.mul(made.nitems, made.itemsize), 0)
    return context.get_dummy_value()


compile_as(clear, _type_clear, _emit_clear)


def copy_flags(target: NDArray[Any], source: NDArray[Any], count: int) -> None:
    """Copy the first so many entries of a contiguous array of booleans or int8."""
    if not 0 <= count <= min(target.size, source.size):
        raise IndexError(f"can't copy {count} entries from {source.size} to {target.size}")
    target.reshape(-1)[:count] = source.reshape(-1)[:count]


def _type_copy_flags(typing: Any, target: Any, source: Any, count: Any) -> Any:
    are_flags = all(each.layout == "C" and each.dtype in _FLAGS for each in (target, source))
    return numba.void(target, source, numba.int64) if are_flags else None


def _emit_copy_flags(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    pairs = zip(signature.args[:2], given, strict=False)
    to, of = (context.make_array(kind)(context, builder, own).data for kind, own in pairs)
    cgutils.raw_memcpy(builder, to, of, given[2], 1)
    return context.get_dummy_value()


compile_as(copy_flags, _type_copy_flags, _emit_copy_flags)
