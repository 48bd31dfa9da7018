"""A sequence of runs that is edited in transactions, with incremental liveness analysis.

A *run* is one occurrence of a task. Runs are ordered by integer *keys*. The run at position `p` has
the key `p * KEY_SPACING`, so that a transaction can place runs in between without renumbering any.

A value is live before a key exactly if its next access is a read. Adding or removing a run thus
changes each value that it accesses over at most one range of keys, from the value's previous access
up to the run. A transaction collects these ranges as *breakpoints* of a step function. Its penalty
is computed from those, and the memory profile is written only if it is committed.
"""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.recompute.tasks import PlacedGraph, TaskGraph
from regal_env.toolkit import Ints
from regal_env.toolkit.jit import compiled, inner, starts_of

KEY_BITS = 10
KEY_SPACING = 1 << KEY_BITS
MAX_EDITS = 128
"""The most runs that one transaction may add, move or remove."""

# An access is coded as twice its key, plus 1 for a write. The key 0 stands for no access.
_NO_LATER_ACCESS = 2**62 + 1
_MAX_BREAKPOINTS = 512

LENGTH, EDITS, ORPHANS, UNDEFINED, REFUSED, _BREAKPOINTS, _UNUSED = range(7)
"""The indices of `Timeline.counts`: the number of positions, of edited runs and of `orphans`, how
many values are read before they are written, and whether the transaction is otherwise invalid."""


class Timeline(NamedTuple):
    """A sequence with its memory profile, and the transaction in progress.

    Attributes:
        counts: Counters, which are indexed by `LENGTH` and the constants beside it.
        order: `[position]` The run at each position. Position 0 is a placeholder.
        excess: `[device, position]` The bytes in use during the run, minus the device's capacity.
        key: `[run]` The run's key, or 0 if it isn't in the sequence.
        task: `[run]` The run's task.
        unused: A stack of the runs that are available to add.
        num_runs: `[task]` The number of the task's runs.
        access_start: `[value + 1]` The offsets of each value's room in `accesses`.
        access_end: `[value]` The end of the part of that room that is in use.
        accesses: Twice the run of each access, plus 1 for a write, in no particular order.
        edited: The runs that the transaction has added, moved or removed.
        old_key: For each entry of `edited`, its key before the transaction.
        orphans: Runs whose outputs the transaction may have left unread.
        breakpoint: The sorted points at which the change in memory steps. A point is a key, plus
            the number of keys in `excess`'s earlier rows.
        step: For each breakpoint, the bytes by which the change in memory steps there.
        scratch: `[1 + device, position]` Working space for `order` and `excess`.
    """

    counts: Ints
    order: Ints
    excess: Ints
    key: Ints
    task: Ints
    unused: Ints
    num_runs: Ints
    access_start: Ints
    access_end: Ints
    accesses: Ints
    edited: Ints
    old_key: Ints
    orphans: Ints
    breakpoint: Ints
    step: Ints
    scratch: Ints


def new_timeline(placed: PlacedGraph, sequence: Ints, capacity: Ints) -> Timeline:
    """Load a sequence, with room for it to grow. The first run of task `i` is run `i`."""
    tasks, length = placed.tasks, len(sequence) + 1
    room, num_tasks = length + length // 2 + MAX_EDITS, len(tasks.cost)
    num_runs = np.bincount(sequence, minlength=num_tasks)
    is_repeat = np.ones(len(sequence), dtype=np.bool_)
    is_repeat[np.unique(sequence, return_index=True)[1]] = False
    runs = np.where(is_repeat, num_tasks + is_repeat.cumsum() - 1, sequence)
    order, key, task, unused = np.zeros((4, room), dtype=np.int64)
    order[1:length], key[runs], task[runs] = runs, np.arange(1, length) * KEY_SPACING, sequence
    unused[: room - len(runs)] = np.arange(room - 1, len(runs) - 1, -1)
    excess = np.zeros((len(capacity), room), dtype=np.int64)
    excess[:, 1:length] = placed.memory(sequence)
    excess -= capacity[:, None]
    accesses = num_runs[tasks.writer]
    np.add.at(accesses, tasks.reads, num_runs.repeat(np.diff(tasks.read_start)))
    access_start = starts_of(2 * accesses + 6)
    edited, old_key, orphans, points, steps = np.zeros((5, _MAX_BREAKPOINTS), dtype=np.int64)
    counts = np.zeros(_UNUSED + 1, dtype=np.int64)
    counts[LENGTH], counts[_UNUSED] = length, room - len(runs)
    line = Timeline(
        *(counts, order, excess, key, task, unused, num_runs),
        *(access_start, access_start[:-1].copy(), np.zeros(access_start[-1], dtype=np.int64)),
        *(edited, old_key, orphans, points, steps),
        scratch=np.zeros((1 + len(capacity), room), dtype=np.int64),
    )
    _link_all(tasks, line)
    return line


