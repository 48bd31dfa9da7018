"""Lists of lists in compressed sparse row (CSR) form.

The lists are concatenated into one array of entries, with an array `start` of offsets into it, so
that list `i` is `entries[start[i]:start[i + 1]]`.
"""

import numpy as np

from regal_env._jit.arrays import Ints


def starts_of(lengths: Ints) -> Ints:
    """Compute CSR offsets from the lengths of the lists.

    Args:
        lengths: The length of each list.

    Returns:
        The offset at which each list starts, followed by the total number of entries.

    Examples:
        >>> starts_of(np.array([2, 0, 1])).tolist()
        [0, 2, 2, 3]
    """
    start = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.add.accumulate(lengths, out=start[1:])
    return start


def lengths_of(start: Ints) -> Ints:
    """Return the length of each list, given the CSR offsets."""
    return start[1:] - start[:-1]


def owners(start: Ints) -> Ints:
    """Expand CSR offsets to the index of the list that contains each entry.

    Args:
        start: The CSR offsets.

    Returns:
        One list index per entry, as in the row indices of the coordinate (COO) format.

    Examples:
        >>> owners(np.array([0, 2, 2, 3])).tolist()
        [0, 0, 2]
    """
    return np.arange(len(start) - 1, dtype=np.int64).repeat(lengths_of(start))


def sum_lists(start: Ints, values: Ints) -> Ints:
    """Sum each list of a CSR array, which is also known as a segment sum.

    Args:
        start: The CSR offsets.
        values: The entries of all lists.

    Returns:
        The sum of each list. A sum that fits in int64 is exact even if the overall total overflows.
    """
    return lengths_of(starts_of(values)[start])


def invert_lists(start: Ints, entries: Ints, count: int) -> tuple[Ints, Ints]:
    """Transpose a CSR array, for example to turn lists of successors into lists of predecessors.

    Args:
        start: The CSR offsets.
        entries: The entries of all lists, each in `range(count)`.
        count: The number of lists in the result.

    Returns:
        The offsets and entries of a CSR array whose list `i` has the indices of the lists that
        contain `i`, in increasing order.
    """
    inverse_start, order = group_by(entries, count)
    return inverse_start, owners(start)[order]


def group_by(values: Ints, count: int) -> tuple[Ints, Ints]:
    """Return CSR offsets and entries whose list `i` has the positions of `i` in `values`."""
    # NumPy uses radix sort, which is faster, only for integers of up to 16 bits.
    narrow = values.astype(np.uint16) if count <= 2**16 else values
    return starts_of(np.bincount(values, minlength=count)), narrow.argsort(kind="stable")
