"""Lists of lists, held as one array of entries and one of where each list starts."""

import numpy as np

from regal_env._jit.arrays import Ints


def starts_of(lengths: Ints) -> Ints:
    """Where each of some flat lists starts, and where the last ends."""
    start = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.add.accumulate(lengths, out=start[1:])
    return start


def lengths_of(start: Ints) -> Ints:
    return start[1:] - start[:-1]


def owners(start: Ints) -> Ints:
    """For each entry of flat lists, the list that it is in."""
    return np.arange(len(start) - 1, dtype=np.int64).repeat(lengths_of(start))


def sum_lists(start: Ints, values: Ints) -> Ints:
    """The sum of each of the flat lists. It is right even where the running total wraps round."""
    return lengths_of(starts_of(values)[start])


def invert_lists(start: Ints, entries: Ints, count: int) -> tuple[Ints, Ints]:
    """For each of `count` values, the lists that hold it."""
    inverse_start, order = group_by(entries, count)
    return inverse_start, owners(start)[order]


def group_by(values: Ints, count: int) -> tuple[Ints, Ints]:
    """For each value below `count`, the positions that hold it, as flat lists."""
    narrow = values.astype(np.uint16) if count <= 2**16 else values  # NumPy radix-sorts those.
    return starts_of(np.bincount(values, minlength=count)), narrow.argsort(kind="stable")
