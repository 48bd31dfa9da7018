"""Device locks, which are shared by all the threads and processes of one user on one machine.

Each device has a readers-writer lock: untimed work holds it shared, and a timing holds it
exclusively. The CPU has one lock however many drivers offer it, and every build takes that lock.
The operating system releases the locks of a killed process.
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

from regal_env.tuning.backends.protocol import Device

_TRY_SECONDS = 0.2
_TRIES_BEFORE_WARNING = 300
# A GPU is locked for milliseconds at a time. On the CPU, frequent polling would disturb timings.
_POLL_SECONDS, _CPU_POLL_SECONDS = 0.005, 0.05

# File locks are polled, and a device idles between polls. So the threads of one process first queue
# on one of these, which wakes the next thread at once. The key includes the process id, since a
# fork may inherit a lock that is held.
_THREAD_LOCKS: dict[tuple[int, str], threading.Lock] = {}


@contextmanager
def device_lock(
    device: Device | None, *, exclusive: bool, on_wait: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Acquire a device's lock for the duration of a `with` block.

    Args:
        device: The device to lock, or None for the host's CPU.
        exclusive: Whether the lock is exclusive, as a timing needs, or shared.
        on_wait: A function that is called periodically while waiting, and may raise to give up.
    """
    name = _lock_name(device)
    stem = _lock_path(name)
    poll = _CPU_POLL_SECONDS if name == "cpu" else _POLL_SECONDS
    gate = FileLock(stem.with_suffix(".gate"))
    thread_lock = _THREAD_LOCKS.setdefault((os.getpid(), name), threading.Lock())
    with ExitStack() as thread_queue:
        _wait(lambda seconds: thread_lock.acquire(timeout=seconds), on_wait)
        thread_queue.callback(thread_lock.release)
        with closing(ReadWriteLock(stem.with_suffix(".db"), is_singleton=False)) as lock:
            # A waiter holds the gate, so that overlapping builds can't starve a timing.
            _wait(lambda seconds: gate.acquire(seconds, poll), on_wait)
            try:
                _wait(lock.acquire_write if exclusive else lock.acquire_read, on_wait)
            finally:
                gate.release()
            if not exclusive:
                thread_queue.close()
            yield


def run_lock(device: Device) -> BaseFileLock:
    """Return a lock that serialises entire runs on a device, so that wall times are comparable."""
    return FileLock(_lock_path(_lock_name(device)).with_suffix(".run"))


def _lock_name(device: Device | None) -> str:
    """Name a device in the same way in every process, whichever devices each of them sees.

    The PCI address comes first, since two drivers for one GPU may report different UUIDs. GPUs of
    one model that report neither share a lock, which costs time but never accuracy.
    """
    if device is None or device.kind == "cpu":
        return "cpu"
    return device.pci_address or device.uuid or f"model {device.name}"


def _lock_path(name: str) -> Path:
    """Return the path of a device's lock files, without a suffix."""
    user = os.getuid() if hasattr(os, "getuid") else "user"
    # Every release must use this folder's name, or their runs wouldn't exclude each other.
    folder = Path(tempfile.gettempdir(), f"regal-env-turns-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / hashlib.sha256(name.encode()).hexdigest()[:16]


def _wait(acquire: Callable[[float], object], on_wait: Callable[[], None]) -> None:
    for tries in itertools.count():
        with suppress(Timeout):
            if acquire(_TRY_SECONDS) is not False:
                return
        on_wait()
        if tries == _TRIES_BEFORE_WARNING:
            warnings.warn(
                "still waiting for the device lock: another tuning run is in a long build or "
                "launch, or has been suspended in one",
                stacklevel=1,
            )
