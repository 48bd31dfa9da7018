"""The annealer's moves, each of which is one transaction on a timeline.

- A *shift* moves one run between its predecessors and its successors.
- An *insertion* repeats the writer of a value just before a read, which frees the value since its
  previous access. Inputs that aren't live there are either kept for longer or recomputed in turn.
- An *advance* moves a repeat to an earlier position, together with the repeats that feed it.
- A *deletion* removes one of a task's several runs.
- An *exchange* is a deletion and an insertion.

After any move, runs whose outputs are no longer read are removed. An insertion that leaves the old
runs unread therefore delays a whole subgraph without repeating anything.
"""

import math
from typing import NamedTuple

from regal_agents.schedulers.recompute.tasks import TaskGraph
from regal_agents.schedulers.recompute.timeline import (
    EDITS,
    KEY_BITS,
    KEY_SPACING,
    LENGTH,
    ORPHANS,
    REFUSED,
    UNDEFINED,
    Timeline,
    add_run,
    at,
    commit,
    move_run,
    neighbours,
    penalty_change,
    range_penalty,
    roll_back,
)
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import RngState, compiled, inner, random_index, random_uniform

SHIFT, INSERT, ADVANCE, DELETE, EXCHANGE = range(5)

MAX_CHAIN = 48
"""The most runs that one insertion adds."""

_TRIES = 6
# Times are accumulated, so a sequence is better only if it is faster by more than rounding errors.
_TOLERANCE = 1e-12


class Schedule(NamedTuple):
    """The parameters of a batch of moves.

    Attributes:
        temperature: The temperature, in units of time.
        weight: The time that one unit of `penalty_change` is worth.
        margin: The bytes below the capacity at which the penalty begins.
        shift: The penalty counts memory in units of `2**shift` bytes.
        keeps_order: Whether the first runs must stay as they are, so that only repeats change.
        cumulative_probs: `[move]` The probability of each kind of move or of an earlier kind.
    """

    temperature: float
    weight: float
    margin: int
    shift: int
    keeps_order: bool
    cumulative_probs: Floats


class Walk(NamedTuple):
    """What the annealer carries from one batch of moves to the next.

    Attributes:
        rng_state: The state of the random number generator.
        times: `[2]` The total time of the current sequence, and of the best one that fits.
        best: The tasks of that best sequence, after their number.
        chain: Working space for the tasks that an insertion has yet to place.
    """

    rng_state: RngState
    times: Floats
    best: Ints
    chain: Ints


@compiled
def run_moves(tasks: TaskGraph, line: Timeline, walk: Walk, schedule: Schedule, count: int) -> None:
    """Try a number of moves, accept each by the Metropolis criterion, and record the best."""
    witness = 0
    for _ in range(count):
        draw, kind = random_uniform(walk.rng_state), 0
        while draw > schedule.cumulative_probs[kind]:
            kind += 1
        _propose(tasks, line, walk, schedule, kind)
        if not line.counts[EDITS]:
            line.counts[REFUSED] = 0
            continue
        time, is_accepted = 0.0, not (line.counts[UNDEFINED] or line.counts[REFUSED])
        for index in range(line.counts[EDITS]):
            run = at(line.edited[index])
            task = at(line.task[run])
            time += tasks.cost[task] * (int(line.key[run] > 0) - int(line.old_key[index] > 0))
            is_accepted &= tasks.repeatable[task] or line.num_runs[task] == 1
            is_accepted &= not schedule.keeps_order or run >= len(tasks.cost)
        if is_accepted:
            rise = time + schedule.weight * penalty_change(
                tasks, line, schedule.margin, schedule.shift
            )
            is_accepted = rise <= 0 or (
                rise < 20 * schedule.temperature
                and rise < -schedule.temperature * math.log(random_uniform(walk.rng_state))
            )
        if not is_accepted:
            roll_back(tasks, line)
            continue
        commit(tasks, line)
        walk.times[0] += time
        if walk.times[0] < walk.times[1] * (1 - _TOLERANCE):
            witness = _record_if_it_fits(line, walk, witness)


