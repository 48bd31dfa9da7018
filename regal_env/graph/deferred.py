"""Values whose fields are built when they are first read."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self


class Deferrable:
    """For frozen dataclasses that take far longer to build than the arrays that they come from.

    A field that can be deferred has no plain default, as the class's would be found in its place.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def deferred(cls, make: Callable[[], Self], **known: Any) -> Self:
        """A value with the `known` attributes, which takes any other field from `make()`."""
        value = object.__new__(cls)
        vars(value).update(known, _make=make)
        return value

    def _build(self) -> dict[str, Any]:
        state = vars(self)
        if make := state.get("_make"):
            state.update(make()._build() | state)
            state.pop("_make", None)
        return state

    def __getstate__(self) -> dict[str, Any]:
        return self._build()

    if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

        def __getattr__(self, name: str) -> Any:
            if name in self.__dataclass_fields__ and "_make" in vars(self):
                self._build()
            return object.__getattribute__(self, name)
