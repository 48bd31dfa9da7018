"""A table's columns, and the parsing of their text as numbers in any regional format."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regal_env._jit.arrays import Bools, Floats
from regal_env.core.errors import InputError

# The possible thousands separators for each decimal mark.
_GROUPING = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}  # noqa: RUF001

Place = Callable[[int], str]
"""A function from a row index to the row's location in the file, for error messages."""


class Column:
    """A dictionary-encoded column: its distinct entries, and each row's index into them.

    Args:
        name: The column's header.
        data: Its contents.

    Attributes:
        codes: For each row, the index of its entry.
        all_differ: Whether every row has a different entry.
        is_text: Whether the entries are stored as anything other than numbers.
    """

    def __init__(self, name: str, data: pa.ChunkedArray) -> None:
        self.name = name
        array = data.combine_chunks()
        if pa.types.is_dictionary(array.type) and array.null_count:
            array = array.dictionary_decode()
        encoded = pc.dictionary_encode(array, null_encoding="encode")
        self.codes = encoded.indices.to_numpy()
        self._entries = encoded.dictionary
        self.all_differ = len(self._entries) == len(self.codes)
        kind = self._entries.type
        self.is_text = not (pa.types.is_integer(kind) or pa.types.is_floating(kind))

    @cached_property
    def _texts(self) -> pa.Array:
        return pc.utf8_trim_whitespace(pc.fill_null(self._entries.cast(pa.string()), ""))

    def text(self, code: int) -> str:
        return str(self._texts[int(code)].as_py())

    def matches(self, pattern: str) -> Bools:
        """Return whether each distinct entry fully matches a pattern, ignoring letter case."""
        found = pc.match_substring_regex(self._texts, f"^(?:{pattern})$", ignore_case=True)
        return np.asarray(found.to_numpy(zero_copy_only=False))

    def numbers(self, mark: str) -> Floats:
        """Parse each distinct entry with this decimal mark, giving NaN if it is not a number."""
        if not self.is_text:
            return np.array(self._entries.to_numpy(zero_copy_only=False), dtype=np.float64)
        integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_GROUPING[mark]}\d{{3}})+)"
        is_number = self.matches(rf"[-+]?(?:{integer}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?")
        texts = self._texts.filter(pa.array(is_number))
        plain = pc.replace_substring_regex(texts, _GROUPING[mark], "")
        numbers = np.full(len(is_number), np.nan)
        numbers[is_number] = pc.replace_substring(plain, ",", ".").cast(pa.float64()).to_numpy()
        return numbers

    def first_row(self, entries: Bools) -> int:
        return int(entries[self.codes].argmax())

    def error(self, place: Place, entries: Bools, cause: str) -> InputError:
        """Return an error that names the first row with one of the selected entries."""
        row = self.first_row(entries)
        return InputError(f"{place(row)}: {self.name} is {self.text(self.codes[row])!r}, {cause}")


class _ParsedColumn(NamedTuple):
    """A column's distinct entries, parsed with a decimal point and with a decimal comma."""

    column: Column
    point: Floats
    comma: Floats


def read_numbers(columns: Sequence[Column], place: Place, delimiter: str) -> list[Floats]:
    """Infer the table's decimal mark, and parse each column's distinct entries with it."""
    parsed = [_ParsedColumn(c, c.numbers("."), c.numbers(",")) for c in columns]
    only_point = _first_match(parsed, lambda r: np.isnan(r.comma) & ~np.isnan(r.point))
    only_comma = _first_match(parsed, lambda r: np.isnan(r.point) & ~np.isnan(r.comma))
    if only_point and only_comma:
        column, entries = only_point
        other = column.text(column.codes[column.first_row(entries)])
        raise only_comma[0].error(
            place, only_comma[1], f"with a decimal comma, and elsewhere there is {other!r}"
        )
    use_comma = bool(only_comma)
    if not (only_point or only_comma):
        # Every point or comma is followed by three digits, so it could separate thousands. Only the
        # delimiter can decide: tables with decimal commas are delimited by semicolons.
        use_comma = delimiter == ";"
        other_mark = r".*\..*" if use_comma else ".*,.*"
        found = _first_match(parsed, lambda r: ~np.isnan(r.point) & r.column.matches(other_mark))
        if not (found or use_comma or delimiter == ","):
            found = _first_match(parsed, _grouped_beside_plain)
        if found:
            raise found[0].error(
                place,
                found[1],
                "which could be decimals or thousands. Save the table with commas between "
                "columns, decimal points and no thousands separators",
            )
    return [each.comma if use_comma else each.point for each in parsed]


def _grouped_beside_plain(each: _ParsedColumn) -> Any:
    """Find the entries whose point probably separates thousands, like 1.234 beside a plain 987.

    If the point were a decimal mark, the column would have 987.000 instead.
    """
    return each.column.matches(r"\d+\.\d+") & each.column.matches(r"\d+").any()


def _first_match(
    parsed: Sequence[_ParsedColumn], predicate: Callable[[_ParsedColumn], Any]
) -> tuple[Column, Bools] | None:
    for each in parsed:
        if each.column.is_text and (entries := predicate(each)).any():
            return each.column, entries
    return None
