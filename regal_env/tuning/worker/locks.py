"""Taking turns on a device, among all the threads and processes of one user on one machine.

Work that isn't timed shares a device, and a timing has it alone. The CPU is one device however
many drivers offer it, and every build runs there. The system releases a killed process's locks.
"""

import hashlib
import itertools
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, ReadWriteLock, Timeout

from regal_env.tuning.worker.messages import Device

_TRY_SECONDS = 0.2
_TRIES_BEFORE_WARNING = 300
# A GPU's turns take milliseconds. On the CPU, those who poll often would disturb the timing.
_POLL_SECONDS, _CPU_POLL_SECONDS = 0.005, 0.05

# File locks are polled, and a device idles between polls. So one process's threads first line up at
# one of these, which wakes the next at once. They go by process id as well as by device, since a
# fork may inherit one that is held.
_LINES: dict[tuple[int, str], threading.Lock] = {}


@contextmanager
def turn(
    device: Device | None, *, alone: bool, meanwhile: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Wait for a turn on a device, or with None on the host's CPU.

    Args:
        meanwhile: called now and then during the wait, which it can end by raising.
    """
    name = _name(device)
    stem = _stem(name)
    poll = _CPU_POLL_SECONDS if name == "cpu" else _POLL_SECONDS
    gate = FileLock(stem.with_suffix(".gate"))
    line = _LINES.setdefault((os.getpid(), name), threading.Lock())
    with ExitStack() as first_in_line:
        _wait(lambda seconds: line.acquire(timeout=seconds), meanwhile)
        first_in_line.callback(line.release)
        with closing(ReadWriteLock(stem.with_suffix(".db"), is_singleton=False)) as lock:
            # Whoever waits holds the gate, so that overlapping builds can't keep a timing out.
            _wait(lambda seconds: gate.acquire(seconds, poll), meanwhile)
            try:
                _wait(lock.acquire_write if alone else lock.acquire_read, meanwhile)
            finally:
                gate.release()
            if not alone:
                first_in_line.close()
            yield


def whole_run(device: Device) -> BaseFileLock:
    """A lock for runs whose wall times are compared, and which mustn't wait for others' turns."""
    return FileLock(_stem(_name(device)).with_suffix(".run"))


def _name(device: Device | None) -> str:
    """Name a device in the same way in every process, whichever devices each of them sees.

    The PCI address comes first, since two drivers for one GPU may report different UUIDs. GPUs of
    one model that report neither share a lock, which costs time but never accuracy.
    """
    if device is None or device.kind == "cpu":
        return "cpu"
    return device.pci_address or device.uuid or f"model {device.name}"


def _stem(name: str) -> Path:
    """Of a device's lock files."""
    user = os.getuid() if hasattr(os, "getuid") else "user"
    folder = Path(tempfile.gettempdir(), f"regal-env-turns-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / hashlib.sha256(name.encode()).hexdigest()[:16]


def _wait(acquire: Callable[[float], object], meanwhile: Callable[[], None]) -> None:
    for tries in itertools.count():
        with suppress(Timeout):
            if acquire(_TRY_SECONDS) is not False:
                return
        meanwhile()
        if tries == _TRIES_BEFORE_WARNING:
            warnings.warn(
                "still waiting for a turn on the device: another tuning run is in a long build or "
                "launch, or has been suspended in one",
                stacklevel=1,
            )
