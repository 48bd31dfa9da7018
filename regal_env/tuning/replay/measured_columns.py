"""Telling a table's results, such as GFLOPS or a rank, from its parameters.

A result that is taken for a parameter gives the tuner the answer. A parameter that is taken for a
result loses information, so values alone never exclude a column unless they follow the times or
the other columns already identify each row.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env.tuning.replay.cells import Column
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
    r"comments?|notes?|remarks?"
)
_RESULT_OR_PARAMETER = (
    "rank|ranking|std|sd|var|sem|cv|sigma|spread|min|max|median|p50|p9[059]|score|fitness|cost|"
    "loss|perf|performance|power|watts?|temp|temperature|latency|duration|bandwidth|occupancy|"
    "cycles|ipc|error|err|accuracy"
)
_ROW_NUMBER = (
    "(?:trial|config|configuration|sample|eval|evaluation|row)(?: (?:id|no|number|index))?"
)

_FEWEST_VALUES = 8
"""With fewer distinct values, a pattern in whole numbers is too likely to be chance."""
_MANY_VALUES = 200
"""More than a parameter's list is likely to have, however long the table."""
_SURPRISING_REPEATS = 4
"""If chance would repeat this many configurations and none repeats, they were enumerated."""


def _is_named(header: str, pattern: str) -> bool:
    """Whether the whole header is such a name, apart from units and words such as `mean`."""
    words = name_words(header)
    return bool(re.fullmatch(rf"(?:(?:{_QUALIFIER}) )*(?:{pattern})(?: (?:{_QUALIFIER}))*", words))


class _Candidate:
    """A column's values in the rows that worked, and the patterns in them."""

    def __init__(self, column: Column, numbers: Floats, times_ms: Floats, rows: Bools) -> None:
        self.column, self._numbers, self._times = column, numbers, times_ms
        self.codes = column.codes[rows]
        counts = np.bincount(self.codes, minlength=len(numbers))
        self.counts, self._distinct = counts[counts > 0], numbers[counts > 0]
        self.has_many_values = len(self.counts) > min(len(self.codes) / 2, _MANY_VALUES)
        self.is_numeric = bool(np.isfinite(self._distinct).any())
        self.has_result_name = _is_named(column.name, _RESULT)
        self.has_ambiguous_name = _is_named(column.name, _RESULT_OR_PARAMETER)

    @cached_property
    def values(self) -> Floats:
        """[row]: the number, or NaN."""
        return np.asarray(self._numbers[self.codes])

    @cached_property
    def _timed(self) -> tuple[Floats, Floats]:
        has_number = np.isfinite(self.values)
        return self.values[has_number], self._times[has_number]

    @cached_property
    def is_fractional(self) -> bool:
        """Whether it has fractions, and isn't a sweep in equal steps or ratios."""
        values = np.unique(self._distinct[np.isfinite(self._distinct)])
        if not (values % 1).any():
            return False
        scales = (values, np.log(values)) if values[0] > 0 else (values,)
        steps = map(np.diff, scales)
        return len(values) < 3 or not any(np.allclose(s, s[0], rtol=1e-3, atol=0) for s in steps)

    @cached_property
    def is_counter(self) -> bool:
        """Whether it looks like a count of events. Derived sizes repeat, or share a factor."""
        values = self._timed[0]
        if len(self.counts) < 0.95 * len(values) or not 1000 <= np.median(values) <= 2**53:
            return False
        return bool(np.gcd.reduce(values.clip(-(2**53), 2**53).astype(np.int64)) == 1)

    @cached_property
    def is_numbering(self) -> bool:
        """Whether it counts the rows from 0 or 1, in any order."""
        numbers = np.sort(self._numbers[np.isfinite(self._numbers)])
        return (
            len(numbers) >= max(len(self.codes), 2)
            and len(self.counts) == len(self.codes)
            and numbers[0] in (0, 1)
            and bool((np.diff(numbers) == 1).all())
        )

    @cached_property
    def time_correlation(self) -> float:
        """The absolute value of Spearman's rank correlation with the times."""
        values, times = self._timed
        if len(values) < 3 or not (np.ptp(values) and np.ptp(times)):
            return 0.0
        return abs(float(np.corrcoef(_ranks(values), _ranks(times))[0, 1]))

    @cached_property
    def is_proportional_to_time(self) -> bool:
        """Whether it is a constant times the time, or over it, to within rounding."""
        values, times = self._timed
        if len(self.counts) < (3 if self.is_fractional else _FEWEST_VALUES) or not len(values):
            return False
        if np.ptp(times) < 0.1 * times.max() or self.time_correlation < 0.9:
            return False
        rounding = next((0.5 / 10**d for d in range(4) if (values.round(d) == values).all()), 0)
        for scale in (times, 1 / times):
            expected = np.median(values / scale) * scale
            if np.mean(np.abs(values - expected) <= rounding + 0.01 * np.abs(expected)) >= 0.95:
                return True
        return False


def find_measured_columns(columns: Mapping[Column, Floats], times_ms: Floats) -> dict[Column, str]:
    """Find the columns that hold results or row numbers, and not parameters.

    Args:
        columns: each column that might be a parameter, and the number in each of its cells.
        times_ms: each row's time, which is inf for a failure.

    Returns:
        Those columns, each with the reason for a message.
    """
    worked = np.isfinite(times_ms)
    if not worked.any():
        return {}
    times = times_ms[worked]
    candidates = [_Candidate(column, numbers, times, worked) for column, numbers in columns.items()]
    found = {each.column: "is named like a result" for each in candidates if each.has_result_name}
    varying = [each for each in candidates if each.column not in found and len(each.counts) > 1]
    suspects = [each for each in varying if _is_suspect(each)]
    if suspects:
        parameters = _likely_parameters(varying)
        for each in suspects:
            others = [other for other in parameters if other is not each]
            if others and (reason := _reason(each, others)):
                found[each.column] = reason
                parameters = others
    return found


