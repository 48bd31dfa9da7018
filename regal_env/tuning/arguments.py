"""A kernel's arguments, and what each must hold after a launch."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from regal_env.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Output:
    """An array that the kernel writes. It holds wrong values before a checked launch.

    An element is right within `tolerance + relative * abs(expected)`.
    """

    expected: NDArray[Any]
    tolerance: ArrayLike = 0.0
    """The absolute error allowed, for each element or for all."""
    dtype: DTypeLike | None = None
    """The element type on the device: by default float32 for reals, else that of `expected`."""
    relative: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        expected = np.atleast_1d(self.expected)
        default = np.float32 if expected.dtype.kind == "f" else expected.dtype
        object.__setattr__(self, "expected", expected)
        object.__setattr__(self, "dtype", np.dtype(default if self.dtype is None else self.dtype))
        _check_array(np.empty(expected.shape, self.dtype), "an output")
        try:
            allowed = np.broadcast_to(self.tolerance, expected.shape)
        except ValueError:
            raise InputError(
                f"a tolerance of shape {np.shape(self.tolerance)} doesn't fit an output of shape "
                f"{expected.shape}"
            ) from None
        for each in (allowed, np.asarray(self.relative)):
            if each.dtype.kind not in "iuf" or not (each >= 0).all():
                raise InputError("a tolerance is a number, or an array of them, of 0 or more")

    def before(self) -> NDArray[Any]:
        """What the array holds before a launch, so that an unwritten element can't pass."""
        if np.dtype(self.dtype).kind in "fc":
            return np.where(np.isnan(self.expected), 0, np.nan).astype(self.dtype)
        right = self.expected.astype(self.dtype)
        # Half the type's range away, which no tolerance reaches.
        return np.asarray(right ^ np.array(1 << (8 * right.itemsize - 1)).astype(self.dtype))

    def mismatch(self, actual: NDArray[Any]) -> str | None:
        """What is wrong with the array after a launch, if anything."""
        expected = self.expected
        with np.errstate(all="ignore"):
            if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
                error = np.where(actual > expected, actual - expected, expected - actual)
                near = (error > 0) & (error <= self.allowed_error())  # Below 0 it has overflowed.
            else:
                near = (np.abs(actual - expected) <= self.allowed_error()) & np.isfinite(expected)
        if near.all():
            return None
        wrong = ~(near | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
        if not wrong.any():
            return None
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        return (
            f"{wrong.sum()} of {wrong.size} elements are wrong: "
            f"{[int(i) for i in first]} is {actual[first]}, not {expected[first]}"
        )

    def allowed_error(self) -> Any:
        """For each element, or for all."""
        if not self.relative:
            return self.tolerance
        return np.asarray(self.tolerance) + self.relative * np.abs(self.expected)


class InOut(Output):
    """An array that the kernel reads and writes. It is set to `initial` before every launch."""

    initial: NDArray[Any]

    def __init__(
        self,
        initial: NDArray[Any],
        expected: NDArray[Any],
        tolerance: ArrayLike = 0.0,
        *,
        relative: float = 0.0,
    ) -> None:
        initial = np.ascontiguousarray(initial)
        super().__init__(expected, tolerance, initial.dtype, relative=relative)
        if initial.shape != self.expected.shape:
            raise InputError(
                f"an array of shape {initial.shape} can't become one of shape {self.expected.shape}"
            )
        object.__setattr__(self, "initial", initial)

    def before(self) -> NDArray[Any]:
        return self.initial


Argument = NDArray[Any] | np.generic | Output
"""An input array, a NumPy scalar, an `Output` or an `InOut`."""


def checked_arguments(arguments: Iterable[Any]) -> tuple[Argument, ...]:
    """The arguments, if a device can be given each of them."""
    if isinstance(arguments, np.ndarray) or not isinstance(arguments, Iterable):
        raise InputError(f"a kernel's arguments are a list, not a {type(arguments).__name__}")
    checked = tuple(arguments)
    for position, argument in enumerate(checked):
        if not isinstance(argument, np.ndarray | np.generic | Output):
            raise InputError(
                f"argument {position} is a Python {type(argument).__name__}, which has no OpenCL "
                "type: give a NumPy array, or a NumPy scalar such as np.int32(n) or np.float32(x)"
            )
        if not isinstance(argument, Output):
            _check_array(np.asarray(argument), f"argument {position}")
    if not any(isinstance(argument, Output) for argument in checked):
        raise InputError("no argument is an Output or an InOut, so no result could be checked")
    return checked


def _check_array(array: NDArray[Any], what: str) -> None:
    if array.dtype.kind not in "iufcV" or array.dtype.hasobject:
        raise InputError(f"{what} has the type {array.dtype}, which an OpenCL kernel can't take")
    if not array.size:
        raise InputError(f"{what} is empty, and an OpenCL buffer can't be")


def layout(argument: Argument) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """An argument's element type and shape on the device."""
    shape = argument.expected.shape if isinstance(argument, Output) else argument.shape
    return np.dtype(argument.dtype), shape


def size_in_bytes(argument: Argument) -> int:
    dtype, shape = layout(argument)
    return dtype.itemsize * int(np.prod(shape))
