"""The time that counts toward a run's timeout, which a worker's parent reads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class Clock:
    """It ticks while an agent runs, and not while a problem loads or numba compiles.

    The state is a semaphore's count, so that killing the worker can't leave a lock held.
    """

    def __init__(self, semaphore: Any) -> None:
        self._semaphore = semaphore
        self._is_running = False
        self._pauses = 0

    @property
    def is_ticking(self) -> bool:
        if ticking := bool(self._semaphore.acquire(False)):
            self._semaphore.release()
        return ticking

    @contextmanager
    def running(self) -> Iterator[None]:
        self._set(True, self._pauses)
        try:
            yield
        finally:
            self._set(False, self._pauses)

    def pause_for_numba(self) -> None:
        """From now on."""
        from regal_env._jit.compile_events import on_compilation

        self._listening = ExitStack()
        self._listening.enter_context(
            on_compilation(lambda: self._pause(1), lambda: self._pause(-1))
        )

    def _pause(self, change: int) -> None:
        self._set(self._is_running, self._pauses + change)

    def _set(self, is_running: bool, pauses: int) -> None:
        before, after = self._is_running and not self._pauses, is_running and not pauses
        self._is_running, self._pauses = is_running, pauses
        if after and not before:
            self._semaphore.release()
        elif before and not after:
            self._semaphore.acquire()
