"""The errors that a user can mend, and the checks that raise the commonest."""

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
def naming(place: object) -> Iterator[None]:
    """Put a file's name, or a place in one, before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; empty if none is."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    typed = str(name).lower()

    def likeness(candidate: str) -> tuple[float, int]:
        """A tie goes to the one that starts the same."""
        ratio = difflib.SequenceMatcher(None, candidate, typed).ratio()
        return ratio, len(commonprefix([candidate, typed]))  # noqa: RUF071

    near = difflib.get_close_matches(typed, by_lower_case)
    return f" Did you mean {by_lower_case[max(near, key=likeness)]!r}?" if near else ""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that isn't one of `known`."""
    names = list(known)
    choices = f"Choose from: {', '.join(names)}." if names else "There are none."
    return InputError(f"unknown {kind} {name!r}.{did_you_mean(name, names)} {choices}")


def whole_number(name: str, value: object, *, minimum: int = 1, maximum: int | None = None) -> int:
    """`value` as an int, if it is a whole number within these bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {value}")
    return int(value)


def require_extra(user: str, extra: str, *modules: str) -> None:
    """Refuse to go on without these modules, which an extra installs."""
    if missing := [module for module in modules if not find_spec(module)]:
        raise MissingExtraError(
            f"{user} needs {', '.join(missing)}, from the extra `{extra}`. In regal-env's "
            f"checkout: pip install '.[{extra}]'"
        )


def counted(count: int, thing: str) -> str:
    """As in `1 run` and `1,000 runs`."""
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
