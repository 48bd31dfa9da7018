"""Functions of a configuration, asked of many configurations at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regal_env.core.errors import InputError, unknown_name

Config = dict[str, Any]
"""A value for each parameter."""
Rule = Callable[[Mapping[str, Any]], Any]
"""A function of a configuration. It is first given an array for each parameter, to answer for
every configuration at once. One that needs single values (`and`, `or`, `if`, `max`) is then called
for each in turn, which is about a hundred times slower."""


def column(values: Sequence[Any]) -> NDArray[Any]:
    """A parameter's values as an array that does the same arithmetic as they do."""
    if any(isinstance(value, str) for value in values):
        return np.array(values, dtype=object)
    array = np.array(values)
    return array.astype(np.int64) if array.dtype == np.bool_ else array


def apply_rule(
    rule: Rule, columns: Mapping[str, NDArray[Any]], where: NDArray[np.bool_] | None = None
) -> NDArray[Any]:
    """The rule's answers, in the shape that the columns broadcast to.

    Outside `where` the answers mean nothing. So a rule may divide by what an earlier one has
    shown not to be zero.
    """
    shape = np.broadcast_shapes(*(each.shape for each in columns.values()))
    try:
        with np.errstate(all="ignore"):
            return np.broadcast_to(rule(columns), shape)
    except Exception:  # If the rule is at fault, and not the arrays, it fails again below.
        wanted = np.ones(shape, dtype=np.bool_) if where is None else where
    rows = zip(*(np.broadcast_to(c, shape)[wanted].tolist() for c in columns.values()), strict=True)
    found = np.array([ask(rule, dict(zip(columns, row, strict=True))) or 0 for row in rows])
    answers = np.zeros(shape, dtype=found.dtype)
    answers[wanted] = found
    return answers


def ask(rule: Rule, config: Mapping[str, Any]) -> Any:
    """The rule's answer for one configuration."""
    try:
        return rule(config)
    except Exception as error:
        if isinstance(error, KeyError) and error.args and str(error.args[0]).isidentifier():
            raise unknown_name("parameter", error.args[0], config) from error
        name = getattr(rule, "__name__", "a rule")
        raise InputError(f"{name} raised {error!r} for the configuration {config}") from error
