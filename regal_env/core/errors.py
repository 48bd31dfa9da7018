"""The errors that a user can fix, and functions that check input and word error messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from numbers import Integral
from os.path import commonprefix

from regal_env._exceptions import DeviceError as DeviceError
from regal_env._exceptions import InputError as InputError
from regal_env._exceptions import MissingExtraError as MissingExtraError
from regal_env._exceptions import RegalError as RegalError


@contextmanager
def prefix_errors(place: object) -> Iterator[None]:
    """Prefix the message of any `InputError` in the block with `place`, such as a file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the most similar known name, or "" if none is similar."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    typed = str(name).lower()

    def similarity(candidate: str) -> tuple[float, int]:
        """Rank by similarity ratio, and break ties by the length of the common prefix."""
        ratio = difflib.SequenceMatcher(None, candidate, typed).ratio()
        return ratio, len(commonprefix([candidate, typed]))  # noqa: RUF071

    near = difflib.get_close_matches(typed, by_lower_case)
    return f" Did you mean {by_lower_case[max(near, key=similarity)]!r}?" if near else ""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Create the error for a name that isn't in `known`, with a suggestion and the choices.

    Args:
        kind: What the name should refer to, such as `"agent"`.
        name: The name that the user gave.
        known: The valid names.

    Returns:
        The error, for the caller to raise.
    """
    names = list(known)
    choices = f"Choose from: {', '.join(names)}." if names else "There are none."
    return InputError(f"unknown {kind} {name!r}.{did_you_mean(name, names)} {choices}")


def whole_number(name: str, value: object, *, minimum: int = 1, maximum: int | None = None) -> int:
    """Check that an argument is an integer within a range.

    Args:
        name: The argument's name, for the error message.
        value: The value to check. A NumPy integer is accepted, and a bool is not.
        minimum: The lowest valid value.
        maximum: The highest valid value, or None for no limit.

    Returns:
        The value as a Python int.

    Raises:
        InputError: If the value isn't an integer or is out of range.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {value}")
    return int(value)


def require_extra(user: str, extra: str, *modules: str) -> None:
    """Check that optional dependencies are installed, without importing them.

    Args:
        user: The feature that needs them, for the error message.
        extra: The name of the extra that installs them, such as `"rl"`.
        *modules: The names under which they are imported.

    Raises:
        MissingExtraError: If any is missing. The message gives the command that installs it.
    """
    if missing := [module for module in modules if not find_spec(module)]:
        raise MissingExtraError(
            f"{user} needs {', '.join(missing)}, from the extra `{extra}`. In regal-env's "
            f"checkout: pip install '.[{extra}]'"
        )


def pluralize(count: int, thing: str) -> str:
    """Format a count with a singular or plural noun, as in `1 run` and `1,000 runs`."""
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
