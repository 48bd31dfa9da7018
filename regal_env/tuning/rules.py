"""Functions of a configuration, asked of many configurations at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regal_env.core.errors import InputError, unknown_name

Config = dict[str, Any]
"""A value for each parameter."""
Rule = Callable[[Mapping[str, Any]], Any]
"""A function of a configuration. One that gives the same answers for an array of each parameter's
values (`&`, not `and`) is asked about all configurations at once, a hundred times faster."""
Columns = Mapping[str, NDArray[Any]]
"""An array for each parameter. They broadcast to one shape, with a configuration at each index."""

_SPOT_CHECKS = 1000


def column(values: Sequence[Any]) -> NDArray[Any]:
    """A parameter's values as an array that gives them back as they are."""
    is_plain = {*map(type, values)} in ({int}, {float}, {bool})
    return np.array(values, dtype=None if is_plain else object)


class BulkRule:
    """A rule for many configurations. Its first use settles whether it can be given arrays."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._takes_arrays: bool | None = None

    def __call__(self, columns: Columns, where: NDArray[np.bool_] | None = None) -> NDArray[Any]:
        """The answers, in the columns' shape.

        Outside `where` they mean nothing. So a rule may divide by what an earlier one has shown
        not to be zero.
        """
        shape = np.broadcast_shapes(*(each.shape for each in columns.values()))
        where = np.ones(shape, dtype=np.bool_) if where is None else where
        answers = None if self._takes_arrays is False else self._at_once(columns, shape)
        if self._takes_arrays is None:
            self._takes_arrays = answers is not None and self._agrees(answers, columns, where)
        if self._takes_arrays and answers is not None:
            return answers
        found = np.array(list(self._singly(columns, shape, where)))
        answers = np.zeros(shape, dtype=found.dtype)
        answers[where] = found
        return answers

    def _at_once(self, columns: Columns, shape: tuple[int, ...]) -> NDArray[Any] | None:
        # These views are read-only, so `size *= 4` fails, and doesn't change the column.
        views = {name: np.broadcast_to(each, each.shape) for name, each in columns.items()}
        try:
            with np.errstate(all="ignore"):
                return np.broadcast_to(self._rule(views), shape)
        except Exception:  # If the rule is at fault, and not the arrays, it fails singly too.
            return None

    def _agrees(self, answers: NDArray[Any], columns: Columns, where: NDArray[np.bool_]) -> bool:
        """`in`, `len` and `is` take arrays without complaint, and mean something else by them."""
        cells = np.random.default_rng(0).choice(where.size, min(where.size, _SPOT_CHECKS), False)
        spots = np.unravel_index(cells[where.flat[cells]], where.shape)
        return all(
            # `~` makes -2 of True and -1 of False, but whoever writes it means arrays.
            single == bulk or (isinstance(bulk, bool) and single == bulk - 2)
            for single, bulk in zip(
                self._singly(columns, where.shape, spots), answers[spots].tolist(), strict=True
            )
        )

    def _singly(self, columns: Columns, shape: tuple[int, ...], index: Any) -> Iterator[Any]:
        lists = (np.broadcast_to(each, shape)[index].tolist() for each in columns.values())
        for row in zip(*lists, strict=True):
            answer = ask(self._rule, config := dict(zip(columns, row, strict=True)))
            if not isinstance(answer, int) and np.ndim(answer):
                raise InputError(f"a rule must give one value, and for {config} gives {answer!r}")
            yield answer or 0


def ask(rule: Rule, config: Mapping[str, Any]) -> Any:
    """The rule's answer for one configuration."""
    try:
        return rule(config)
    except Exception as error:
        if isinstance(error, KeyError) and error.args and str(error.args[0]).isidentifier():
            raise unknown_name("parameter", error.args[0], config) from error
        name = getattr(rule, "__name__", "a rule")
        raise InputError(f"{name} raised {error!r} for the configuration {config}") from error