def current_sequence(line: Timeline) -> Ints:
    """Return the timeline's current sequence of tasks."""
    return line.task[line.order[1 : line.counts[LENGTH]]]


@compiled
def _link_all(tasks: TaskGraph, line: Timeline) -> None:
    for run in range(line.counts[LENGTH] - 1):
        _link(tasks, line, run)


@inner
def at(index: int) -> int:
    """Mark an index as non-negative, which saves the compiled test for a negative one."""
    return index & 0x7FFFFFFF


@inner
def _link(tasks: TaskGraph, line: Timeline, run: int) -> None:
    """List a run's accesses, or refuse the transaction if a list has no room."""
    task = line.task[run]
    reads = tasks.read_start[task + 1] - tasks.read_start[task]
    for port in range(reads + tasks.write_start[task + 1] - tasks.write_start[task]):
        value = _accessed(tasks, task, port, reads)
        if line.access_end[value] == line.access_start[value + 1]:
            line.counts[REFUSED] = 1
        else:
            line.accesses[line.access_end[value]] = 2 * run + (port >= reads)
            line.access_end[value] += 1


@inner
def _unlink(tasks: TaskGraph, line: Timeline, run: int) -> None:
    """Remove a run's accesses from the lists, and make the run available again."""
    task = line.task[run]
    reads = tasks.read_start[task + 1] - tasks.read_start[task]
    for port in range(reads + tasks.write_start[task + 1] - tasks.write_start[task]):
        value = _accessed(tasks, task, port, reads)
        for index in range(line.access_end[value] - 1, line.access_start[value] - 1, -1):
            if line.accesses[at(index)] >> 1 == run:
                line.access_end[value] -= 1
                line.accesses[at(index)] = line.accesses[line.access_end[value]]
                break
    line.unused[line.counts[_UNUSED]] = run
    line.counts[_UNUSED] += 1


@inner
def _accessed(tasks: TaskGraph, task: int, port: int, reads: int) -> int:
    """Return one of a task's values, counting first those that it reads and then its outputs."""
    if port < reads:
        return at(tasks.reads[at(tasks.read_start[at(task)] + port)])
    return at(tasks.write_start[at(task)] + port - reads)


@inner
def neighbours(line: Timeline, value: int, key: int) -> tuple[int, int]:
    """Return the codes of a value's last access before a key, and of its first access after it."""
    before, after = 0, _NO_LATER_ACCESS
    index, end = line.access_start[at(value)], line.access_end[at(value)]
    while index < end:
        access = line.accesses[at(index)]
        code = 2 * line.key[at(access >> 1)] + (access & 1)
        before = max(before, code if code < 2 * key else 0)
        after = min(after, code if code > 2 * key + 1 else _NO_LATER_ACCESS)
        index += 1
        if code < 0:  # This never happens, but keeps LLVM from vectorising so short a loop.
            break
    return before, after


@inner
def add_run(tasks: TaskGraph, line: Timeline, task: int) -> int:
    """Create a run that has no key yet, to pass to `move_run`. Return -1 if there is no room."""
    if line.counts[_UNUSED] <= 1 or line.counts[EDITS] >= MAX_EDITS:
        line.counts[REFUSED] = 1
        return -1
    line.counts[_UNUSED] -= 1
    run: int = line.unused[line.counts[_UNUSED]]
    line.task[run] = task
    _link(tasks, line, run)
    if line.counts[REFUSED]:
        _unlink(tasks, line, run)
        return -1
    return run