@inner
def _record_if_it_fits(line: Timeline, walk: Walk, witness: int) -> int:
    """Return a position that is over the capacity, trying `witness` first, or save the sequence."""
    length = line.counts[LENGTH]
    for device in range(len(line.excess)):
        if witness < length and line.excess[device, at(witness)] > 0:
            return witness
    highest = 0
    for device in range(len(line.excess)):
        for position in range(length):
            if line.excess[device, position] > highest:
                highest, witness = line.excess[device, position], position
    if not highest:
        walk.times[1], walk.best[0] = walk.times[0], length - 1
        for position in range(1, length):
            walk.best[position] = line.task[line.order[position]]
    return witness


@inner
def _propose(tasks: TaskGraph, line: Timeline, walk: Walk, schedule: Schedule, kind: int) -> None:
    """Make the edits of one move. One loop makes them all, so that `move_run` is compiled once."""
    run, key, pending = -1, 0, 0  # The next edit, and the number of tasks in `walk.chain`.
    gap, benefit, area = 0, math.inf, 0.0
    if kind == SHIFT:
        run, key = _choose_shift(tasks, line, walk.rng_state)
    elif kind != INSERT:
        run = _choose_repeat(line, walk.rng_state)
        if run < 0:
            return
    if kind == ADVANCE:
        position = line.key[run] >> KEY_BITS
        gap = max(position - _random_distance(walk.rng_state, position), 1) << KEY_BITS
        walk.chain[0], pending = line.task[run], 1
    elif kind in (INSERT, EXCHANGE):
        walk.chain[0], gap, benefit, area = _choose_insertion(tasks, line, walk.rng_state, schedule)
        if not gap:
            return
        pending = 1
        if kind == EXCHANGE:
            benefit = math.inf
    room = _random_distance(walk.rng_state, MAX_CHAIN) - 1 if pending else 0
    placed = -1  # A run whose inputs have yet to be considered for recomputation.
    while not line.counts[REFUSED]:
        if run >= 0:
            move_run(tasks, line, run, key)
            run = -1
        elif placed >= 0:
            pending, room = _queue_inputs(tasks, line, walk, placed, area, pending, room)
            run, key = _later_run_to_replace(tasks, line, walk.rng_state, placed), 0
            if run < 0 and line.num_runs[line.task[placed]] > 1:
                benefit -= tasks.cost[line.task[placed]]
                line.counts[REFUSED] |= benefit < 0
            placed = -1
        elif pending:
            # The latest task goes first and at the highest key, so that writers precede readers.
            pending, gap = pending - 1, gap - 1
            placed = run = add_run(tasks, line, walk.chain[pending])
            key = gap
        elif line.counts[ORPHANS]:
            line.counts[ORPHANS] -= 1
            orphan = line.orphans[line.counts[ORPHANS]]
            run, key = orphan if _is_unread(tasks, line, orphan) else -1, 0
        else:
            break


@inner
def _random_distance(rng_state: RngState, highest: int) -> int:
    """Draw from 1 to `highest`, with every scale about equally likely."""
    bits = 1
    while highest >> bits:
        bits += 1
    draw = random_uniform(rng_state) * bits
    return min(int((1 << int(draw)) * (1 + draw - int(draw))), highest)


@inner
def _choose_shift(tasks: TaskGraph, line: Timeline, rng_state: RngState) -> tuple[int, int]:
    """Return a run and a new key for it, or -1 for the run if it can't move."""
    length = line.counts[LENGTH]
    position = 1 + random_index(rng_state, 2 * (length - 2))
    is_delayed = position > length - 2
    position -= is_delayed * (length - 2)
    run = at(line.order[at(position)])
    task, key = at(line.task[run]), position << KEY_BITS
    if is_delayed:
        bound = length - 1
        for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
            bound = min(bound, neighbours(line, value, key)[1] >> (KEY_BITS + 1))
        span = bound - position - 1
    else:
        bound = 0
        for edge in range(tasks.read_start[task], tasks.read_start[task + 1]):
            value = at(tasks.reads[at(edge)])
            earliest = key
            for index in range(line.access_start[value], line.access_end[value]):
                access = line.accesses[at(index)]
                if access & 1:
                    earliest = min(earliest, line.key[at(access >> 1)])
                    if line.num_runs[at(tasks.writer[value])] == 1:
                        break
            bound = max(bound, earliest >> KEY_BITS)
        span = position - bound - 1
    if span <= 0:
        return -1, 0
    draw = random_uniform(rng_state)
    distance = min(1 + int(draw * draw * 1.2 * span), span)
    return run, ((position + distance + 1 if is_delayed else position - distance) << KEY_BITS) - 1


