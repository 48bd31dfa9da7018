"""A stand-in for a configuration that reports which parameters a function reads."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn


class UntrackedRead(BaseException):
    """Stops a function that needs a value that its `TrackedConfig` doesn't hold.

    It isn't an `Exception`, so that the function's own error handling lets it through.
    """


class TrackedConfig(Mapping[str, Any]):
    """Gives a function the values of some parameters, and records its requests for any other.

    It supports `c[name]`, `c.get(name)`, `name in c` and `len(c)`. Every other use, such as
    iterating, copying or assigning, counts as a request for all parameters. It is deliberately not
    a subclass of `dict`, whose contents C code can read without calling any method.

    Args:
        names: all parameters of the space.

    Attributes:
        known: the values that may be read. The caller replaces it between calls.
        requested: the parameters that were needed and weren't in `known`.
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
    # `isinstance(c, dict)` consults this before it answers no.
    __class__ = property(_request_all)