@inner
def move_run(tasks: TaskGraph, line: Timeline, run: int, key: int) -> None:
    """Give a run a key that is free, or remove it with the key 0. A run is edited only once."""
    old, task, edits = line.key[at(run)], at(line.task[at(run)]), at(line.counts[EDITS])
    if edits >= MAX_EDITS:
        line.counts[REFUSED] = 1
        return
    line.edited[edits], line.old_key[edits], line.counts[EDITS] = run, old, edits + 1
    line.num_runs[task] += int(key > 0) - int(old > 0)
    line.key[at(run)] = 0
    reads = tasks.read_start[task + 1] - tasks.read_start[task]
    for port in range(reads + tasks.write_start[task + 1] - tasks.write_start[task]):
        value, is_write = _accessed(tasks, task, port, reads), port >= reads
        before = after = 0
        for is_added in range(int(old == 0), 1 + (key > 0)):
            point = key if is_added else old
            if not before < 2 * point < after:
                before, after = neighbours(line, value, point)
            # A read matters if no read follows it, and a write if one does.
            if (after & 1) != is_write:
                _change_liveness(tasks, line, value, before, point, is_added != is_write)
            if is_added and is_write and before & 1:
                _suspect(line, before)
    line.key[at(run)] = key


@inner
def _change_liveness(
    tasks: TaskGraph, line: Timeline, value: int, before: int, key: int, is_live: bool
) -> None:
    """Record that a value becomes live, or stops being so, from an access up to a key."""
    sign, writer = 1 if is_live else -1, at(tasks.writer[value])
    if before < 2:
        line.counts[UNDEFINED] += sign
    elif not is_live and before & 1 and line.num_runs[writer] > 1:
        _suspect(line, before)
    if tasks.size[value]:
        offset = (tasks.location[value] * line.excess.shape[1] << KEY_BITS) + 1
        _add_step(line, offset + (before >> 1), sign * tasks.size[value])
        _add_step(line, offset + key, -sign * tasks.size[value])


@inner
def _suspect(line: Timeline, write: int) -> None:
    key, count = write >> 1, line.counts[ORPHANS]
    if key and not key & (KEY_SPACING - 1) and count < len(line.orphans):
        line.orphans[count], line.counts[ORPHANS] = line.order[key >> KEY_BITS], count + 1


@inner
def _add_step(line: Timeline, point: int, step: int) -> None:
    count = index = line.counts[_BREAKPOINTS]
    while index and line.breakpoint[at(index - 1)] > point:
        index -= 1
    if index and line.breakpoint[at(index - 1)] == point:
        line.step[at(index - 1)] += step
    elif count == _MAX_BREAKPOINTS:
        line.counts[REFUSED] = 1
    else:
        line.counts[_BREAKPOINTS] = count + 1
        while index <= count:  # Swapping is faster than the call that a plain copy compiles to.
            line.breakpoint[at(index)], point = point, line.breakpoint[at(index)]
            line.step[at(index)], step = step, line.step[at(index)]
            index += 1


@inner
def _position_from(point: int) -> int:
    """Return the first position whose key is at least the given one."""
    return at((point + KEY_SPACING - 1) >> KEY_BITS)


@inner
def _excess_at(tasks: TaskGraph, line: Timeline, task: int, key: int, device: int) -> int:
    """Return the excess on a device during a run of a task at a key, after the transaction."""
    position = _position_from(key)
    following = at(line.task[at(line.order[position])])
    excess = line.excess[at(device), position]
    excess -= tasks.allocated[following] * (tasks.device[following] == device)
    excess += tasks.allocated[at(task)] * (tasks.device[at(task)] == device)
    point = (device * line.excess.shape[1] << KEY_BITS) + key
    for index in range(line.counts[_BREAKPOINTS]):
        if line.breakpoint[index] > point:
            break
        excess += line.step[index]
    return int(excess)


@inner
def _square(excess: int, shift: int) -> int:
    # The mask changes nothing, but lets the processor use its vector multiplication of 32 bits.
    units = (max(excess, 0) >> (shift & 63)) & 0xFFFFFFFF
    return units * units


@inner
def range_penalty(
    line: Timeline, device: int, first: int, end: int, change: int, margin: int, shift: int
) -> int:
    """Return the change in penalty if the memory at a range of positions changes by some bytes."""
    total = 0
    for position in range(at(first), at(end)):
        excess = line.excess[at(device), position] + margin
        total += _square(excess + change, shift) - _square(excess, shift)
    return total


