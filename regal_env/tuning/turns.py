"""Taking turns on a device, among all the threads and processes of one user on one machine.

Work that isn't timed shares a device, and a timing has it alone. The CPU is one device however
many drivers offer it, and every build runs there. The system releases a killed process's locks.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, ReadWriteLock

from regal_env.tuning.messages import Device


@contextmanager
def turn(device: Device | None, *, alone: bool) -> Iterator[None]:
    """Wait for a turn on a device, or with None on the host's CPU."""
    name = "cpu" if device is None or device.kind == "cpu" else f"{device.index} {device.name}"
    user = os.getuid() if hasattr(os, "getuid") else "user"
    folder = Path(tempfile.gettempdir(), f"regal-env-turns-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    stem = folder / hashlib.sha256(name.encode()).hexdigest()[:16]
    lock = ReadWriteLock(stem.with_suffix(".db"), is_singleton=False)
    try:
        # Whoever waits holds the gate, so that overlapping builds can't keep a timing out for ever.
        with FileLock(stem.with_suffix(".gate")):
            lock.acquire_write() if alone else lock.acquire_read()
        yield
    finally:
        lock.close()
