"""A compiled priority queue of numbered slots, for priorities in [0, 1].

The range is cut into 4,096 buckets, and two levels of bit masks find the highest that isn't empty.
Random priorities cold share a bucket, so both operations take constant time, and none of the
unpredictable branches that make a binary heap slow. Those that do share one form a skew heap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import building_block, cold, inner
from regal_env._jit.intrinsics import select, trailing_zeros

_WORD = 64
_BUCKETS = _WORD * _WORD
_NONE = -1

Children = NDArray[np.int32]
_int: Any = np.int64  # Compiled code's own `int` would keep a narrow type as it is.


class ReadyQueue(NamedTuple):
    """A slot's priority is its entry in an array that the caller keeps, and doesn't change."""

    masks: Ints  # [65] a bit for each bucket in use, and last, a bit for each word in use
    root: NDArray[np.uint32]  # [bucket]
    left: Children  # [slot] both are `_NONE` outside a heap
    right: Children  # [slot]


def new_queue(slots: int) -> ReadyQueue:
    left, right = np.full((2, slots), _NONE, dtype=np.int32)
    masks, root = np.zeros(_WORD + 1, dtype=np.int64), np.empty(_BUCKETS, dtype=np.uint32)
    return ReadyQueue(masks, root, left, right)


@building_block
def is_empty(queue: ReadyQueue) -> bool:
    return bool(queue.masks[_WORD] == 0)


@building_block
def push(queue: ReadyQueue, priorities: Floats, slot: int) -> None:
    queue.left[slot] = queue.right[slot] = _NONE  # Clearing the masks empties a queue.
    bucket = np.uint32(bucket_of(priorities[slot]))
    queue.masks[_WORD] = put(queue, priorities, np.uint32(slot), bucket, queue.masks[_WORD])


@building_block
def pop(queue: ReadyQueue, priorities: Floats) -> int:
    """Take the slot of highest priority, and of equals the lowest."""
    slot, queue.masks[_WORD] = take(queue, priorities, queue.masks[_WORD])
    return int(_int(slot))


@inner
def bucket_of(priority: float) -> np.int32:
    """The mask keeps the bucket in range even if the priority is NaN or outside [0, 1]."""
    return np.int32(np.int32((1.0 - priority) * (_BUCKETS - 1)) & (_BUCKETS - 1))


@inner
def put(
    queue: ReadyQueue, priorities: Floats, slot: np.uint32, bucket: np.uint32, words: int
) -> int:
    """`push`, for a caller that takes all that it puts, and holds the mask of words in use itself.

    It returns the new mask.
    """
    word, bit = np.uint32(bucket >> 6), _int(1) << (bucket & 63)
    if queue.masks[word] & bit:
        slot = _merge(queue.left, queue.right, priorities, _int(queue.root[bucket]), _int(slot))
    queue.root[bucket] = slot
    queue.masks[word] |= bit
    return int(words | _int(1) << word)


@inner
def take(queue: ReadyQueue, priorities: Floats, words: int) -> tuple[Any, int]:
    """`pop`, as `put` is `push`."""
    word = np.uint32(trailing_zeros(words))
    mask = queue.masks[word]
    bucket = np.uint32((word << 6) + trailing_zeros(mask))
    slot = queue.root[bucket]
    if queue.left[slot] == _NONE:  # A skew heap has no right child without a left one.
        queue.masks[word] = rest = mask & (mask - 1)
        return slot, select(rest == 0, words & (_int(words) - 1), words)
    first, second = _int(queue.left[slot]), _int(queue.right[slot])
    queue.left[slot] = queue.right[slot] = _NONE
    queue.root[bucket] = _merge(queue.left, queue.right, priorities, first, second)
    return slot, words


@cold
def _merge(
    left: Children, right: Children, priorities: Floats, first: int, second: int
) -> np.uint32:
    """The root of two heaps made one. The second may be empty."""
    root = parent = _NONE
    while first != _NONE:
        if second != _NONE and (priorities[second], first) > (priorities[first], second):
            first, second = second, first
        if parent == _NONE:
            root = first
        else:
            left[parent] = first
        if second == _NONE:
            break
        parent, rest = first, right[first]
        right[parent] = left[parent]
        first, second = second, rest
    return np.uint32(root)