@inner
def penalty_change(tasks: TaskGraph, line: Timeline, margin: int, shift: int) -> int:
    """Return how the transaction changes the penalty.

    The penalty is the sum over positions and devices of the squared positive part of the excess
    plus `margin`, in units of `2**shift` bytes.
    """
    total = change = device = 0
    room = line.excess.shape[1]
    for index in range(line.counts[_BREAKPOINTS] - 1):
        change += line.step[index]
        if change:
            first = _position_from(line.breakpoint[index])
            while first >= (device + 1) * room:
                device += 1
            end = _position_from(line.breakpoint[index + 1]) - device * room
            total += range_penalty(line, device, first - device * room, end, change, margin, shift)
    for index in range(line.counts[EDITS]):
        run = at(line.edited[index])
        for device in range(len(line.excess)):
            for is_added in range(int(line.old_key[index] == 0), 1 + (line.key[run] > 0)):
                key = line.key[run] if is_added else line.old_key[index]
                excess = _excess_at(tasks, line, line.task[run], key, device)
                total += _square(excess + margin, shift) * (2 * is_added - 1)
    return total


@inner
def roll_back(tasks: TaskGraph, line: Timeline) -> None:
    """Undo the transaction."""
    for index in range(line.counts[EDITS] - 1, -1, -1):
        run, old = at(line.edited[at(index)]), line.old_key[at(index)]
        line.num_runs[at(line.task[run])] -= int(line.key[run] > 0) - int(old > 0)
        line.key[run] = old
        if not old:
            _unlink(tasks, line, run)
    _end_transaction(line)


@inner
def commit(tasks: TaskGraph, line: Timeline) -> None:
    """Apply the transaction to `order` and `excess`, and renumber the keys that it shifts."""
    length, edits, room = line.counts[LENGTH], line.counts[EDITS], line.excess.shape[1]
    first, end, growth, placed = length, 0, 0, 0
    for index in range(edits):
        run, old = at(line.edited[index]), line.old_key[index]
        key = line.key[run]
        growth += int(key > 0) - int(old > 0)
        if old:
            first, end = min(first, old >> KEY_BITS), max(end, (old >> KEY_BITS) + 1)
        if key:
            first, end = min(first, _position_from(key)), max(end, _position_from(key))
            slot, placed = placed, placed + 1  # `orphans` now holds the placed runs, sorted by key.
            while slot and line.key[line.orphans[slot - 1]] > key:
                line.orphans[slot], slot = line.orphans[slot - 1], slot - 1
            line.orphans[slot] = run
        else:
            _unlink(tasks, line, run)
    end = length if growth else end
    # The placed runs' excess goes to the end of the scratch rows, which the merge never overtakes.
    for index in range(placed):
        run = line.orphans[index]
        for device in range(len(line.excess)):
            excess = _excess_at(tasks, line, line.task[run], line.key[run], device)
            line.scratch[1 + device, room - placed + index] = excess
    change = device = 0
    for index in range(line.counts[_BREAKPOINTS] - 1):
        change += line.step[index]
        if change:
            begin = _position_from(line.breakpoint[index])
            while begin >= (device + 1) * room:
                device += 1
            stop = _position_from(line.breakpoint[index + 1]) - device * room
            for position in range(at(begin - device * room), at(stop)):
                line.excess[at(device), position] += change
    for device in range(len(line.excess)):
        _merge(line, device, first, end, placed)
    for position in range(at(first), at(end + growth)):
        run = line.order[position] = line.scratch[0, at(position - first)]
        line.key[at(run)] = position << KEY_BITS
    line.counts[LENGTH] = length + growth
    _end_transaction(line)


@inner
def _merge(line: Timeline, device: int, first: int, end: int, placed: int) -> None:
    """Merge the placed runs with the unedited ones, in a row of `excess` and the scratch order."""
    row, count, position = at(1 + device), 0, first
    for index in range(placed + 1):
        stop = _position_from(line.key[line.orphans[index]]) if index < placed else end
        while position < stop:
            run = line.order[at(position)]
            if line.key[at(run)] == position << KEY_BITS:
                line.scratch[0, at(count)] = run
                line.scratch[row, at(count)] = line.excess[at(device), at(position)]
                count += 1
            position += 1
        if index < placed:
            line.scratch[0, at(count)] = line.orphans[index]
            line.scratch[row, at(count)] = line.scratch[row, line.excess.shape[1] - placed + index]
            count += 1
    for index in range(count):
        line.excess[at(device), at(first + index)] = line.scratch[row, index]


@inner
def _end_transaction(line: Timeline) -> None:
    for counter in range(EDITS, _BREAKPOINTS + 1):
        line.counts[counter] = 0
