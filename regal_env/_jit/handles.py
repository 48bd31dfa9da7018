"""Passing tuples of arrays to compiled code by address, to avoid numba's unboxing on every call.

Unboxing an array takes a third of a microsecond, and an episode has over fifty arrays. A handle is
an int64 array that stores such a tuple in numba's native representation: data pointers and shapes.
It holds no references, so the code that writes a handle must keep the tuple alive, and must write
the handle again after unpickling. With `NUMBA_DISABLE_JIT=1`, a handle instead stores a key into a
table of weak references.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar, cast

import numba
import numpy as np
from numba.core.registry import cpu_target

from regal_env._jit.arrays import Ints
from regal_env._jit.decorators import JIT_DISABLED
from regal_env._jit.intrinsics import compile_as

T = TypeVar("T")


class Handles(Generic[T]):
    """The functions that write and read handles for one type of tuple.

    Args:
        example: A tuple with the same classes, dtypes and numbers of dimensions as those to store.

    Attributes:
        put: `put(handle, value)` stores a tuple, in compiled code. Other types fail to compile.
        get: `get(handle)` returns the stored tuple, in compiled code.
    """

    def __init__(self, example: T) -> None:
        kind, target = numba.typeof(example), cpu_target.target_context
        self._words = -(-target.get_abi_sizeof(target.get_data_type(kind)) // 8)

        def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = context.make_array(signature.args[0])(context, builder, args[0])
            return builder.bitcast(words.data, context.get_data_type(kind).as_pointer())

        def emit_put(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.pack_value(builder, kind, args[1], address(context, builder, signature, args))
            return context.get_dummy_value()

        def emit_get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.unpack_value(builder, kind, address(context, builder, signature, args))

        def type_put(typing: Any, handle: Any, value: Any) -> Any:
            return numba.void(handle, value) if value == kind else None

        def put(handle: Ints, value: T) -> None:
            _require_disabled_jit()
            handle[0] = _register(value)

        def get(handle: Ints) -> T:
            _require_disabled_jit()
            return cast(T, _map_leaves(_dereference, _registered[int(handle[0])]))

        compile_as(put, type_put, emit_put)
        compile_as(get, lambda typing, handle: kind(handle), emit_get)
        self.put: Callable[[Ints, T], None] = put
        self.get: Callable[[Ints], T] = get

    def new(self, count: int) -> Ints:
        """Allocate `count` handles, one per row. Each must be written before it is read."""
        return np.zeros((count, self._words), dtype=np.int64)


def _require_disabled_jit() -> None:
    if not JIT_DISABLED:
        raise TypeError("only compiled code can use a handle, unless NUMBA_DISABLE_JIT is set")


_registered: dict[int, Any] = {}
"""The tuples that handles refer to when the JIT is disabled, with each array held weakly."""


def _register(value: Any) -> int:
    """Return a key that finds the tuple for as long as all of its arrays are alive."""
    key = hash(repr(_map_leaves(lambda leaf: id(leaf) if _is_array(leaf) else leaf, value)))

    def weaken(leaf: Any) -> Any:
        return weakref.ref(leaf, partial(_registered.pop, key)) if _is_array(leaf) else leaf

    _registered[key] = _map_leaves(weaken, value)
    return key


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray)


def _dereference(leaf: Any) -> Any:
    return leaf() if isinstance(leaf, weakref.ref) else leaf


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_map_leaves(function, part) for part in value])
    return function(value)
