"""A sort for compiled code, which can't use NumPy's because that allocates."""

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import building_block, inner


@building_block
def sort_by(items: Ints, first: Floats, second: Ints, spare: Ints) -> None:
    """Sort indices by `first[item]` and then `second[item]`, keeping the order of equals.

    It is a merge sort that skips what is in order already. `spare` is at least as long as `items`.
    """
    count, width = len(items), 1
    while width < count:
        for low in range(0, count - width, 2 * width):
            middle, high = low + width, min(low + 2 * width, count)
            if not _precedes(first, second, items[middle], items[middle - 1]):
                continue
            for index in range(low, middle):
                spare[index] = items[index]
            left, right = low, middle
            while left < middle:
                place = left + right - middle
                if right < high and _precedes(first, second, items[right], spare[left]):
                    items[place] = items[right]
                    right += 1
                else:
                    items[place] = spare[left]
                    left += 1
        width *= 2


@inner
def _precedes(first: Floats, second: Ints, one: int, other: int) -> bool:
    return bool((first[one], second[one]) < (first[other], second[other]))
