"""Decorators that compile functions with numba and cache the machine code on disk.

| Decorator | Use | A call from Python runs |
|---|---|---|
| `compiled` | An entry point, whose caller validates its arguments | Machine code, unchecked |
| `building_block` | A function that other modules or users call | The Python source |
| `inner` | A function that only compiled code needs | The Python source |
| `cold` | An `inner` function on a rarely taken path | The Python source |

With `NUMBA_DISABLE_JIT=1`, every decorated function runs as plain Python.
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
from numba.core import caching, compiler, serialize, sigutils
from numba.core.registry import CPUDispatcher

from regal_env._jit.interpreted import Check, interpreted, without_compiled_calls
from regal_env._jit.pipeline import LinkOnlyCompiler, gc_paused

F = TypeVar("F", bound=Callable[..., Any])

JIT_DISABLED = bool(numba.config.DISABLE_JIT)

_ALWAYS_HASHED = ("decorators.py", "handles.py", "intrinsics.py", "pipeline.py")


def compiled(function: F) -> F:
    """Compile a function with numba, so that it releases the GIL and is cached on disk.

    Reference counting is disabled, because passing a tuple of arrays to another function would
    otherwise cost more than the simulator's own arithmetic. The function therefore can't allocate
    arrays, and must take its scratch arrays as arguments. Indices aren't bounds-checked, so the
    caller must validate the arguments.

    Args:
        function: A function that numba can compile in nopython mode, and that allocates no array.

    Returns:
        A function that is compiled at its first call, from Python or from other compiled code.
    """
    if JIT_DISABLED:
        return cast(F, interpreted(function))
    return cast(F, _cached(_compile(_Dispatcher, function, forceinline=True)))


def building_block(function: F, check: Check | None = None) -> F:
    """Compile a function for compiled callers, and run its Python source for Python callers.

    Args:
        function: A function that meets the requirements of `compiled`.
        check: A function that validates the arguments of each call from Python.

    Returns:
        A function that is safe to call from Python with any arguments.
    """
    if JIT_DISABLED:
        return cast(F, interpreted(function, check))
    vars(function)["check"] = check  # A dispatcher's own attributes are lost when it is pickled.
    return cast(F, _compile(_InterpretingDispatcher, function, forceinline=True))


def unchecked(function: F) -> F:
    """Let Python call the machine code of a `building_block` function instead of its source.

    Args:
        function: A function that is decorated with `building_block`.

    Returns:
        A function without bounds checks, for a Python caller that has validated the arguments.
    """
    if JIT_DISABLED:
        return function
    # Call this at import, before the function has been compiled for any caller.
    _cached(function)._compiler.pipeline_class = compiler.Compiler
    return cast(F, partial(CPUDispatcher.__call__, function))


def inner(function: F) -> F:
    """Compile a function that is inlined into the compiled functions that call it.

    No Python wrapper is generated, since it would take longer to compile than the function itself.
    A call from Python runs the Python source, in which NumPy checks every index.

    Args:
        function: A function that meets the requirements of `compiled`.

    Returns:
        A function that both compiled code and Python can call.
    """
    return _compile_without_wrapper(function, forceinline=True)


def cold(function: F) -> F:
    """Compile a rarely called function as `inner` does, but without forcing it to be inlined.

    Inlining it would increase the register pressure in the hot loop that calls it.
    """
    return _compile_without_wrapper(function)


def _compile_without_wrapper(function: F, **options: bool) -> F:
    if JIT_DISABLED:
        return function
    return cast(F, _compile(_InterpretingDispatcher, function, **options))


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """A numba dispatcher that pauses the garbage collector while it compiles."""

    def compile(self, signature: Any) -> Any:
        with gc_paused():
            return super().compile(signature)


class _InterpretingDispatcher(_Dispatcher):
    """A numba dispatcher that runs the function's Python source when it is called from Python."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords | {"pipeline_class": LinkOnlyCompiler})

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # numba would compile another copy for each constant argument, such as a counter's first 0.
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        if result.entry_point:
            super().add_overload(result)
            return
        # numba looks up the code of a callee by its entry point, which can be any unique object.
        result = result._replace(entry_point=object())
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._interpreted(*arguments, **keywords)

    @cached_property
    def _interpreted(self) -> Callable[..., Any]:
        return interpreted(without_compiled_calls(self.py_func), vars(self.py_func).get("check"))


def _compile(dispatcher: type, function: Callable[..., Any], **options: bool) -> Any:
    # numba invalidates cached code only when the function's own file changes, so an edit to a
    # callee in another file would leave stale code. Cache files are named after `__qualname__`,
    # so a hash of the dependencies is appended to it.
    function.__qualname__ += f"_{_digest_of_dependencies(function)}"
    shared = {"nopython": True, "nogil": True, "boundscheck": None, "_nrt": False}
    return dispatcher(function, targetoptions=shared | {"no_cfunc_wrapper": True} | options)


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
    """A disk cache that recompiles after a failed read, and warns on a failed write."""

    _impl_class = _ChecksummedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            result = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise almost anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None
        # Processes that compile different signatures at once can overwrite each other's file.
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


def _digest_of_dependencies(function: Callable[..., Any]) -> str:
    """Hash the dependencies of a function that numba's own cache key leaves out.

    They are the module's numeric constants, the source files of the compiled functions and named
    tuples that it imports, and the files that control code generation.
    """
    stamps = {_digest_of_file(str(Path(__file__).with_name(name))) for name in _ALWAYS_HASHED}
    stamps.add(f"NUMBA_BOUNDSCHECK={numba.config.BOUNDSCHECK}")
    for name, value in function.__globals__.items():
        if type(value) in (int, float):  # numba compiles numeric globals in as constants.
            stamps.add(f"{name}={value}")
        source = getattr(value, "py_func", value)
        is_named_tuple = isinstance(value, type) and issubclass(value, tuple)
        if (is_named_tuple or source is not value) and source.__module__ != function.__module__:
            stamps |= {_digest_of_file(inspect.getfile(source)), source.__qualname__}
    return hashlib.sha256(" ".join(sorted(stamps)).encode()).hexdigest()[:8]


@cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