def _is_suspect(each: _Candidate) -> bool:
    return each.has_ambiguous_name or each.has_many_values or len(each.counts) >= _FEWEST_VALUES


def _likely_parameters(varying: Sequence[_Candidate]) -> list[_Candidate]:
    """The columns whose values repeat, and as few others as are needed to identify the rows."""
    chosen = [each for each in varying if not each.has_many_values]
    rest = [each for each in varying if each.has_many_values]
    rest.sort(
        key=lambda each: (
            each.has_ambiguous_name or _is_named(each.column.name, _ROW_NUMBER),
            each.is_fractional,
            each.is_proportional_to_time,
            each.is_numbering,
            not each.is_numeric,
        )
    )
    for each in rest:
        if chosen and (each.is_fractional or not _repeats(chosen)):
            continue
        chosen.append(each)
    return chosen


def _reason(each: _Candidate, others: Sequence[_Candidate]) -> str | None:
    """Why a column isn't a parameter, given that the others are."""
    rows, repeats = len(each.codes), _repeats(others)
    # A few configurations may have been measured twice.
    is_redundant = repeats <= rows // 20
    is_enumerated = is_redundant and _are_enumerated(others, repeats)
    is_continuous = each.is_fractional and each.has_many_values
    has_several = len(each.counts) >= _FEWEST_VALUES
    follows_time = each.time_correlation >= 0.999
    if each.is_numbering and _is_named(each.column.name, _ROW_NUMBER):
        return "numbers the rows"
    # A matrix's rank can be any whole number, whereas a ranking follows the times.
    is_ranking = each.is_numbering or (
        follows_time and (rows >= 2 * _FEWEST_VALUES or np.nanmax(each.values) <= rows)
    )
    could_be_size = _is_named(each.column.name, "rank") and not is_ranking
    if each.has_ambiguous_name and (
        is_continuous
        or is_enumerated
        or (is_redundant and each.has_many_values and has_several and not could_be_size)
        or (each.is_numbering and follows_time)
    ):
        return "has a result's name and values"
    if each.is_numbering and is_redundant and has_several:
        is_one_sweep = any(other.has_many_values for other in others)
        if not (is_one_sweep and _is_derived(each, others)) and (
            is_enumerated or follows_time or rows >= 2 * _FEWEST_VALUES
        ):
            return "ranks the times" if follows_time else "numbers the rows"
    if not each.is_numeric:
        is_label = is_enumerated and has_several and len(each.counts) == rows
        return "has another text in every row" if is_label else None
    if each.is_proportional_to_time and (is_redundant or is_continuous):
        reason = "is proportional to the time or its inverse"
    elif (
        is_enumerated
        and has_several
        and (is_continuous or follows_time or (each.is_counter and each.time_correlation >= 0.9))
    ):
        reason = "varies like a measurement, and the other columns identify each row"
    elif is_continuous and follows_time and rows >= 2 * _FEWEST_VALUES:
        reason = "rises or falls with the time"
    else:
        return None
    return None if _is_derived(each, others) else reason


def _repeats(columns: Sequence[_Candidate]) -> int:
    """How many rows, failed ones included, equal an earlier row in all of these columns."""
    groups: Ints = np.zeros(len(columns[0].column.codes), dtype=np.int64)
    for each in columns:
        size = int(each.column.codes.max()) + 1
        if (int(groups.max()) + 1) * size >= 2**63:
            groups = np.unique(groups, return_inverse=True)[1]
        groups = groups * size + each.column.codes
    return int((np.diff(np.sort(groups)) == 0).sum())


def _are_enumerated(columns: Sequence[_Candidate], repeats: int) -> bool:
    """Whether the rows repeat far less than they would if another parameter were also varied."""
    rows = len(columns[0].column.codes)
    counts = [np.bincount(each.column.codes) for each in columns]
    if len(columns) > 1 and math.prod(map(np.count_nonzero, counts), start=1.0) == rows - repeats:
        return True
    pairs = rows * (rows - 1) / 2
    equal_shares = [(own * (own - 1) / 2).sum() / pairs for own in counts]
    return bool(pairs * np.prod(equal_shares) >= _SURPRISING_REPEATS * (1 + repeats))


def _is_derived(each: _Candidate, others: Sequence[_Candidate]) -> bool:
    """Whether it is a weighted sum of the others, or a product of their powers, such as x / y."""
    if not np.isfinite(each.values).all():
        return False
    numeric = [other.values for other in others if np.isfinite(other.values).all()]
    fits = [(each.values, numeric, 1e-6 * float(np.ptp(each.values)))]
    if each.values.min() > 0:
        logs = [np.log(values) for values in numeric if values.min() > 0]
        fits.append((np.log(each.values), logs, min(0.005, 0.005 * np.ptp(np.log(each.values)))))
    for target, inputs, tolerance in fits:
        matrix = np.column_stack([np.ones(len(target)), *inputs])
        weights, _, rank, _ = np.linalg.lstsq(matrix, target, rcond=None)
        if rank < len(target) and np.abs(matrix @ weights - target).max() <= tolerance:
            return True
    return False


def _ranks(values: Floats) -> Floats:
    """Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[groups])
