"""A set of ops or tensors that can be listed both by priority and from the newest member.

The priorities are the keys of a two-level bitset, and the ages are a doubly linked ring through the
members' records, so adding, removing and finding the next member take constant time.
"""

from typing import Any

from regal_env._jit.arrays import Ints
from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear, nonnegative, trailing_zeros
from regal_env.envs.graph.dispatch.arrays import Records

NOT_QUEUED = -1
"""The key of a record that isn't a member."""
_SUMMARY = 64


@inner
def _bit(position: int) -> int:
    """Return the int64 in which only one bit is set, without overflowing in plain Python."""
    return (-1 << position) ^ (-1 << position << 1 if position < 63 else 0)


@inner
def set_key(keys: Ints, key: int) -> None:
    """Add a key to a bitset."""
    key = nonnegative(key)
    block, word = key >> 12, key >> 6 & 63
    keys[block, word] |= _bit(key & 63)
    keys[block, _SUMMARY] |= _bit(word)


@inner
def clear_key(keys: Ints, key: int) -> None:
    """Remove a key from a bitset."""
    key = nonnegative(key)
    block, word = key >> 12, key >> 6 & 63
    keys[block, word] &= ~_bit(key & 63)
    keys[block, _SUMMARY] &= ~_bit(word) if keys[block, word] == 0 else -1


@inner
def next_key(keys: Ints, first: int) -> int:
    """Find the next key of a bitset. There must be one.

    Args:
        keys: The bitset, such as `EpisodeState.op_keys`, whose keys are the ready ops.
        first: The lowest key to consider.

    Returns:
        The lowest key that is at least `first`.
    """
    first = nonnegative(first)
    block, word = first >> 12, first >> 6 & 63
    bits = keys[block, word] & (-1 << (first & 63))
    if bits == 0:
        words = keys[block, _SUMMARY] & (-1 << word) & ~_bit(word)
        while words == 0:
            block += 1
            words = keys[nonnegative(block), _SUMMARY]
        word = nonnegative(trailing_zeros(words))
        bits = keys[nonnegative(block), word]
    return (block << 12) + (word << 6) + trailing_zeros(bits)


@inner
def clear_queue(queue: Any, records: Records, keys: Ints) -> None:
    """Empty a queue. The caller must set each record's key to `NOT_QUEUED`."""
    clear(keys)
    queue.members = queue.stamp = 0
    ring = records[len(records) - 1]
    ring.older = ring.newer = len(records) - 1
    ring.stamp = 0


@inner
def enqueue(queue: Any, records: Records, keys: Ints, member: int, key: int, is_new: bool) -> None:
    """Add a member. Unless `is_new` is set, it is listed only by its priority."""
    record, ring = records[nonnegative(member)], records[len(records) - 1]
    set_key(keys, key)
    record.key, record.stamp = key, 0
    queue.members += 1
    if is_new:
        queue.stamp += 1
        record.stamp, record.older, record.newer = queue.stamp, ring.older, len(records) - 1
        records[nonnegative(ring.older)].newer = member
        ring.older = member


@inner
def dequeue(queue: Any, records: Records, keys: Ints, member: int) -> None:
    """Remove a record from a queue, if it is a member."""
    record = records[nonnegative(member)]
    if record.key != NOT_QUEUED:
        clear_key(keys, record.key)
        record.key = NOT_QUEUED
        queue.members -= 1
        if record.stamp:
            records[nonnegative(record.older)].newer = record.newer
            records[nonnegative(record.newer)].older = record.older


@inner
def rewind(queue: Any, records: Records) -> None:
    """Start listing a queue's members from the beginning."""
    queue.next_key = queue.shown = 0
    queue.next_newest = records[len(records) - 1].older


@inner
def list_newest(queue: Any, records: Records) -> int:
    """List the newest member that hasn't been listed, or return -1 if none of those has an age."""
    member = nonnegative(queue.next_newest)
    while records[member].stamp and records[member].key < queue.next_key:
        member = nonnegative(records[member].older)
    if records[member].stamp == 0:
        queue.next_newest = member
        return -1
    queue.next_newest = records[member].older
    return member


@inner
def was_listed_as_newest(queue: Any, records: Records, member: int) -> bool:
    """Return whether `list_newest` has passed a member."""
    return bool(records[member].stamp > records[nonnegative(queue.next_newest)].stamp)
