"""Validation of the arguments that all environments share, at construction and in `set_attr`."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

from regal_env.core.errors import InputError, unknown_name
from regal_env.core.registry import keyword_options


class UnexpectedKeywordError(InputError, TypeError):
    """An environment was given a keyword that it doesn't take.

    TorchRL passes `frameskip` to every environment, and retries without it only after a
    `TypeError` that has Python's usual message for an unknown keyword.
    """


class IgnoredAttributeWarning(UserWarning):
    """`set_attr` was given a setting that is read only at construction, so it has no effect."""


def unexpected_keywords(error: InputError, names: Sequence[str]) -> UnexpectedKeywordError:
    """Convert an `InputError` to one that is also Python's `TypeError` for unknown keywords."""
    causes = "; ".join(f"got an unexpected keyword argument {name!r}" for name in names)
    return UnexpectedKeywordError(f"{error} ({causes})")


def check_keywords(constructor: Callable[..., Any], names: Collection[str]) -> None:
    """Raise an `UnexpectedKeywordError` if an `__init__` method doesn't list one of the names."""
    if names:
        known = keyword_options(constructor, skip=1)
        if unknown := [name for name in names if name not in known]:
            raise unexpected_keywords(unknown_name("option", unknown[0], known), unknown)


def warn_of_ignored_attribute(name: str) -> None:
    """Warn the caller of `set_attr` or `set_wrapper_attr` that the new value has no effect."""
    warnings.warn(
        f"setting {name!r} doesn't reconfigure an existing environment: create a new one instead",
        IgnoredAttributeWarning,
        stacklevel=3,
    )