@inner
def _choose_repeat(line: Timeline, rng_state: RngState) -> int:
    """Return a run of a task that has several, or -1."""
    for _ in range(_TRIES):
        run: int = line.order[at(1 + random_index(rng_state, line.counts[LENGTH] - 1))]
        if line.num_runs[at(line.task[at(run)])] > 1:
            return run
    return -1


@inner
def _choose_insertion(
    tasks: TaskGraph, line: Timeline, rng_state: RngState, schedule: Schedule
) -> tuple[int, int, float, float]:
    """Choose a read whose value has been idle, and whose writer is worth running again.

    Returns:
        The writer, the key before which to run it or 0 for no move, the most time that the move may
        add, and the product of bytes and keys below which an input is kept instead of recomputed.
    """
    for _ in range(_TRIES):
        position = 1 + random_index(rng_state, line.counts[LENGTH] - 2)
        task, key = at(line.task[at(line.order[at(position)])]), position << KEY_BITS
        reads = tasks.read_start[task + 1] - tasks.read_start[task]
        if not reads:
            continue
        value = at(tasks.reads[at(tasks.read_start[task] + random_index(rng_state, reads))])
        before, writer = neighbours(line, value, key)[0], at(tasks.writer[value])
        first, size = (before >> (KEY_BITS + 1)) + 1, tasks.size[value]
        if not size or first >= position or not (tasks.repeatable[writer] or before & 1):
            continue
        if random_uniform(rng_state) < 0.25:
            position -= _random_distance(rng_state, position - first) - 1
        saved = -schedule.weight * range_penalty(
            line, tasks.location[value], first, position, -size, schedule.margin, schedule.shift
        )
        if saved > 0:
            draw = random_uniform(rng_state)
            area = draw * draw * size * ((position - first) << KEY_BITS)
            benefit = math.inf if before & 1 else saved + 3 * schedule.temperature
            if benefit > tasks.cost[writer]:
                return writer, position << KEY_BITS, benefit, area
        break
    return 0, 0, 0.0, 0.0


@inner
def _queue_inputs(
    tasks: TaskGraph, line: Timeline, walk: Walk, run: int, area: float, pending: int, room: int
) -> tuple[int, int]:
    """Add to the sorted chain the writers of those inputs that only a new run keeps live."""
    task, key = at(line.task[run]), line.key[run]
    for edge in range(tasks.read_start[task], tasks.read_start[task + 1] if room else 0):
        value = at(tasks.reads[at(edge)])
        before, after = neighbours(line, value, key)
        writer = at(tasks.writer[value])
        is_costly = after & 1 and float(tasks.size[value]) * (key - (before >> 1)) > area
        if not (room and (before < 2 or (is_costly and (tasks.repeatable[writer] or before & 1)))):
            continue
        slot = pending
        while slot and walk.chain[slot - 1] > writer:
            slot -= 1
        if not slot or walk.chain[slot - 1] != writer:
            for index in range(slot, pending + 1):
                walk.chain[index], writer = writer, walk.chain[index]
            pending, room = pending + 1, room - 1
    return pending, room


@inner
def _later_run_to_replace(tasks: TaskGraph, line: Timeline, rng_state: RngState, run: int) -> int:
    """Usually return the next run of a new run's task, if no read comes first, and otherwise -1."""
    task = line.task[run]
    # The next run is found as the next write of the task's first value, so it must have one.
    if line.num_runs[task] == 1 or tasks.write_start[task] == tasks.write_start[task + 1]:
        return -1
    after = neighbours(line, tasks.write_start[task], line.key[run])[1]
    position = after >> (KEY_BITS + 1)
    if not after & 1 or position >= line.counts[LENGTH] or (after >> 1) & (KEY_SPACING - 1):
        return -1
    later: int = line.order[position]
    return later if random_uniform(rng_state) < 0.7 else -1


@inner
def _is_unread(tasks: TaskGraph, line: Timeline, run: int) -> bool:
    """Return whether a run is still in the sequence, and other runs of its task make it useless."""
    task, key = line.task[run], line.key[run]
    if not key or key & (KEY_SPACING - 1) or line.num_runs[task] == 1:
        return False
    for value in range(tasks.write_start[task], tasks.write_start[task + 1]):
        before, after = neighbours(line, value, key)
        if not after & 1 and (tasks.size[value] or before < 2):
            return False
    return True
