"""A proxy for a configuration that records which parameters a function reads."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn


class UntrackedRead(BaseException):
    """Raised to abort a function that reads a parameter whose value its `TrackedConfig` lacks.

    It is not an `Exception`, so that the function's own `except Exception` doesn't catch it.
    """


class TrackedConfig(Mapping[str, Any]):
    """A partial configuration that records each attempt to read a parameter that it lacks.

    It supports `c[name]`, `c.get(name)`, `name in c` and `len(c)`. Every other use, such as
    iterating, copying or assigning, counts as a request for all parameters. It is deliberately not
    a subclass of `dict`, whose contents C code can read without calling any method.

    Args:
        names: The names of all parameters of the space.

    Attributes:
        known: The values that may be read. The caller replaces it between calls.
        requested: The parameters that a function tried to read and that weren't in `known`.
    """

    __slots__ = ("_names", "known", "requested")

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.known: dict[str, Any] = {}
        self.requested: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        try:
            return self.known[name]
        except KeyError:
            if name not in self._names:
                raise
            self.requested.add(name)
            raise UntrackedRead from None

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __len__(self) -> int:
        return len(self._names)

    def _request_all(self, *_: Any, **__: Any) -> NoReturn:
        self.requested.update(self._names)
        raise UntrackedRead

    __iter__ = __reversed__ = __repr__ = __eq__ = __reduce_ex__ = _request_all
    __setitem__ = __delitem__ = __or__ = __ror__ = __getattr__ = _request_all
    keys = values = items = _request_all
    # `isinstance(c, dict)` reads this attribute, so a type check also counts as a request.
    __class__ = property(_request_all)
