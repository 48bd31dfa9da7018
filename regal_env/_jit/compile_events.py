"""Callbacks for numba's compilation events, so that compile time can be reported or excluded."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core import event


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, on_start: Callable[[], None], on_end: Callable[[], None]) -> None:
        self._on_start, self._on_end = on_start, on_end

    def on_start(self, _: object) -> None:
        self._on_start()

    def on_end(self, _: object) -> None:
        self._on_end()


def on_compilation(
    on_start: Callable[[], None],
    on_end: Callable[[], None] = lambda: None,
    *,
    including_cache: bool = False,
) -> AbstractContextManager[object]:
    """Return a context manager within which every numba compilation triggers two callbacks.

    Compiling a function also compiles those that it calls, so the pairs of callbacks can be nested.

    Args:
        on_start: Called when a compilation starts.
        on_end: Called when a compilation ends.
        including_cache: Whether loading code from the cache triggers them too.
    """
    context: AbstractContextManager[object]
    kind = "numba:compiler_lock" if including_cache else "numba:compile"
    context = event.install_listener(kind, _Listener(on_start, on_end))
    return context
