"""Hearing when numba compiles, which takes far longer than a search does."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core import event


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, began: Callable[[], None], ended: Callable[[], None]) -> None:
        self._began, self._ended = began, ended

    def on_start(self, _: object) -> None:
        self._began()

    def on_end(self, _: object) -> None:
        self._ended()


def on_compilation(
    began: Callable[[], None], ended: Callable[[], None] = lambda: None
) -> AbstractContextManager[object]:
    """A context in which each compilation calls both functions. Compilations nest."""
    listening: AbstractContextManager[object]
    listening = event.install_listener("numba:compile", _Listener(began, ended))
    return listening
