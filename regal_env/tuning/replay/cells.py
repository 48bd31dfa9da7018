"""The cells of a table's columns, as numbers where they are numbers, however they are spelt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regal_env._jit.arrays import Bools, Floats
from regal_env.core.errors import InputError

# What may stand between thousands, for each decimal mark.
_GROUPING = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}  # noqa: RUF001

Place = Callable[[int], str]
"""Where in the file a row is, for a message."""


class Column:
    """A column as its distinct cells, and each row's index into them."""

    def __init__(self, name: str, data: pa.ChunkedArray) -> None:
        self.name = name
        array = data.combine_chunks()
        if pa.types.is_dictionary(array.type) and array.null_count:
            array = array.dictionary_decode()
        encoded = pc.dictionary_encode(array, null_encoding="encode")
        self.codes = encoded.indices.to_numpy()
        self._cells = encoded.dictionary
        self.all_differ = len(self._cells) == len(self.codes)
        kind = self._cells.type
        self.is_text = not (pa.types.is_integer(kind) or pa.types.is_floating(kind))

    @cached_property
    def _texts(self) -> pa.Array:
        return pc.utf8_trim_whitespace(pc.fill_null(self._cells.cast(pa.string()), ""))

    def text(self, code: int) -> str:
        return str(self._texts[int(code)].as_py())

    def matches(self, pattern: str) -> Bools:
        """[cell]: whether all of it matches, in any letter case."""
        found = pc.match_substring_regex(self._texts, f"^(?:{pattern})$", ignore_case=True)
        return np.asarray(found.to_numpy(zero_copy_only=False))

    def numbers(self, mark: str) -> Floats:
        """[cell]: its value with this decimal mark, or NaN if it is no number."""
        if not self.is_text:
            return np.array(self._cells.to_numpy(zero_copy_only=False), dtype=np.float64)
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_GROUPING[mark]}\d{{3}})+)"
        is_number = self.matches(rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?")
        spelt = self._texts.filter(pa.array(is_number))
        plain = pc.replace_substring_regex(spelt, _GROUPING[mark], "")
        numbers = np.full(len(is_number), np.nan)
        numbers[is_number] = pc.replace_substring(plain, ",", ".").cast(pa.float64()).to_numpy()
        return numbers

    def first_row(self, cells: Bools) -> int:
        return int(cells[self.codes].argmax())

    def error(self, place: Place, cells: Bools, cause: str) -> InputError:
        """The error for the first row that holds one of these cells."""
        row = self.first_row(cells)
        return InputError(f"{place(row)}: {self.name} is {self.text(self.codes[row])!r}, {cause}")


@dataclass(frozen=True)
class _Reading:
    column: Column
    point: Floats
    comma: Floats


def read_numbers(columns: Sequence[Column], place: Place, delimiter: str) -> list[Floats]:
    """Each column's `numbers`, under the one decimal mark that the table uses."""
    readings = [_Reading(c, c.numbers("."), c.numbers(",")) for c in columns]
    only_point = _first(readings, lambda r: np.isnan(r.comma) & ~np.isnan(r.point))
    only_comma = _first(readings, lambda r: np.isnan(r.point) & ~np.isnan(r.comma))
    if only_point and only_comma:
        column, cells = only_point
        other = column.text(column.codes[column.first_row(cells)])
        raise only_comma[0].error(
            place, only_comma[1], f"with a decimal comma, and elsewhere there is {other!r}"
        )
    use_comma = bool(only_comma)
    if not (only_point or only_comma):
        # Every mark has three digits after it, so only the delimiter can say what it is: a table
        # with decimal commas has semicolons.
        use_comma = delimiter == ";"
        odd_mark = r".*\..*" if use_comma else ".*,.*"
        found = _first(readings, lambda r: ~np.isnan(r.point) & r.column.matches(odd_mark))
        if not (found or use_comma or delimiter == ","):
            found = _first(readings, _grouped_beside_plain)
        if found:
            raise found[0].error(
                place,
                found[1],
                "which could be decimals or thousands. Save the table with commas between "
                "columns, decimal points and no thousands separators",
            )
    return [reading.comma if use_comma else reading.point for reading in readings]


def _grouped_beside_plain(reading: _Reading) -> Any:
    """1.234 beside 987: fixed decimals would have been 987.000."""
    return reading.column.matches(r"\d+\.\d+") & reading.column.matches(r"\d+").any()


def _first(
    readings: Sequence[_Reading], which: Callable[[_Reading], Any]
) -> tuple[Column, Bools] | None:
    for reading in readings:
        if reading.column.is_text and (cells := which(reading)).any():
            return reading.column, cells
    return None
