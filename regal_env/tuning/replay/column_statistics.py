"""Statistics that help to tell a table's measured columns from its parameters."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env.tuning.replay.cells import Column

MIN_DISTINCT = 8
"""With fewer distinct values than this, a pattern in integers could easily be a coincidence."""
_MANY_VALUES = 200
"""More distinct values than a parameter is likely to have, however long the table."""
_MIN_EXPECTED_REPEATS = 4
"""If random sampling would repeat this many configurations and none repeats, it wasn't random."""


class ColumnStatistics:
    """Statistics of one column's values in the rows whose configuration ran successfully.

    Args:
        column: The column.
        numbers: Each of its distinct entries as a number, or NaN.
        times_ms: The times of the successful rows.
        rows: A mask of the successful rows.
    """

    def __init__(self, column: Column, numbers: Floats, times_ms: Floats, rows: Bools) -> None:
        self.column, self._numbers, self._times = column, numbers, times_ms
        self.codes = column.codes[rows]
        counts = np.bincount(self.codes, minlength=len(numbers))
        self.counts, self._distinct = counts[counts > 0], numbers[counts > 0]
        self.has_many_values = len(self.counts) > min(len(self.codes) / 2, _MANY_VALUES)
        self.is_numeric = bool(np.isfinite(self._distinct).any())

    @cached_property
    def values(self) -> Floats:
        """The number in each successful row, or NaN."""
        return np.asarray(self._numbers[self.codes])

    @cached_property
    def _timed(self) -> tuple[Floats, Floats]:
        has_number = np.isfinite(self.values)
        return self.values[has_number], self._times[has_number]

    @cached_property
    def is_fractional(self) -> bool:
        """Whether the column has non-integers that aren't an arithmetic or geometric sequence."""
        values = np.unique(self._distinct[np.isfinite(self._distinct)])
        if not (values % 1).any():
            return False
        scales = (values, np.log(values)) if values[0] > 0 else (values,)
        steps = map(np.diff, scales)
        return len(values) < 3 or not any(np.allclose(s, s[0], rtol=1e-3, atol=0) for s in steps)

    @cached_property
    def is_counter(self) -> bool:
        """Whether the values look like event counts: large, distinct, and with no common factor."""
        values = self._timed[0]
        if len(self.counts) < 0.95 * len(values) or not 1000 <= np.median(values) <= 2**53:
            return False
        return bool(np.gcd.reduce(values.clip(-(2**53), 2**53).astype(np.int64)) == 1)

    @cached_property
    def is_row_number(self) -> bool:
        """Whether the column numbers the rows consecutively from 0 or 1, in any order."""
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
        """Whether the column is proportional to the time or its inverse, within 1% and rounding."""
        values, times = self._timed
        if len(self.counts) < (3 if self.is_fractional else MIN_DISTINCT) or not len(values):
            return False
        if np.ptp(times) < 0.1 * times.max() or self.time_correlation < 0.9:
            return False
        rounding = next((0.5 / 10**d for d in range(4) if (values.round(d) == values).all()), 0)
        for scale in (times, 1 / times):
            expected = np.median(values / scale) * scale
            if np.mean(np.abs(values - expected) <= rounding + 0.01 * np.abs(expected)) >= 0.95:
                return True
        return False


def count_repeats(columns: Sequence[ColumnStatistics]) -> int:
    """Count the rows, including failed ones, that equal an earlier row in all these columns."""
    groups: Ints = np.zeros(len(columns[0].column.codes), dtype=np.int64)
    for each in columns:
        size = int(each.column.codes.max()) + 1
        if (int(groups.max()) + 1) * size >= 2**63:
            groups = np.unique(groups, return_inverse=True)[1]
        groups = groups * size + each.column.codes
    return int((np.diff(np.sort(groups)) == 0).sum())


def full_grid(columns: Sequence[ColumnStatistics]) -> list[ColumnStatistics]:
    """Find columns that form a full factorial design, or return an empty list.

    Every combination of their values occurs, and equally often. If the table repeats each
    combination, then all of the columns that have few values must belong to the design.
    """
    grid: list[ColumnStatistics] = []
    size = 1
    for each in columns:
        counts, rows = np.bincount(each.column.codes), len(each.column.codes)
        fits = not each.has_many_values and not np.ptp(counts) and not rows % (size * len(counts))
        if fits and rows - count_repeats([*grid, each]) == size * len(counts):
            grid.append(each)
            size *= len(counts)
    is_complete = all(each in grid or each.has_many_values for each in columns)
    return grid if grid and (size == rows or is_complete) else []


def are_enumerated(columns: Sequence[ColumnStatistics]) -> bool:
    """Return whether these columns' combinations repeat far less often than random samples would.

    That shows that the table was made by enumerating them, with no further parameter varied.
    """
    rows, repeats = len(columns[0].column.codes), count_repeats(columns)
    counts = [np.bincount(each.column.codes) for each in columns]
    if len(columns) > 1 and math.prod(map(np.count_nonzero, counts), start=1.0) == rows - repeats:
        return True
    pairs = rows * (rows - 1) / 2
    equal_shares = [(count * (count - 1) / 2).sum() / pairs for count in counts]
    return bool(pairs * np.prod(equal_shares) >= _MIN_EXPECTED_REPEATS * (1 + repeats))


def is_derived(each: ColumnStatistics, others: Sequence[ColumnStatistics]) -> bool:
    """Return whether a column is linear in the others, or a product of their powers like x / y."""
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
    """Return the values' ranks, giving tied values the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[groups])
