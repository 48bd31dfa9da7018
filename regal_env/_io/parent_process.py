"""Ending a worker process with its parent, however that ends and whatever the worker is doing."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

# Rare enough not to disturb a kernel that is being timed on the CPU.
_POLL_SECONDS = 0.5


def after_parent(parent: int, end: Callable[[], object]) -> None:
    """Have a thread call `end` once the process with this id is gone."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        end()

    threading.Thread(target=watch, daemon=True).start()


def end_with_pipe(descriptor: int) -> None:
    """End when the other end of a pipe closes, even in compiled code that holds the GIL.

    That needs no thread: Linux sends SIGIO, which is fatal there. Elsewhere this does nothing.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(kept := os.dup(descriptor), fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(kept, fcntl.F_SETFL, os.O_ASYNC)
