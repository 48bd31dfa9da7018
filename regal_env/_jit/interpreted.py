"""Running the source of a compiled function as plain Python, where NumPy checks every index."""

import dis
from collections.abc import Callable, Mapping
from functools import wraps
from types import FunctionType
from typing import Any

import numpy as np

Check = Callable[[Mapping[str, Any]], None]
"""A function that takes a call's arguments by name, and raises an error if one is invalid."""


def interpreted(function: Callable[..., Any], check: Check | None = None) -> Callable[..., Any]:
    """Wrap a function so that it treats numbers as its compiled version does.

    Integer overflow wraps around without a warning, and NumPy scalars among the arguments and
    results are converted to Python numbers.

    Args:
        function: The plain Python function.
        check: A function that validates the arguments before each call.

    Returns:
        A function with the same arguments.
    """
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if check:
            check(dict(zip(names, arguments, strict=False), **keywords))
        keywords = {name: _to_python(value) for name, value in keywords.items()}
        with np.errstate(over="ignore", invalid="ignore"):
            return _to_python(function(*map(_to_python, arguments), **keywords))

    return call


def without_compiled_calls(function: Callable[..., Any]) -> Callable[..., Any]:
    """Copy a function so that it calls the Python source of every compiled function that it uses.

    Args:
        function: The Python source of a compiled function that isn't recursive.

    Returns:
        The copy. Its code object is the original's, so tracebacks and breakpoints work.
    """
    namespace = dict(function.__globals__)
    # The code's own list of names has attributes too, and a field may be named like a function.
    for name in {x.argval for x in dis.get_instructions(function) if x.opname == "LOAD_GLOBAL"}:
        if source := getattr(namespace.get(name), "py_func", None):
            namespace[name] = without_compiled_calls(source)
    return FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )


def _to_python(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_to_python, value))
    return value.item() if isinstance(value, np.generic) else value
