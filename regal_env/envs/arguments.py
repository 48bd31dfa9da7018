"""Checks of the arguments that every environment has, at construction and in `set_attr`."""

import warnings
from collections.abc import Sequence

from regal_env.core.errors import InputError, unknown_name

INFO_MODES = ("full", "numeric")


class UnexpectedKeywordError(InputError, TypeError):
    """An environment was given a keyword that it doesn't take.

    TorchRL offers every environment `frameskip`, and retries without it only after a `TypeError`
    in Python's own wording.
    """


class IgnoredAttributeWarning(UserWarning):
    """`set_attr` named a setting that is read only when the environment is made."""


def unexpected_keywords(error: InputError, names: Sequence[str]) -> UnexpectedKeywordError:
    """`error`, as a `TypeError` too, with Python's wording for each of the keywords."""
    causes = "; ".join(f"got an unexpected keyword argument {name!r}" for name in names)
    return UnexpectedKeywordError(f"{error} ({causes})")


def is_numeric(info: str) -> bool:
    """Whether an environment's `info` argument asks for numbers only."""
    if not isinstance(info, str) or info not in INFO_MODES:
        raise unknown_name("info", info, INFO_MODES)
    return info == "numeric"


def warn_of_ignored_attribute(name: str) -> None:
    """Warn the caller of `set_attr` or `set_wrapper_attr`."""
    warnings.warn(
        f"setting {name!r} doesn't reconfigure an environment that is already made: "
        "make a new one instead",
        IgnoredAttributeWarning,
        stacklevel=3,
    )
