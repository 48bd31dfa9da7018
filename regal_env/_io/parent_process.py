"""Two ways for a worker process to exit when its parent dies, even if the worker is busy."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

# The polling is infrequent, so that it doesn't disturb a kernel that is being timed on the CPU.
_POLL_SECONDS = 0.5


def on_parent_exit(parent: int, end: Callable[[], object]) -> None:
    """Start a thread that calls `end` when the process with the id `parent` has exited."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        end()

    threading.Thread(target=watch, daemon=True).start()


def exit_when_pipe_closes(descriptor: int) -> None:
    """Make this process exit when the other end of a pipe closes. This works only on Linux.

    The kernel then sends SIGIO, which is fatal by default. No thread is involved, so this works
    even while compiled code holds the GIL.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(duplicate := os.dup(descriptor), fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(duplicate, fcntl.F_SETFL, os.O_ASYNC)
