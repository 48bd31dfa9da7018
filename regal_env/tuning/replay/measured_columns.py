"""Heuristics that tell a table's results, such as GFLOPS or a rank, from its parameters.

A result that is mistaken for a parameter reveals the answer to the tuner. A parameter that is
mistaken for a result merges different configurations. So a column is excluded on the evidence of
its values alone only if they follow the times, or if the other columns already identify each row.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env.tuning.replay.cells import Column
from regal_env.tuning.replay.column_statistics import (
    MIN_DISTINCT,
    ColumnStatistics,
    are_enumerated,
    count_repeats,
    full_grid,
    is_derived,
)
from regal_env.tuning.replay.spellings import MILLISECONDS, RATE, name_words

_QUALIFIER = (
    "min|max|mean|avg|average|median|best|total|peak|measured|achieved|effective|rel|relative|gpu|"
    "cpu|nvml|kernel|memory|mem|dram|abs|per|in|of|pct|percent|w|mw|watts?|j|mj|c|"
    f"{'|'.join(MILLISECONDS)}"
)
_RESULT = (
    rf"{RATE}|throughput|speed ?up|slowdown|(?:time )?(?:std ?dev|stdev|std ?err|variance)|"
    r"standard (?:deviation|error)|energy|joules?|elapsed(?: time)?|time ?stamp|date|"
    r"(?:compile|compilation|build|benchmark|framework|strategy|verification|exec|execution|wall|"
    r"run)? ?time|time (?:std|sd|var)|(?:std|sd|var) time|efficiency|utili[sz]ation|"
    r"comments?|notes?|remarks?|is (?:best|fastest|optimal)"
)
_RESULT_OR_PARAMETER = (
    "rank|ranking|std|sd|var|sem|cv|sigma|spread|min|max|median|p50|p9[059]|score|fitness|cost|"
    "loss|perf|performance|power|watts?|temp|temperature|latency|duration|bandwidth|occupancy|"
    "cycles|ipc|error|err|accuracy"
)
_ROW_NUMBER = (
    "(?:trial|config|configuration|sample|eval|evaluation|row)(?: (?:id|no|number|index))?"
)

_CORRECTNESS = "(?:is )?(?:correct|correctness|valid|passed|verified|success)"
_TRUE = r"true|yes|pass(?:ed)?|ok|1(?:[.,]0*)?"
FALSE = r"false|no|fail(?:ed)?|0(?:[.,]0*)?"
"""A pattern for the entries with which a correctness flag marks a wrong result."""

_MIN_ROWS = 16
"""With fewer rows than this, a correlation or an ordering could easily be a coincidence."""
_STRONG_CORRELATION = 0.9


def _is_named(header: str, pattern: str) -> bool:
    """Return whether the whole header matches, apart from units and qualifiers such as `mean`."""
    words = name_words(header)
    return bool(re.fullmatch(rf"(?:(?:{_QUALIFIER}) )*(?:{pattern})(?: (?:{_QUALIFIER}))*", words))


def has_correctness_name(header: str) -> bool:
    """Return whether a header is a usual name for a correctness flag, such as `passed`."""
    return bool(re.fullmatch(_CORRECTNESS, name_words(header)))


def is_correctness_flag(column: Column) -> bool:
    """Return whether a column has the name of a correctness flag, and only boolean entries."""
    return has_correctness_name(column.name) and bool(column.matches(f"|{_TRUE}|{FALSE}").all())


def classify_columns(
    columns: Mapping[Column, Floats], times_ms: Floats
) -> tuple[dict[Column, str], dict[Column, str]]:
    """Find the columns that contain results, correctness flags or row numbers, not parameters.

    Args:
        columns: Each column that might be a parameter, with its distinct entries as numbers.
        times_ms: Each row's time, which is infinite for a failure.

    Returns:
        The columns to exclude, and the remaining columns that are doubtful. Each is mapped to a
        reason, worded to follow "it" in a warning.
    """
    worked = np.isfinite(times_ms)
    if not worked.any():
        return {}, {}
    times = times_ms[worked]
    every = [
        ColumnStatistics(column, numbers, times, worked) for column, numbers in columns.items()
    ]
    named = [e for e in every if _is_named(e.column.name, _RESULT) or is_correctness_flag(e.column)]
    varying = [each for each in every if each not in named and len(each.counts) > 1]
    needed = _needed_despite_name(named, varying) if named else []
    excluded = {e.column: "is named like a result" for e in named if e not in needed}
    varying += needed
    if suspects := [each for each in varying if each not in needed and _is_suspect(each)]:
        parameters = _likely_parameters(varying)
        for each in suspects:
            others = [other for other in parameters if other is not each]
            if others and (reason := _reason_to_exclude(each, others)):
                excluded[each.column] = reason
                parameters = others
    doubtful = dict(_doubtful([each for each in varying if each.column not in excluded]))
    doubtful |= {each.column: "is named like a result" for each in needed}
    return excluded, doubtful


def _needed_despite_name(
    named: Sequence[ColumnStatistics], others: Sequence[ColumnStatistics]
) -> list[ColumnStatistics]:
    """Return the columns that are named like results but distinguish configurations."""
    discrete = [each for each in named if len(each.counts) > 1 and not each.has_many_values]
    if not discrete:
        return []
    if grid := full_grid([*others, *discrete]):
        return [each for each in discrete if each in grid]
    parameters = _likely_parameters(others)
    needed = [each for each in discrete if len(each.counts) <= MIN_DISTINCT]
    if not needed or not _identify_rows([*parameters, *needed]):
        return []
    for each in needed.copy():
        if _identify_rows([other for other in (*parameters, *needed) if other is not each]):
            needed.remove(each)
    return needed


def _identify_rows(columns: Sequence[ColumnStatistics]) -> bool:
    """Return whether the columns tell the rows apart, allowing for a few repeated measurements."""
    return bool(columns) and count_repeats(columns) <= len(columns[0].codes) // 20


def _doubtful(kept: Sequence[ColumnStatistics]) -> Iterator[tuple[Column, str]]:
    """Yield each column that is kept as a parameter but might be a result, with the reason."""
    grid = full_grid(kept)
    for each in kept if len(kept) > 1 else ():
        others = [other for other in kept if other is not each]
        if len(grid) > 1:
            if each not in grid and not is_derived(each, grid):
                yield each.column, "adds nothing to the full grid that the other columns form"
        elif len(each.codes) < _MIN_ROWS:
            continue
        elif each.has_many_values:
            yield each.column, "has as many distinct values as a measurement would"
        elif (
            len(each.counts) >= MIN_DISTINCT
            and each.time_correlation >= _STRONG_CORRELATION
            and _identify_rows(others)
        ):
            yield each.column, "rises or falls with the time"


def _has_ambiguous_name(each: ColumnStatistics) -> bool:
    return _is_named(each.column.name, _RESULT_OR_PARAMETER)


def _is_suspect(each: ColumnStatistics) -> bool:
    return each.has_many_values or len(each.counts) >= MIN_DISTINCT or _has_ambiguous_name(each)


def _likely_parameters(varying: Sequence[ColumnStatistics]) -> list[ColumnStatistics]:
    """Return the columns with few values, plus as few others as it takes to identify the rows."""
    chosen = [each for each in varying if not each.has_many_values]
    rest = [each for each in varying if each.has_many_values]
    rest.sort(
        key=lambda each: (
            _has_ambiguous_name(each) or _is_named(each.column.name, _ROW_NUMBER),
            each.is_fractional,
            each.is_proportional_to_time,
            each.is_row_number,
            not each.is_numeric,
        )
    )
    for each in rest:
        if chosen and (each.is_fractional or not count_repeats(chosen)):
            continue
        chosen.append(each)
    return chosen


def _reason_to_exclude(each: ColumnStatistics, others: Sequence[ColumnStatistics]) -> str | None:
    """Return why a column is not a parameter, assuming that the others are, or else None."""
    rows = len(each.codes)
    is_redundant = _identify_rows(others)
    is_enumerated = is_redundant and are_enumerated(others)
    is_continuous = each.is_fractional and each.has_many_values
    has_several = len(each.counts) >= MIN_DISTINCT
    follows_time = each.time_correlation >= 0.999
    is_correlated = each.time_correlation >= _STRONG_CORRELATION
    if each.is_row_number and _is_named(each.column.name, _ROW_NUMBER):
        return "numbers the rows"
    # A matrix's rank can be any integer, whereas a ranking follows the times.
    is_ranking = each.is_row_number or (
        follows_time and (rows >= _MIN_ROWS or np.nanmax(each.values) <= rows)
    )
    could_be_size = _is_named(each.column.name, "rank") and not is_ranking
    if _has_ambiguous_name(each) and (
        is_continuous
        or is_enumerated
        or (is_redundant and each.has_many_values and has_several and not could_be_size)
        or (each.is_row_number and follows_time)
    ):
        return "has a result's name and values"
    if each.is_row_number and is_redundant and has_several:
        is_one_sweep = any(other.has_many_values for other in others)
        if not (is_one_sweep and is_derived(each, others)) and (
            is_enumerated or follows_time or rows >= _MIN_ROWS
        ):
            return "ranks the times" if follows_time else "numbers the rows"
    if not each.is_numeric:
        is_label = is_enumerated and has_several and len(each.counts) == rows
        return "has a different text in every row" if is_label else None
    if each.is_proportional_to_time and (is_redundant or is_continuous):
        reason = "is proportional to the time or its inverse"
    elif (
        is_enumerated
        and has_several
        and (is_continuous or follows_time or (each.is_counter and is_correlated))
    ):
        reason = "varies like a measurement, and the other columns identify each row"
    elif rows >= _MIN_ROWS and (
        (is_continuous and follows_time)
        or (is_redundant and not is_enumerated and each.has_many_values and is_correlated)
    ):
        reason = "rises or falls with the time"
    else:
        return None
    return None if is_derived(each, others) else reason
