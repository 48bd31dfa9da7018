"""Handing compiled code many tuples of arrays, at no cost for each call.

Passing an array from Python takes a third of a microsecond, and an episode has over fifty. A
*handle* is a row of words that holds such a tuple as compiled code has it: addresses and shapes.
It owns nothing. Whoever fills one keeps the tuple alive, and fills it again after unpickling.
With `NUMBA_DISABLE_JIT=1`, a handle holds a key to a table of weak references instead.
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
    """For tuples that are typed as `example` is: its classes, dtypes and numbers of axes.

    Attributes:
        put: `put(handle, value)`, in compiled code. A value of another type doesn't compile.
        get: `get(handle)`, in compiled code.
    """

    def __init__(self, example: T) -> None:
        kind, target = numba.typeof(example), cpu_target.target_context
        self._words = -(-target.get_abi_sizeof(target.get_data_type(kind)) // 8)

        def address(context: Any, builder: Any, signature: Any, handle: Any) -> Any:
            words = context.make_array(signature.args[0])(context, builder, handle)
            return builder.bitcast(words.data, context.get_data_type(kind).as_pointer())

        def emit_put(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            to = address(context, builder, signature, given[0])
            context.pack_value(builder, kind, given[1], to)
            return context.get_dummy_value()

        def emit_get(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            at = address(context, builder, signature, given[0])
            return context.unpack_value(builder, kind, at)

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
        """Empty handles, [count, word]. Each must be filled before it is read."""
        return np.zeros((count, self._words), dtype=np.int64)


def _require_disabled_jit() -> None:
    if not JIT_DISABLED:
        raise TypeError("only compiled code can use a handle, unless NUMBA_DISABLE_JIT is set")


_registered: dict[int, Any] = {}
"""What the handles of plain Python refer to: tuples with a weak reference for each array."""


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
