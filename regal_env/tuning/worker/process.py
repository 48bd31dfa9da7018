"""Starting, querying and stopping a worker process, from its parent.

A driver may abort or hang, so it is never loaded in the user's process. The worker is started with
`subprocess`, not `multiprocessing`: vector environments run in daemon processes, which can't have
`multiprocessing` children, and device drivers don't survive a fork.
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
from typing import IO, Any

from regal_env.tuning.measure.measurement import ExecutionError, Status

_MAIN = "regal_env.tuning.worker.main"
_PIPE_CLOSED = object()
_POLL_SECONDS = 0.25


class WorkerLost(ExecutionError):
    """The worker process crashed or exceeded its time limit, and has been closed."""


class Worker:
    """A child process that answers the requests of `messages`, one at a time.

    Attributes:
        waited: The number of seconds that the last reply took.
    """

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="regal-env-")
        self._log = Path(folder, "stderr")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path),
            "TMPDIR": folder,
            "OPENBLAS_NUM_THREADS": "1",  # Its idle threads would spin during timings.
        }
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _MAIN, folder, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # Only the parent handles Ctrl-C.
            )
        self.waited = 0.0
        self._owner = os.getpid()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._stop = weakref.finalize(self, _stop, self._process, folder, self._owner)
        arguments = (self._process.stdout, self._replies)
        threading.Thread(target=_read_replies, args=arguments, daemon=True).start()

    @property
    def usable(self) -> bool:
        """Whether it can take requests: False once it is closed, and in a fork of its owner."""
        return self._stop.alive and self._owner == os.getpid()

    def request(self, request: object, timeout: float) -> Any:
        """Send a request, and return the worker's reply.

        Raises:
            ExecutionError: The request failed, or there was no reply within `timeout` seconds. The
                worker is then closed.
        """
        assert self._process.stdin
        try:
            with _ignoring_closed_pipe():  # The missing reply reveals a dead worker.
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
            reply = self._await_reply(timeout)
            if reply is _PIPE_CLOSED:
                raise WorkerLost(Status.CRASHED, self._describe_crash())
            if isinstance(reply, ExecutionError):
                raise reply
        except Empty:
            self.close()
            raise WorkerLost(Status.TIMED_OUT, f"no answer within {timeout:g} s") from None
        except BaseException:
            # A failed kernel may have damaged the driver's state or the inputs. After an
            # interrupt, a late reply would be mistaken for the answer to the next request.
            self.close()
            raise
        return reply

    def _await_reply(self, timeout: float) -> Any:
        """Wait in short steps, so that time for which this process is suspended doesn't count."""
        self.waited = 0.0
        while self.waited < timeout:
            began = time.monotonic()
            try:
                with contextlib.suppress(Empty):
                    return self._replies.get(timeout=min(_POLL_SECONDS, timeout - self.waited))
            finally:
                self.waited += min(time.monotonic() - began, 2 * _POLL_SECONDS)
        raise Empty

    def _describe_crash(self) -> str:
        code = self._process.wait()
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        output = self._log.read_text(errors="replace").strip()[-1000:]
        return f"the worker process ended ({cause}){': ' if output else ''}{output}"

    def kill(self) -> None:
        """Kill the process, from any thread. The thread that awaits its reply cleans up."""
        if self.usable:
            _kill(self._process)

    def close(self) -> None:
        self._stop()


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
    replies.put(_PIPE_CLOSED)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill the worker's process group, which includes any compiler that a driver started."""
    if sys.platform == "win32":
        process.kill()
    elif process.returncode is None:  # Once it is reaped, its id may be reused.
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
