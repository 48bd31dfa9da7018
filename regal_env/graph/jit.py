"""How the hot loops are compiled."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile with numba: cached on disk, and without the GIL. It may not allocate arrays.

    Ruling out allocation lets numba drop its reference counting, which otherwise costs more than
    the cost model's own arithmetic whenever a tuple of arrays is passed on.
    """
    # numba's cache notices edits to a function's own file only, so an upgrade that changed a rule
    # elsewhere would go on running the old one. The cache file is named after `__qualname__`.
    function.__qualname__ += f"_{_digest_of_imports(function)}"
    return cast(F, numba.njit(cache=True, nogil=True, forceinline=True, _nrt=False)(function))


def _digest_of_imports(function: Callable[..., Any]) -> str:
    """Changes with the files of the compiled functions and named tuples that are imported."""
    stamps = {_digest_of_file(__file__)}
    for value in function.__globals__.values():
        source = getattr(value, "py_func", value)
        is_named_tuple = isinstance(value, type) and issubclass(value, tuple)
        if (is_named_tuple or source is not value) and source.__module__ != function.__module__:
            stamps |= {_digest_of_file(inspect.getfile(source)), source.__qualname__}
    return hashlib.sha256(" ".join(sorted(stamps)).encode()).hexdigest()[:8]


@cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
