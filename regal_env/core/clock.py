"""The clock against which a run's time limit is measured."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


class RunClock:
    """A stopwatch that starts when it is created, and can leave out numba's compilation."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._paused_at = 0.0
        self._pauses = 0

    @property
    def seconds(self) -> float:
        """The wall-clock time since the start, without the pauses."""
        return (self._paused_at if self._pauses else time.perf_counter()) - self._start

    @contextmanager
    def excluding_compilation(self) -> Iterator[None]:
        """Pause the clock whenever numba compiles code, or loads it from its cache."""
        if "numba" not in sys.modules:  # The problem has no compiled code, and importing is slow.
            yield
            return
        from regal_env._jit.compile_events import on_compilation

        with on_compilation(self._pause, self._resume, including_cache=True):
            yield

    def _pause(self) -> None:
        if not self._pauses:
            self._paused_at = time.perf_counter()
        self._pauses += 1

    def _resume(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._start += time.perf_counter() - self._paused_at
