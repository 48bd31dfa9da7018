"""scikit-learn_bench's rules for a study's values: tables merge, and lists expand."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from regal_env.core.errors import InputError

MAX_CASES = 1_000_000
WHOLE_LISTS = ("speeds", "groups")
"""Keys whose value is a list by nature. Expanding one would silently give another problem."""

_RANGE = re.compile(r"\[RANGE\](add|mul)((?::\s*-?[0-9]{1,18}\s*){3})")


def too_many(count: int) -> InputError:
    return InputError(f"this expands to {count:,} cases, and the most is {MAX_CASES:,}")


def merge(first: Any, second: Any) -> Any:
    """`second` over `first`. Tables merge key by key, and each of a list of tables does so."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: merge(first.get(key), value) for key, value in second.items()}
    if not (_holds_tables(first) and _holds_tables(second)):
        return second
    if (total := _count_tables(first) * _count_tables(second)) > MAX_CASES:
        raise too_many(total)
    return [merge(left, right) for left in as_list(first) for right in as_list(second)]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _holds_tables(value: Any) -> bool:
    return any(isinstance(entry, dict) for entry in as_list(value))


def _count_tables(value: Any) -> int:
    if isinstance(value, dict):
        return math.prod(map(_count_tables, value.values()))
    return sum(map(_count_tables, value)) if _holds_tables(value) else 1


def _is_whole(table: dict[str, Any], key: str) -> bool:
    """Whether a table's entry is one value, even if it is a list.

    A recording's `parameters` are its parameter columns. An agent's or a kernel's option of that
    name expands as usual, and so does a list of lists of columns.
    """
    if key == "parameters" and "recording" in table:
        return all(isinstance(column, str) for column in as_list(table[key]))
    return key in WHOLE_LISTS


def count(value: Any) -> int:
    """How many values `expand` gives, found without making them."""
    if isinstance(value, dict):
        return math.prod(count(entry) for key, entry in value.items() if not _is_whole(value, key))
    if isinstance(value, list):
        return sum(1 if isinstance(entry, list) else count(entry) for entry in value)
    return len(parse_range(value)) if is_range(value) else 1


def expand(value: Any) -> Iterator[Any]:
    """Each entry of a list or a range, and each combination in a table.

    A list inside a list is one value.
    """
    if isinstance(value, dict):
        choices = ([each] if _is_whole(value, key) else expand(each) for key, each in value.items())
        for combination in itertools.product(*choices):
            yield dict(zip(value, combination, strict=True))
    elif isinstance(value, list):
        for entry in value:
            yield from [entry] if isinstance(entry, list) else expand(entry)
    else:
        yield from parse_range(value) if is_range(value) else [value]


def is_range(value: object) -> bool:
    return isinstance(value, str) and value.upper().startswith("[RANGE]")


def parse_range(text: str) -> range | list[int]:
    """`[RANGE]add:FIRST:LAST:STEP` or `[RANGE]mul:FIRST:LAST:FACTOR`, with `LAST` included."""
    if match := _RANGE.fullmatch(text.strip()):
        first, last, step = map(int, match[2].split(":")[1:])
        if match[1] == "add" and first <= last and step > 0:
            return range(first, last + 1, step)
        if match[1] == "mul" and 0 < first <= last and step > 1:
            powers = (first * step**power for power in itertools.count())
            return list(itertools.takewhile(lambda number: number <= last, powers))
    raise InputError(
        f"can't read {text!r}: a range rises through whole numbers, as in [RANGE]add:0:9:1 "
        "(first, last, step) or [RANGE]mul:100:10000:10 (first, last, factor)"
    )
