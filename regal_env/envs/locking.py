"""The lock that lets only one thread at a time use an environment."""

from _thread import RLock
from typing import Self


class EnvLock(RLock):  # type: ignore[misc]
    """A reentrant lock that is pickled and deep-copied as a new, unlocked one.

    Compiled steps release the GIL and don't check indices, so a reset from another thread could
    free or overwrite what they read. Environments that share arrays or a cache share one lock.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()
