"""The timer that decides which of a worker's time counts toward a run's timeout."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class TimeoutTimer:
    """A flag, shared with the parent process, that is set while an agent is running.

    It is clear while a problem loads or numba compiles. The parent polls it and adds up the time.
    The flag is a semaphore's count, so that killing the worker can't leave a lock held.
    """

    def __init__(self, semaphore: Any) -> None:
        self._semaphore = semaphore
        self._is_running = False
        self._pauses = 0

    @property
    def is_counting(self) -> bool:
        if counting := bool(self._semaphore.acquire(False)):
            self._semaphore.release()
        return counting

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count the time spent in the block, except for pauses."""
        self._set(True, self._pauses)
        try:
            yield
        finally:
            self._set(False, self._pauses)

    def pause_for_numba(self) -> None:
        """Pause the timer during every later numba compilation in this process."""
        from regal_env._jit.compile_events import on_compilation

        self._numba_listener = ExitStack()
        self._numba_listener.enter_context(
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
