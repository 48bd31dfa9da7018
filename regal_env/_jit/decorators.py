"""How the hot loops are compiled and cached, and what a call from Python runs.

| Decorator | Use | A call from Python runs |
|---|---|---|
| `compiled` | An entry point, whose caller validates its arguments | Machine code, unchecked |
| `building_block` | A function that other modules or users call | The Python source |
| `inner`, `seldom` | A function that only compiled code needs | The Python source |

With `NUMBA_DISABLE_JIT=1`, every one of them runs as plain Python.
"""

import contextlib
import hashlib
import inspect
import pickle
import warnings
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, serialize, sigutils
from numba.core.registry import CPUDispatcher

from regal_env._jit.interpreted import Check, interpreted, without_compiled_calls

F = TypeVar("F", bound=Callable[..., Any])

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

_ALWAYS_READ = ("decorators.py", "handles.py", "intrinsics.py")
_NO_ENTRY = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Compile with numba: cached on disk, and without the GIL. It may not allocate arrays.

    Ruling out allocation lets numba drop its reference counting, which otherwise costs more than
    the cost model's own arithmetic whenever a tuple of arrays is passed on. No index is checked.
    """
    if JIT_DISABLED:
        return cast(F, interpreted(function))
    return cast(F, _cached(_compile(CPUDispatcher, function, forceinline=True)))


def building_block(function: F, check: Check | None = None) -> F:
    """Compile a function for compiled callers, and run its Python source for Python callers.

    Args:
        function: a function that meets the requirements of `compiled`.
        check: what validates the arguments of a call from Python.

    Returns:
        A function that is safe to call from Python with any arguments.
    """
    if JIT_DISABLED:
        return cast(F, interpreted(function, check))
    vars(function)["check"] = check  # A dispatcher's own attributes are lost when it is pickled.
    return cast(F, _cached(_compile(_InterpretingDispatcher, function, forceinline=True)))


def unchecked(function: F) -> F:
    """Give Python access to the machine code of a building block.

    Args:
        function: a `building_block`.

    Returns:
        A function that checks no index, for a Python caller that has validated the arguments.
    """
    return function if JIT_DISABLED else cast(F, partial(CPUDispatcher.__call__, function))


def inner(function: F) -> F:
    """`compiled`, for a function that only compiled code needs. Python runs its source instead.

    It has no entry for Python, which would take longer to compile than the function itself.
    """
    if JIT_DISABLED:
        return function
    return cast(F, _compile(_InterpretingDispatcher, function, forceinline=True, **_NO_ENTRY))


def seldom(function: F) -> F:
    """`inner`, for a rare path. Inlined, it would take registers from the loop that calls it."""
    if JIT_DISABLED:
        return function
    return cast(F, _compile(_InterpretingDispatcher, function, **_NO_ENTRY))


class _InterpretingDispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiled callers link to its machine code, and Python callers run its source."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._interpreted(*arguments, **keywords)

    @cached_property
    def _interpreted(self) -> Callable[..., Any]:
        return interpreted(without_compiled_calls(self.py_func), vars(self.py_func).get("check"))


def _compile(dispatcher: type, function: Callable[..., Any], **options: bool) -> Any:
    # numba's cache notices edits to a function's own file only, so an upgrade that changed a rule
    # elsewhere would go on running the old one. The cache file is named after `__qualname__`.
    function.__qualname__ += f"_{_digest_of_imports(function)}"
    shared = {"nopython": True, "nogil": True, "boundscheck": None, "_nrt": False}
    return dispatcher(function, targetoptions=shared | options)


def _cached(dispatcher: Any) -> Any:
    try:
        dispatcher._cache = _OptionalCache(dispatcher.py_func)
    except RuntimeError:  # This is how numba reports that it has no folder to write to.
        _warn_once("numba found no folder that it can write to")
    return dispatcher


class _ChecksummedCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Stores machine code with a checksum, because loading damaged code would crash the process.

    The checksum also covers the version of the source file. numba writes its index before the
    code, so after a failed write the index can point to the code of an earlier version.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source_stamp = repr(self.locator.get_source_stamp()).encode()

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        code = serialize.dumps(super().reduce(result))
        return self._checksum(code), code

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, code = stored
        if checksum != self._checksum(code):
            raise ValueError("the cached code doesn't match its checksum")
        return super().rebuild(context, pickle.loads(code))

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp + code).digest()


class _OptionalCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache whose failures cost a compilation, and never fail a run."""

    _impl_class = _ChecksummedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            result = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise almost anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None
        # Processes that compile for different types at the same time can choose one file name.
        arguments, _ = sigutils.normalize_signature(signature)
        return result if result and result.signature.args == tuple(arguments) else None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception as error:  # Saving reads the index, which may still be damaged.
            _warn_once(f"writing to {self.cache_path} failed ({error})")


_cache_failures: list[str] = []


def _warn_once(cause: str) -> None:
    _cache_failures.append(cause)
    if len(_cache_failures) == 1:
        warnings.warn(
            f"compiled code can't be cached, because {cause}. Every run will compile it again. "
            "To avoid that, set the environment variable NUMBA_CACHE_DIR to a writable folder "
            "with free space",
            RuntimeWarning,
            stacklevel=2,
        )


def _digest_of_imports(function: Callable[..., Any]) -> str:
    """Changes with numbers, and with the files of imported compiled functions and named tuples."""
    stamps = {_digest_of_file(str(Path(__file__).with_name(name))) for name in _ALWAYS_READ}
    stamps.add(f"NUMBA_BOUNDSCHECK={numba.config.BOUNDSCHECK}")
    for name, value in function.__globals__.items():
        if type(value) in (int, float):  # They are compiled in as they are.
            stamps.add(f"{name}={value}")
        source = getattr(value, "py_func", value)
        is_named_tuple = isinstance(value, type) and issubclass(value, tuple)
        if (is_named_tuple or source is not value) and source.__module__ != function.__module__:
            stamps |= {_digest_of_file(inspect.getfile(source)), source.__qualname__}
    return hashlib.sha256(" ".join(sorted(stamps)).encode()).hexdigest()[:8]


@cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
