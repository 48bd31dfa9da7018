"""Lazy initialisation of a dataclass's fields."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self


class Deferrable:
    """A mixin for frozen dataclasses whose fields can be built lazily, on first access.

    It suits objects that take much longer to build than the arrays that they are derived from. A
    lazy field must not have a plain default, since attribute lookup would find that on the class.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def deferred(cls, make: Callable[[], Self], **known: Any) -> Self:
        """Create an instance whose fields are built when one of them is first read.

        Args:
            make: A function that builds the complete instance. It is called only when needed.
            **known: The attributes that are available without calling `make`.

        Returns:
            The lazy instance.
        """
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

    if not TYPE_CHECKING:  # Without this, type checkers would accept a misspelt attribute.

        def __getattr__(self, name: str) -> Any:
            if name in self.__dataclass_fields__ and "_make" in vars(self):
                self._build()
            return object.__getattribute__(self, name)
