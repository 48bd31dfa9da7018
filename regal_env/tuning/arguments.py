"""A kernel's arguments: its inputs, and the outputs that a launch is expected to produce."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from regal_env.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Output:
    """An array that the kernel writes, with the values that it is expected to hold afterwards.

    An element is correct if it is within `tolerance + relative * abs(expected)` of its expected
    value. Before a checked launch the array is filled with wrong values, so that an element that
    the kernel doesn't write can't pass.

    Args:
        expected: The correct result, which also gives the array's shape.
        tolerance: The allowed absolute error, as one number or as an array with one for each
            element.
        dtype: The element type on the device. The default is float32 if `expected` is
            floating-point, and otherwise the type of `expected`.
        relative: The allowed error as a fraction of each expected value's magnitude.

    Raises:
        InputError: The array is empty or has an unsupported type, or a tolerance is invalid.

    Examples:
        >>> import numpy as np
        >>> output = Output(np.array([1.0, 2.0]), tolerance=0.1)
        >>> output.mismatch(np.array([1.05, 2.0])) is None
        True
        >>> output.mismatch(np.array([1.0, 3.0]))
        '1 of 2 elements are wrong: [1] is 3.0, not 2.0'
    """

    expected: NDArray[Any]
    tolerance: ArrayLike = 0.0
    dtype: DTypeLike | None = None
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
        """Make the contents that the array has before a checked launch.

        Returns:
            An array in which every element is wrong.
        """
        if np.dtype(self.dtype).kind in "fc":
            return np.where(np.isnan(self.expected), 0, np.nan).astype(self.dtype)
        correct = self.expected.astype(self.dtype)
        # Flipping the top bit moves a value by half the type's range, beyond any tolerance.
        return np.asarray(correct ^ np.array(1 << (8 * correct.itemsize - 1)).astype(self.dtype))

    def mismatch(self, actual: NDArray[Any]) -> str | None:
        """Compare a kernel's result with the expected values.

        Args:
            actual: The array's contents after a launch.

        Returns:
            A message with the number of wrong elements and the first of them, or None if all are
                correct.
        """
        expected = self.expected
        with np.errstate(all="ignore"):
            if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
                error = np.where(actual > expected, actual - expected, expected - actual)
                near = (error > 0) & (error <= self.allowed_error())  # Negative means overflow.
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
        """Combine the absolute and the relative tolerance.

        Returns:
            The allowed absolute error, as one number or as an array with one for each element.
        """
        if not self.relative:
            return self.tolerance
        return np.asarray(self.tolerance) + self.relative * np.abs(self.expected)


class InOut(Output):
    """An array that the kernel updates in place. It is reset to `initial` before every launch.

    Args:
        initial: The array's contents before a launch, which also give its element type.
        expected: The correct contents after one launch.
        tolerance: The allowed absolute error, as one number or as an array with one for each
            element.
        relative: The allowed error as a fraction of each expected value's magnitude.

    Raises:
        InputError: The two arrays differ in shape, or a tolerance is invalid.

    Examples:
        >>> import numpy as np
        >>> counts = np.array([1, 2], dtype=np.int32)
        >>> incremented = InOut(counts, expected=counts + 1)
        >>> incremented.mismatch(np.array([2, 3], dtype=np.int32)) is None
        True
    """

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
        """Give the contents that the array has before every launch.

        Returns:
            The `initial` array.
        """
        return self.initial


Argument = NDArray[Any] | np.generic | Output
"""A kernel argument: an input array, a NumPy scalar, an `Output` or an `InOut`."""


def checked_arguments(arguments: Iterable[Any]) -> tuple[Argument, ...]:
    """Return a kernel's arguments as a tuple, or raise `InputError` if a device can't take them."""
    if isinstance(arguments, np.ndarray) or not isinstance(arguments, Iterable):
        raise InputError(f"a kernel's arguments are a list, not a {type(arguments).__name__}")
    checked = tuple(arguments)
    for position, argument in enumerate(checked):
        if not isinstance(argument, np.ndarray | np.generic | Output):
            raise InputError(
                f"argument {position} is a Python {type(argument).__name__}, which has no device "
                "type: give a NumPy array, or a NumPy scalar such as np.int32(n) or np.float32(x)"
            )
        if not isinstance(argument, Output):
            _check_array(np.asarray(argument), f"argument {position}")
    if not any(isinstance(argument, Output) for argument in checked):
        raise InputError("no argument is an Output or an InOut, so no result could be checked")
    return checked


def _check_array(array: NDArray[Any], what: str) -> None:
    if array.dtype.kind not in "iufcV" or array.dtype.hasobject:
        raise InputError(f"{what} has the type {array.dtype}, which a kernel can't take")
    if not array.size:
        raise InputError(f"{what} is empty, and a device buffer can't be")


def layout(argument: Argument) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Return an argument's element type and shape on the device."""
    shape = argument.expected.shape if isinstance(argument, Output) else argument.shape
    return np.dtype(argument.dtype), shape


def array_type(argument: Argument) -> str:
    """Describe an argument's element type and shape, as in `float32[64, 64]`."""
    dtype, shape = layout(argument)
    return f"{dtype}{list(shape)}"


def size_in_bytes(argument: Argument) -> int:
    dtype, shape = layout(argument)
    return dtype.itemsize * int(np.prod(shape))
