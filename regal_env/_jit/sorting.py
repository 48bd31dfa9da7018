"""A merge sort for compiled code, which can't use NumPy's sort because that allocates memory."""

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import building_block, inner


@building_block
def sort_by(items: Ints, primary: Floats, secondary: Ints, scratch: Ints) -> None:
    """Sort indices in place with a stable, bottom-up merge sort that skips runs already in order.

    Args:
        items: The indices to sort.
        primary: The sort key of each index.
        secondary: The key that breaks ties in `primary`.
        scratch: A scratch array that is at least as long as `items`.
    """
    count, width = len(items), 1
    while width < count:
        for low in range(0, count - width, 2 * width):
            middle, high = low + width, min(low + 2 * width, count)
            if not _precedes(primary, secondary, items[middle], items[middle - 1]):
                continue
            for index in range(low, middle):
                scratch[index] = items[index]
            left, right = low, middle
            while left < middle:
                position = left + right - middle
                if right < high and _precedes(primary, secondary, items[right], scratch[left]):
                    items[position] = items[right]
                    right += 1
                else:
                    items[position] = scratch[left]
                    left += 1
        width *= 2


@inner
def _precedes(primary: Floats, secondary: Ints, one: int, other: int) -> bool:
    return bool((primary[one], secondary[one]) < (primary[other], secondary[other]))
