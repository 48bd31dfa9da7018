"""How a study's values combine, as in scikit-learn_bench: tables merge, and lists expand."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from regal_env.core.errors import InputError

MAX_CASES = 1_000_000
LIST_VALUED_KEYS = ("speeds", "groups")
"""Keys whose list is a single value. Expanding one would silently define different problems."""

_RANGE = re.compile(r"\[RANGE\](add|mul)((?::\s*-?[0-9]{1,18}\s*){3})")


def too_many_cases(count: int) -> InputError:
    """Create the error for a study that expands to more than `MAX_CASES` cases."""
    return InputError(f"this expands to {count:,} cases, and the most is {MAX_CASES:,}")


def merge(first: Any, second: Any) -> Any:
    """Merge two values, with `second` taking precedence.

    Tables merge key by key. Lists of tables merge pairwise, giving their Cartesian product.
    """
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: merge(first.get(key), value) for key, value in second.items()}
    if not (_holds_tables(first) and _holds_tables(second)):
        return second
    if (total := _count_tables(first) * _count_tables(second)) > MAX_CASES:
        raise too_many_cases(total)
    return [merge(left, right) for left in as_list(first) for right in as_list(second)]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _holds_tables(value: Any) -> bool:
    return any(isinstance(entry, dict) for entry in as_list(value))


def _count_tables(value: Any) -> int:
    if isinstance(value, dict):
        return math.prod(map(_count_tables, value.values()))
    return sum(map(_count_tables, value)) if _holds_tables(value) else 1


def is_matrix(key: str, value: Any) -> bool:
    """Return whether a graph problem's setting is one matrix, and not a list of alternatives."""
    return (
        key in ("bandwidth", "latency")
        and isinstance(value, list)
        and all(isinstance(row, list) for row in value)
        and not any(isinstance(entry, list) for row in value for entry in row)
    )


def _is_single_value(table: dict[str, Any], key: str, in_graph_problem: bool) -> bool:
    """Return whether a table's entry must not be expanded, even if it is a list.

    A recording's `parameters` is a list of column names. A graph problem's `hosts` may be a list of
    numbers of devices, and its `bandwidth` and `latency` may be matrices. Options of those names
    elsewhere expand as usual, and so does a list of such values.
    """
    value = table[key]
    if key == "parameters" and "recording" in table:
        return all(isinstance(column, str) for column in as_list(value))
    if key == "hosts" and in_graph_problem:
        return all(isinstance(size, int | float) for size in as_list(value))
    return key in LIST_VALUED_KEYS or (in_graph_problem and is_matrix(key, value))


def _is_graph_problem(table: dict[str, Any]) -> bool:
    return "graphs" in table or "task" in table


def count(value: Any, in_graph_problem: bool = False) -> int:
    """Count the values that `expand` would yield, without generating them."""
    if isinstance(value, dict):
        in_graph_problem |= _is_graph_problem(value)
        return math.prod(
            count(entry, in_graph_problem)
            for key, entry in value.items()
            if not _is_single_value(value, key, in_graph_problem)
        )
    if isinstance(value, list):
        return sum(1 if isinstance(each, list) else count(each, in_graph_problem) for each in value)
    return len(parse_range(value)) if is_range(value) else 1


def expand(value: Any, in_graph_problem: bool = False) -> Iterator[Any]:
    """Yield each entry of a list or a range, and each combination of a table's entries.

    A list inside a list is a single value.
    """
    if isinstance(value, dict):
        in_graph_problem |= _is_graph_problem(value)
        choices = (
            [each]
            if _is_single_value(value, key, in_graph_problem)
            else expand(each, in_graph_problem)
            for key, each in value.items()
        )
        for combination in itertools.product(*choices):
            yield dict(zip(value, combination, strict=True))
    elif isinstance(value, list):
        for entry in value:
            yield from [entry] if isinstance(entry, list) else expand(entry, in_graph_problem)
    else:
        yield from parse_range(value) if is_range(value) else [value]


def is_range(value: object) -> bool:
    return isinstance(value, str) and value.upper().startswith("[RANGE]")


def parse_range(text: str) -> range | list[int]:
    """Parse `[RANGE]add:FIRST:LAST:STEP` or `[RANGE]mul:FIRST:LAST:FACTOR`, including `LAST`."""
    if match := _RANGE.fullmatch(text.strip()):
        first, last, step = map(int, match[2].split(":")[1:])
        if match[1] == "add" and first <= last and step > 0:
            return range(first, last + 1, step)
        if match[1] == "mul" and 0 < first <= last and step > 1:
            powers = (first * step**power for power in itertools.count())
            return list(itertools.takewhile(lambda number: number <= last, powers))
    raise InputError(
        f"can't read {text!r}: a range is increasing integers, as in [RANGE]add:0:9:1 "
        "(first, last, step) or [RANGE]mul:100:10000:10 (first, last, factor)"
    )
