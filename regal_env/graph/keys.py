"""Random keys: turning them into plans, and costing them a batch at a time.

A row holds a key per op and device, then a priority per op, then a priority per tensor and device.
An op goes to the device of its highest key. Each needed send is a step of its own, and the ready
step of highest priority goes next. Ties go to the key that comes first in the row.
"""

from typing import NamedTuple

import numpy as np

from regal_env.core.problem import Bools, Floats, Ints
from regal_env.graph.jit import compiled
from regal_env.graph.simulator import (
    Simulation,
    Steps,
    max_steps,
    new_simulation,
    new_steps,
    simulate_memory,
    simulate_time,
)
from regal_env.graph.tables import Tables

# A heap entry is one integer, a priority above the slot that it came from: a comparison is then one
# instruction. Priorities are told apart down to 2**-(62 - bits of a slot), 2**-40 at 4M slots.
_ENTRY_BITS = 62


class _Decoder(NamedTuple):
    """Working arrays. A slot is a priority's position: an op, or after them a tensor and device."""

    waiting: Ints  # [op] inputs and control inputs that it still lacks
    queued: Bools  # [tensor, device] whether the send is in the heap; all false between rows
    heap: Ints  # [step + 1] the ready steps
    steps: Steps
    slot_bits: int


def count_keys(tables: Tables) -> int:
    ops, devices = tables.cost.shape
    return int(ops * devices + ops + len(tables.size) * devices)


def decode_keys(tables: Tables, row: Floats) -> Steps:
    """The plan of one row."""
    decoder = _new_decoder(tables)
    count = _decode(tables, row, new_simulation(tables).machine.placement, decoder)
    return Steps(decoder.steps.item[:count], decoder.steps.device[:count])


def cost_keys(tables: Tables, rows: Floats, *, time: bool, memory: bool) -> tuple[Floats, Ints]:
    """Each row's runtime and peak memory, or zeros for the one that isn't asked for."""
    runtimes, peaks = np.zeros(len(rows)), np.zeros(len(rows), dtype=np.int64)
    decoder, simulation = _new_decoder(tables), new_simulation(tables)
    _cost_rows(tables, rows, decoder, simulation, time, memory, runtimes, peaks)
    return runtimes, peaks


def _new_decoder(tables: Tables) -> _Decoder:
    ops, devices = tables.cost.shape
    return _Decoder(
        waiting=np.zeros(ops, dtype=np.int64),
        queued=np.zeros((len(tables.size), devices), dtype=np.bool_),
        heap=np.zeros(max_steps(tables) + 1, dtype=np.int64),
        steps=new_steps(tables),
        slot_bits=int(ops + len(tables.size) * devices).bit_length(),
    )


@compiled
def _cost_rows(
    tables: Tables,
    rows: Floats,
    decoder: _Decoder,
    simulation: Simulation,
    time: bool,
    memory: bool,
    runtimes: Floats,
    peaks: Ints,
) -> None:
    for row in range(len(rows)):
        count = _decode(tables, rows[row], simulation.machine.placement, decoder)
        steps = Steps(decoder.steps.item[:count], decoder.steps.device[:count])
        if time:
            runtimes[row] = simulate_time(tables, steps, simulation)
        if memory:
            peaks[row] = simulate_memory(tables, steps, simulation)


@compiled
def _decode(tables: Tables, row: Floats, placement: Ints, decoder: _Decoder) -> int:
    """Fill `placement` and the decoder's steps, and return how many steps there are."""
    num_ops, num_devices = tables.cost.shape
    priorities = row[num_ops * num_devices :]
    ready = 0
    for op in range(num_ops):
        placement[op] = _highest(row[op * num_devices : (op + 1) * num_devices])
        inputs = tables.input_start[op + 1] - tables.input_start[op]
        decoder.waiting[op] = inputs + tables.control_start[op + 1] - tables.control_start[op]
        if decoder.waiting[op] == 0:
            ready = _push(decoder, ready, priorities, op)

    count = 0
    while ready:
        slot = _pop(decoder, ready)
        if slot < num_ops:
            item, device = slot, placement[slot]
            ready = _after_op(tables, placement, decoder, ready - 1, priorities, slot)
        else:
            tensor, device = divmod(slot - num_ops, num_devices)
            item = num_ops + tensor
            ready = _after_send(tables, placement, decoder, ready - 1, priorities, tensor, device)
        decoder.steps.item[count], decoder.steps.device[count] = item, device
        count += 1
    return count


@compiled
def _highest(keys: Floats) -> int:
    best = 0
    for index in range(1, len(keys)):
        best = index if keys[index] > keys[best] else best
    return best


@compiled
def _after_op(
    tables: Tables, placement: Ints, decoder: _Decoder, ready: int, priorities: Floats, op: int
) -> int:
    """Queue the steps that an op makes ready, and return the heap's new size."""
    num_ops, num_devices = tables.cost.shape
    for edge in range(tables.follower_start[op], tables.follower_start[op + 1]):
        ready = _satisfy(decoder, ready, priorities, tables.followers[edge])
    for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
        for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
            consumer = tables.consumers[edge]
            device = placement[consumer]
            if device == placement[op]:
                ready = _satisfy(decoder, ready, priorities, consumer)
            elif not decoder.queued[tensor, device]:
                decoder.queued[tensor, device] = True
                ready = _push(decoder, ready, priorities, num_ops + tensor * num_devices + device)
    return ready


@compiled
def _after_send(
    tables: Tables,
    placement: Ints,
    decoder: _Decoder,
    ready: int,
    priorities: Floats,
    tensor: int,
    device: int,
) -> int:
    """Queue the ops that a send makes ready, and return the heap's new size."""
    decoder.queued[tensor, device] = False
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        if placement[tables.consumers[edge]] == device:
            ready = _satisfy(decoder, ready, priorities, tables.consumers[edge])
    return ready


@compiled
def _satisfy(decoder: _Decoder, ready: int, priorities: Floats, op: int) -> int:
    decoder.waiting[op] -= 1
    return _push(decoder, ready, priorities, op) if decoder.waiting[op] == 0 else ready


@compiled
def _push(decoder: _Decoder, size: int, priorities: Floats, slot: int) -> int:
    """Add a slot to a max-heap of `size` entries, and return the new size."""
    heap, bits = decoder.heap, decoder.slot_bits
    rank = int(priorities[slot] * (1 << (_ENTRY_BITS - bits)))
    entry = (rank << bits) | ((1 << bits) - 1 - slot)
    hole = size
    while hole and heap[(hole - 1) >> 1] < entry:
        heap[hole] = heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap[hole] = entry
    return size + 1


@compiled
def _pop(decoder: _Decoder, size: int) -> int:
    """Take the slot of highest priority from a heap of `size` entries."""
    heap, slot_mask = decoder.heap, (1 << decoder.slot_bits) - 1
    top, last = heap[0], heap[size - 1]
    hole, child = 0, 1
    while child < size - 1:
        # The right child may be `last` in its old place, which ends the loop as it should.
        child += heap[child + 1] > heap[child]
        if heap[child] <= last:
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = last
    slot: int = slot_mask - (top & slot_mask)
    return slot
