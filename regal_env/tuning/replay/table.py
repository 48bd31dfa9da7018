"""Recordings that are tables: a column for each parameter, and one or more of times."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regal_env._jit.arrays import Bools, Floats
from regal_env.core.errors import InputError, unknown_name
from regal_env.tuning.measure.measurement import Status
from regal_env.tuning.replay.cells import Column, Place, read_numbers
from regal_env.tuning.replay.measured_columns import find_measured_columns
from regal_env.tuning.replay.recording import STATUSES, Recording, merged_values, without_repeats
from regal_env.tuning.replay.spellings import MILLISECONDS, NO_TIME, failure_named, plain

_TIME = re.compile(
    rf"(?:(?:mean|average|avg)(?:[ _]time)?|run[ _-]?time|time|run(?=[ _#-]*\d))[ _#-]*(?P<run>\d*)"
    rf"(?:[ _(\[/]+(?:in )?(?P<unit>{'|'.join(MILLISECONDS)})[)\]]?)?"
)
_IGNORED = re.compile(
    rf"__index_level_\d+__|unnamed: \d+|run|.*[(\[](?:{'|'.join(MILLISECONDS)})[)\]]"
)
"""Row numbers, and other times than the kernel's own."""
_ROW_NUMBER = re.compile(r"index|idx|id|row|no\.?|#")
"""Or a parameter, if its values repeat."""
_MEASURED_FROM = 20
_NO_RUN = r"|nan|na|#?n/a|null|none|-"
_OK = STATUSES.index(Status.OK)


class TimeColumn(NamedTuple):
    run: int | None
    """Its number, if it is one of several runs."""
    unit_ms: float


def time_column(header: str) -> TimeColumn | None:
    """What a header such as `Run2 (ms)`, `Run_time` or `time [s]` says, if it heads times."""
    found = _TIME.fullmatch(plain(header))
    if not found:
        return None
    return TimeColumn(
        int(found["run"]) if found["run"] else None, MILLISECONDS[found["unit"] or "ms"]
    )


def read_table(
    name: str,
    table: pa.Table,
    place: Place,
    delimiter: str = ",",
    named: Sequence[str] | None = None,
) -> Recording:
    """Read a table whose parameters are the `named` columns, or else all that aren't results."""
    if not table.num_rows:
        raise InputError(f"{name}: there are no measurements in it")
    parameters, times = _sort_columns(name, table, named)
    statuses = np.full(table.num_rows, _OK, dtype=np.uint8)
    for column in [each for each in parameters if plain(each.name) == "status"]:
        if "status" not in map(plain, named or ()):
            parameters.remove(column)
            statuses = _named_failures(column, ~column.matches("|ok|correct"), place)[column.codes]
    numbers = read_numbers([*parameters, *times], place, delimiter)
    timed = {
        kind.run: kind.unit_ms * _times(column, cells, statuses, place)
        for (column, kind), cells in zip(times.items(), numbers[len(parameters) :], strict=True)
    }
    numbered = [column for run, column in timed.items() if run is not None]
    runs = np.column_stack(numbered or [timed[None]])
    has_run = ~np.isnan(runs)
    with np.errstate(invalid="ignore"):
        means = np.nansum(runs, axis=1) / has_run.sum(axis=1)
    if None in timed:
        means = np.where(np.isnan(timed[None]), means, timed[None])
    statuses[np.isnan(means) & (statuses == _OK)] = STATUSES.index(Status.FAILED)
    worked = statuses == _OK
    has_run &= worked[:, None]
    starts = np.concatenate(([0], has_run.sum(axis=1).cumsum()))
    times_ms = np.where(worked, means, np.inf)

    columns = dict(zip(parameters, numbers, strict=False))
    if named is None:
        columns = _without_results(name, columns, times_ms)
    values, positions = {}, np.empty((table.num_rows, len(columns)), dtype=np.int32, order="F")
    for axis, (column, own) in enumerate(columns.items()):
        cells = _parameter_cells(column, own, place)
        values[column.name] = merged_values((), cells)
        index = {value: place for place, value in enumerate(values[column.name])}
        positions[:, axis] = np.array([index[cell] for cell in cells])[column.codes]
    return without_repeats(
        Recording(name, values, positions, statuses, times_ms, runs[has_run], starts)
    )


