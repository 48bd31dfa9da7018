"""Random keys: turning them into plans and back, and costing them a batch at a time.

A row holds a key per op and device, then a priority per op, then a priority per tensor and device.
An op goes to its pinned device, or else to that of the highest key of its group's first op. Each
needed send is a step of its own, and the ready step of highest priority goes next. Ties go to the
key that comes first in the row.
"""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import building_block, compiled, inner, unchecked
from regal_env._jit.intrinsics import nonnegative, select
from regal_env.core.errors import InputError
from regal_env.graph.decoding.adjacency import Indices, Wiring, wire
from regal_env.graph.decoding.ready_queue import ReadyQueue, bucket_of, new_queue, put, take
from regal_env.graph.sim.simulator import (
    Simulation,
    Steps,
    check_steps,
    new_simulation,
    new_steps,
    simulate_memory,
    simulate_time,
)
from regal_env.graph.sim.tables import Tables


class Decoder(NamedTuple):
    """Working arrays. `Wiring` says what a slot is."""

    wiring: Wiring
    waiting: Indices  # [slot] the steps that it still waits for
    device: Indices  # [slot]
    bucket: Indices  # [slot] in the queue
    unlocked: Indices  # the slots that the last step made ready
    queue: ReadyQueue
    steps: Steps


def count_keys(tables: Tables) -> int:
    ops, devices = tables.cost.shape
    return int(ops * devices + ops + len(tables.size) * devices)


def decode_keys(tables: Tables, decoder: Decoder, row: Floats) -> Steps:
    """The plan of one row."""
    if row.shape != (count_keys(tables),) or len(decoder.bucket) != len(row) - tables.cost.size:
        raise InputError("the row of keys or the decoder doesn't fit the tables")
    count = _decode_row(tables, row, np.empty(len(tables.cost), dtype=np.int64), decoder)
    return Steps(decoder.steps.item[:count], decoder.steps.device[:count])


class KeyCoster:
    """Costs rows of keys, in working arrays of its own. It serves one thread at a time."""

    def __init__(self, tables: Tables, wiring: Wiring | None = None) -> None:
        self._tables, self._num_keys = tables, count_keys(tables)
        self._working = new_decoder(tables, wiring), new_simulation(tables)

    def cost(
        self, rows: Floats, runtimes: Floats, peaks: Ints, *, time: bool, memory: bool
    ) -> None:
        """Fill in runtimes [row] and peak memories [row, device], as far as they are needed."""
        count, devices = len(runtimes), self._tables.cost.shape[1]
        if rows.shape != (count, self._num_keys) or peaks.shape != (count, devices):
            raise InputError("the keys, runtimes and peaks don't fit the tables or each other")
        needs = time or self._tables.overlapped, memory
        _cost_rows(self._tables, rows, *self._working, *needs, runtimes, peaks)


@compiled
def encode_steps(tables: Tables, steps: Steps, row: Floats) -> None:
    """Fill a row with keys that decode to these steps, less any send that no consumer needs."""
    num_ops, num_devices = tables.cost.shape
    check_steps(tables, steps)
    if len(row) < num_ops * num_devices + num_ops + len(tables.size) * num_devices:
        raise InputError("the row is shorter than the problem's num_keys")
    for key in range(len(row)):
        row[key] = 0.0
    priorities, gap = row[num_ops * num_devices :], 1 / (len(steps.item) + 1)
    for step in range(len(steps.item)):
        item, device = steps.item[step], steps.device[step]
        if item < num_ops:
            row[item * num_devices + device] = 1.0
        else:
            item = num_ops + (item - num_ops) * num_devices + device
        priorities[item] = 1.0 - (step + 1) * gap


def new_decoder(tables: Tables, wiring: Wiring | None = None) -> Decoder:
    wiring = wiring or wire(tables)
    return Decoder(
        wiring=wiring,
        waiting=np.empty_like(wiring.waiting),
        device=wiring.device.copy(),
        bucket=np.empty_like(wiring.item),
        unlocked=np.empty_like(wiring.waiting),
        queue=new_queue(len(wiring.waiting)),
        steps=new_steps(tables),
    )


@compiled
def _cost_rows(
    tables: Tables,
    rows: Floats,
    decoder: Decoder,
    simulation: Simulation,
    time: bool,
    memory: bool,
    runtimes: Floats,
    peaks: Ints,
) -> None:
    machine = simulation.machine
    for row in range(len(rows)):
        count = decode_row(tables, rows[row], machine.placement, decoder)
        steps = Steps(decoder.steps.item[:count], decoder.steps.device[:count])
        if time:
            runtimes[row] = simulate_time(tables, steps, simulation)
        if memory:
            simulate_memory(tables, steps, simulation)
            for device in range(peaks.shape[1]):
                peaks[row, device] = machine.most_held[device] + machine.persistent[device]


@building_block
def decode_row(tables: Tables, row: Floats, placement: Ints, decoder: Decoder) -> int:
    """Fill `placement` and the decoder's steps, and return how many steps there are.

    Whether an edge crosses devices, and whether it is the last that its op waits for, are coin
    flips. They enter as arithmetic, because as branches they would take most of the time.
    """
    num_ops, num_devices = tables.cost.shape
    priorities, waiting, unlocked = row[num_ops * num_devices :], decoder.waiting, decoder.unlocked
    wiring, device_of, bucket, queue = decoder.wiring, decoder.device, decoder.bucket, decoder.queue
    for slot in range(len(waiting)):
        waiting[slot] = wiring.waiting[slot]
    for slot in range(len(bucket)):
        bucket[slot] = bucket_of(priorities[slot])
    fresh = 0
    for op in range(num_ops):
        first_key, pinned = tables.leader[op] * num_devices, tables.pinned[op]
        placement[op] = _highest(row, first_key, num_devices) if pinned < 0 else pinned
        device_of[op], unlocked[nonnegative(fresh)] = placement[op], op
        fresh += waiting[op] == 0

    # The loop notes only each step's slot, so that all it needs stays in registers.
    slots, links, first_send = decoder.steps.item, wiring.links, np.uint32(num_ops)
    count = words = 0
    while True:
        for index in range(fresh):
            words = put(queue, priorities, unlocked[index], bucket[unlocked[index]], words)
        if not words:
            break
        taken, words = take(queue, priorities, words)
        slots[nonnegative(count)], count, device, fresh = taken, count + 1, device_of[taken], 0
        link, end = nonnegative(wiring.start[taken]), nonnegative(wiring.start[taken + 1])
        while link < end:
            consumer, instead = links[link], links[link + 1]
            there, link = device_of[consumer], nonnegative(link + 2)
            elsewhere = np.uint32(instead + select(instead >= first_send, there, np.uint32(0)))
            target = select(there == device, consumer, elsewhere)
            waiting[target] = lacking = np.uint32(waiting[target] - 1)
            unlocked[nonnegative(fresh)] = target
            fresh += lacking == 0
    for step in range(count):
        taken = np.uint32(slots[step])
        decoder.steps.item[step], decoder.steps.device[step] = wiring.item[taken], device_of[taken]
    return count


_decode_row = unchecked(decode_row)


@inner
def _highest(keys: Floats, first: int, count: int) -> int:
    best, highest = 0, keys[nonnegative(first)]
    for index in range(1, count):
        key = keys[nonnegative(first + index)]
        best, highest = select(key > highest, index, best), max(highest, key)
    return best
