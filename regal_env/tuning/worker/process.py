"""A worker process, seen from its parent.

A driver may abort or hang, so OpenCL is never loaded in the user's process. The worker is started
with `subprocess`, not `multiprocessing`: vector environments run in daemon processes, which may
have no `multiprocessing` children, and OpenCL doesn't survive a fork.
"""

import contextlib
import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, Self

from regal_env.tuning.measure.measurement import Status

_MAIN = "regal_env.tuning.worker.main"
_GONE = object()
_TICK_SECONDS = 0.25


class WorkerLost(Exception):
    """The worker crashed or ran out of time, and is now closed."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Worker:
    """One process, which answers the requests of `messages`, one at a time.

    Attributes:
        waited: the seconds that the last reply took.
    """

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="regal-env-")
        self._log = Path(folder, "stderr")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path),
            # Processes that share a kernel cache can break each other's builds.
            "POCL_CACHE_DIR": folder,
            "PYOPENCL_NO_CACHE": "1",
            "TMPDIR": folder,
            "OPENBLAS_NUM_THREADS": "1",  # Its idle threads would spin beside a timing.
        }
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _MAIN, folder, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # Ctrl-C is the parent's to handle.
            )
        self.waited = 0.0
        self._owner = os.getpid()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._stop = weakref.finalize(self, _stop, self._process, folder, self._owner)
        arguments = (self._process.stdout, self._replies)
        threading.Thread(target=_read_replies, args=arguments, daemon=True).start()

    @property
    def usable(self) -> bool:
        """False once closed, and in a forked child, which must start a worker of its own."""
        return self._stop.alive and self._owner == os.getpid()

    def ask(self, request: object, timeout: float) -> Any:
        """The worker's reply, within `timeout` seconds."""
        assert self._process.stdin
        try:
            with _ignoring_closed_pipe():  # The reply will say that it is gone.
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
            reply = self._await_reply(timeout)
            if reply is _GONE:
                raise WorkerLost(Status.CRASHED, self._last_words())
        except Empty:
            self.close()
            raise WorkerLost(Status.TIMED_OUT, f"no answer within {timeout:g} s") from None
        except BaseException:
            # After an interrupt too: a late reply would be taken for the next request's.
            self.close()
            raise
        return reply

    def _await_reply(self, timeout: float) -> Any:
        """Counts in ticks, so that time that this process spends suspended is no one's fault."""
        self.waited = 0.0
        while self.waited < timeout:
            began = time.monotonic()
            try:
                with contextlib.suppress(Empty):
                    return self._replies.get(timeout=min(_TICK_SECONDS, timeout - self.waited))
            finally:
                self.waited += min(time.monotonic() - began, 2 * _TICK_SECONDS)
        raise Empty

    def _last_words(self) -> str:
        code = self._process.wait()
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        output = self._log.read_text(errors="replace").strip()[-1000:]
        return f"the worker process ended ({cause}){': ' if output else ''}{output}"

    def kill(self) -> None:
        """End the process, from any thread. Whoever is waiting for its reply cleans up."""
        if self.usable:
            _kill(self._process)

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextlib.contextmanager
def _ignoring_closed_pipe() -> Iterator[None]:
    """Ignore a write to a process that has ended, which is EPIPE on POSIX and EINVAL on Windows."""
    try:
        yield
    except OSError as error:
        if not (isinstance(error, BrokenPipeError) or error.errno == errno.EINVAL):
            raise


def _read_replies(pipe: IO[bytes], replies: SimpleQueue[Any]) -> None:
    with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(pipe))
    replies.put(_GONE)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With its whole group: a driver may have started a compiler."""
    if sys.platform == "win32":
        process.kill()
    elif process.returncode is None:  # Once it is reaped, its id may be another's.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def _stop(process: subprocess.Popen[bytes], folder: str, owner: int) -> None:
    if os.getpid() != owner:
        return
    _kill(process)
    process.wait()
    assert process.stdin
    with _ignoring_closed_pipe():
        process.stdin.close()
    shutil.rmtree(folder, ignore_errors=True)
