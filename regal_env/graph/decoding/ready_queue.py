"""A compiled bucket queue: a max-priority queue of integer nodes with priorities in [0, 1].

The range is divided into 4,096 buckets, and a two-level bitmap finds the non-empty bucket of
highest priority. Nodes that share a bucket form a skew heap. Random priorities rarely share one, so
pushing and popping usually take constant time, without a binary heap's mispredicted branches.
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
_int: Any = np.int64  # In numba, the built-in `int` doesn't widen a narrow integer type.


class ReadyQueue(NamedTuple):
    """A priority queue of the nodes, such as ops, that are ready to be scheduled.

    `new_queue` creates one. The caller owns the array of priorities, and must not change a node's
    priority while the node is in the queue.

    Attributes:
        masks: 64 words with a bit for each non-empty bucket, then a summary word with a bit for
            each of those words that isn't zero. Zeroing this array empties the queue.
        root: `[bucket]` The root of the bucket's skew heap.
        left: `[node]` The node's left child in its heap, or -1.
        right: `[node]` The node's right child in its heap, or -1.
    """

    masks: Ints
    root: NDArray[np.uint32]
    left: Children
    right: Children


def new_queue(slots: int) -> ReadyQueue:
    """Allocate an empty priority queue.

    Args:
        slots: The number of nodes. The queue can hold each integer in `range(slots)` once.

    Returns:
        The queue.

    Examples:
        >>> queue, priorities = new_queue(3), np.array([0.2, 0.9, 0.5])
        >>> for node in range(3):
        ...     push(queue, priorities, node)
        >>> [pop(queue, priorities) for _ in range(3)], is_empty(queue)
        ([1, 2, 0], True)
    """
    left, right = np.full((2, slots), _NONE, dtype=np.int32)
    masks, root = np.zeros(_WORD + 1, dtype=np.int64), np.empty(_BUCKETS, dtype=np.uint32)
    return ReadyQueue(masks, root, left, right)


@building_block
def is_empty(queue: ReadyQueue) -> bool:
    """Return whether a priority queue is empty.

    Args:
        queue: The queue.

    Returns:
        True if it holds no node.
    """
    return bool(queue.masks[_WORD] == 0)


@building_block
def push(queue: ReadyQueue, priorities: Floats, slot: int) -> None:
    # The children may be stale, because a caller can empty a queue by zeroing its masks.
    """Add a node to a priority queue.

    Args:
        queue: The queue.
        priorities: `[node]` The priority of every node, between 0 and 1.
        slot: The node, which must not be in the queue already.
    """
    queue.left[slot] = queue.right[slot] = _NONE
    bucket = np.uint32(bucket_of(priorities[slot]))
    queue.masks[_WORD] = insert(queue, priorities, np.uint32(slot), bucket, queue.masks[_WORD])


@building_block
def pop(queue: ReadyQueue, priorities: Floats) -> int:
    """Remove the node of highest priority from a queue. The lowest node wins a tie.

    Args:
        queue: A queue that isn't empty.
        priorities: The priorities that were passed to `push`.

    Returns:
        The node.
    """
    node, queue.masks[_WORD] = pop_max(queue, priorities, queue.masks[_WORD])
    return int(_int(node))


@inner
def bucket_of(priority: float) -> np.int32:
    """Return a priority's bucket, which is in range even for NaN or a value outside [0, 1]."""
    return np.int32(np.int32((1.0 - priority) * (_BUCKETS - 1)) & (_BUCKETS - 1))


@inner
def insert(
    queue: ReadyQueue, priorities: Floats, node: np.uint32, bucket: np.uint32, summary: int
) -> int:
    """Add a node to its bucket, and return the updated summary word.

    The summary word is a bit mask with one bit for each group of 64 buckets that isn't empty.

    Unlike `push`, this lets the caller keep the summary word in a register. It doesn't reset the
    node's children, so the queue must only ever be emptied by `pop_max`.
    """
    word, bit = np.uint32(bucket >> 6), _int(1) << (bucket & 63)
    if queue.masks[word] & bit:
        node = _meld(queue.left, queue.right, priorities, _int(queue.root[bucket]), _int(node))
    queue.root[bucket] = node
    queue.masks[word] |= bit
    return int(summary | _int(1) << word)


@inner
def pop_max(queue: ReadyQueue, priorities: Floats, summary: int) -> tuple[Any, int]:
    """Remove the node of highest priority, and return it with the updated summary word.

    The summary word is a bit mask with one bit for each group of 64 buckets that isn't empty.
    """
    word = np.uint32(trailing_zeros(summary))
    mask = queue.masks[word]
    bucket = np.uint32((word << 6) + trailing_zeros(mask))
    node = queue.root[bucket]
    if queue.left[node] == _NONE:  # A skew heap has no right child without a left one.
        queue.masks[word] = rest = mask & (mask - 1)
        return node, select(rest == 0, summary & (_int(summary) - 1), summary)
    first, second = _int(queue.left[node]), _int(queue.right[node])
    queue.left[node] = queue.right[node] = _NONE
    queue.root[bucket] = _meld(queue.left, queue.right, priorities, first, second)
    return node, summary


@cold
def _meld(
    left: Children, right: Children, priorities: Floats, first: int, second: int
) -> np.uint32:
    """Meld two skew heaps, of which the second may be empty, and return the new root."""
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