def _without_results(
    name: str, columns: dict[Column, Floats], times_ms: Floats
) -> dict[Column, Floats]:
    """The columns that are parameters. It warns of those that it leaves out, or is unsure of."""
    results = find_measured_columns(columns, times_ms)
    kept = {column: numbers for column, numbers in columns.items() if column not in results}
    notes = [f"{column.name} is left out, since it {reason}" for column, reason in results.items()]
    if len(kept) > 1 and len(times_ms) >= _MEASURED_FROM:
        notes += [
            f"{column.name} is read as a parameter, though no two rows share a value"
            for column in kept
            if column.all_differ
        ]
    if notes:
        warnings.warn(
            f"{name}: {'; '.join(notes)}. To choose the parameters yourself, name their columns "
            "with parameters=[...] (--parameters)",
            stacklevel=1,
        )
    return kept


def _sort_columns(
    name: str, table: pa.Table, named: Sequence[str] | None
) -> tuple[list[Column], dict[Column, TimeColumn]]:
    """Each in an order of its own, so that the file's doesn't matter."""
    chosen = {plain(each) for each in named or ()}
    for each in named or ():
        if plain(each) not in map(plain, table.column_names):
            raise InputError(f"{name}: {unknown_name('column', each, table.column_names)}")
        if time_column(each):
            raise InputError(f"{name}: {each} is a column of times, and can't be a parameter")
    parameters: list[Column] = []
    times: dict[Column, TimeColumn] = {}
    headers: dict[object, str] = {}
    for index, header in enumerate(table.column_names):
        kind = time_column(header)
        if chosen and not (kind or plain(header) in (*chosen, "status")):
            continue
        column = Column(header.strip(), table.column(index))
        if not column.name and index > 0 and not column.matches("").all():
            raise InputError(f"{name}: column {index + 1} has values, and no name")
        is_numbering = _ROW_NUMBER.fullmatch(plain(header)) and column.all_differ
        is_ignored = not column.name or is_numbering or _IGNORED.fullmatch(plain(header))
        if is_ignored and not (kind or chosen):
            continue
        key = kind.run if kind else plain(header)
        if key in headers:
            raise InputError(f"{name}: the columns {headers[key]!r} and {header!r} say the same")
        headers[key] = header
        if kind:
            times[column] = kind
        else:
            parameters.append(column)
    if not times:
        raise no_times(name, table.column_names)
    parameters.sort(key=lambda column: plain(column.name))
    return parameters, dict(sorted(times.items(), key=lambda pair: pair[1].run or 0))


def no_times(name: str, headers: Sequence[str]) -> InputError:
    return InputError(
        f"{name}: no column is headed as times are, such as 'Run1 (ms)', 'Run_time' or 'time (s)'. "
        f"The first row has: {', '.join(headers)[:300]!r}"
    )


def _parameter_cells(column: Column, numbers: Floats, place: Place) -> list[Any]:
    """[cell]: numbers if any cell is one, since a stray word is likelier a mistake than a value."""
    is_number = np.isfinite(numbers)
    if not is_number.any() and column.is_text:
        if column.matches("true|false").all():
            return list(column.matches("true").tolist())
        return [column.text(code) for code in range(len(numbers))]
    if not is_number.all():
        raise column.error(place, ~is_number, "where other rows have a number")
    return [int(number) if number.is_integer() else number for number in numbers.tolist()]


def _times(column: Column, numbers: Floats, statuses: NDArray[np.uint8], place: Place) -> Floats:
    """[row]: a column's times, or NaN. The failures that it shows are put in `statuses`."""
    if (numbers < 0).any():
        raise column.error(place, numbers < 0, "and a time can't be negative")
    is_word = np.isnan(numbers)
    found = _named_failures(
        column, is_word & ~column.matches(_NO_RUN) if is_word.any() else is_word, place
    )
    found[numbers == 0] = STATUSES.index(Status.ZERO_TIME)
    found[numbers >= NO_TIME] = STATUSES.index(Status.FAILED)
    np.copyto(statuses, found[column.codes], where=statuses == _OK)
    return np.asarray(numbers[column.codes])


def _named_failures(column: Column, words: Bools, place: Place) -> NDArray[np.uint8]:
    """[cell]: the status that each of these cells names, and ok for the others."""
    found = np.full(len(words), _OK, dtype=np.uint8)
    for code in np.flatnonzero(words).tolist():
        if not (status := failure_named(column.text(code))):
            cell = np.arange(len(words)) == code
            raise column.error(place, cell, "which is neither a result nor a word for a failure")
        found[code] = STATUSES.index(status)
    return found
