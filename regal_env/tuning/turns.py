"""Taking turns on a device, among all the threads and processes of one user on one machine.

Work that isn't timed shares a device, and a timing has it alone. The CPU is one device however
many drivers offer it, and every build runs there. The system releases a killed process's locks.
"""

import hashlib
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, ReadWriteLock, Timeout

from regal_env.tuning.messages import Device

_TRY_SECONDS = 0.2
_TRIES_BEFORE_WARNING = 300


@contextmanager
def turn(
    device: Device | None, *, alone: bool, meanwhile: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Wait for a turn on a device, or with None on the host's CPU.

    Args:
        meanwhile: called now and then during the wait, which it can end by raising.
    """
    name = "cpu" if device is None or device.kind == "cpu" else f"{device.index} {device.name}"
    user = os.getuid() if hasattr(os, "getuid") else "user"
    folder = Path(tempfile.gettempdir(), f"regal-env-turns-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    stem = folder / hashlib.sha256(name.encode()).hexdigest()[:16]
    gate = FileLock(stem.with_suffix(".gate"))
    with closing(ReadWriteLock(stem.with_suffix(".db"), is_singleton=False)) as lock:
        # Whoever waits holds the gate, so that overlapping builds can't keep a timing out for ever.
        _wait(gate.acquire, meanwhile)
        try:
            _wait(lock.acquire_write if alone else lock.acquire_read, meanwhile)
        finally:
            gate.release()
        yield


def _wait(acquire: Callable[[float], object], meanwhile: Callable[[], None]) -> None:
    for tries in itertools.count():
        with suppress(Timeout):
            acquire(_TRY_SECONDS)
            return
        meanwhile()
        if tries == _TRIES_BEFORE_WARNING:
            warnings.warn(
                "still waiting for a turn on the device: another tuning run is in a long build or "
                "launch, or has been suspended in one",
                stacklevel=1,
            )
