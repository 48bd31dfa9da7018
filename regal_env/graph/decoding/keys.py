"""Decoding random keys to plans, encoding plans as keys, and evaluating batches of keys.

`KeyLayout` describes a row of keys. A pinned op runs on its pinned device. Any other op runs on the
device for which the first op of its colocation group has the highest key. The ops, and the sends
that this placement needs, are then ordered by list scheduling: the ready step of highest priority
goes next. The key that comes first in the row wins a tie.
"""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import building_block, compiled, inner, unchecked
from regal_env._jit.intrinsics import nonnegative, select
from regal_env.core.errors import InputError
from regal_env.graph.decoding.adjacency import DecoderAdjacency, Indices, build_adjacency
from regal_env.graph.decoding.layout import (
    KeyLayout,
    device_key,
    key_layout,
    priority_key,
    send_key,
)
from regal_env.graph.decoding.ready_queue import ReadyQueue, bucket_of, insert, new_queue, pop_max
from regal_env.graph.sim.simulator import Simulation, new_simulation, simulate_memory, simulate_time
from regal_env.graph.sim.steps import Steps, check_steps, is_run, new_steps, sent_tensor
from regal_env.graph.sim.tables import Tables


class Decoder(NamedTuple):
    """The arrays that `decode_row` uses for one problem. `new_decoder` allocates them.

    A node is an op, or a possible send of a tensor to a device.

    Attributes:
        layout: The layout of the problem's rows of keys.
        adjacency: The dependencies between nodes.
        in_degree: `[node]` The number of predecessors that haven't been scheduled yet.
        device: `[node]` The device on which an op runs, or to which a tensor is sent.
        bucket: `[node]` The bucket of `queue` that the node's priority falls in.
        newly_ready: The nodes that the most recent step made ready.
        queue: The priority queue of ready nodes.
        steps: The decoded plan, followed by unused entries.
    """

    layout: KeyLayout
    adjacency: DecoderAdjacency
    in_degree: Indices
    device: Indices
    bucket: Indices
    newly_ready: Indices
    queue: ReadyQueue
    steps: Steps


def new_decoder(tables: Tables) -> Decoder:
    """Allocate the arrays that `decode_row` needs.

    Args:
        tables: The problem's arrays.

    Returns:
        A decoder for this problem, which one thread at a time can use for any number of rows.
    """
    adjacency = build_adjacency(tables)
    return Decoder(
        layout=key_layout(tables),
        adjacency=adjacency,
        in_degree=np.empty_like(adjacency.in_degree),
        device=adjacency.device.copy(),
        bucket=np.empty_like(adjacency.item),
        newly_ready=np.empty_like(adjacency.in_degree),
        queue=new_queue(len(adjacency.in_degree)),
        steps=new_steps(tables),
    )


class KeyEvaluator:
    """Decodes and simulates rows of keys for one problem. It isn't thread-safe.

    It builds all of its arrays from the tables, so compiled code can use them without checks.

    Args:
        tables: The problem's arrays.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._decoder, self._simulation = new_decoder(tables), new_simulation(tables)

    def decode(self, row: Floats) -> Steps:
        """Return the plan of one row of keys, in new arrays."""
        decoder = self._decoder
        count = _decode_row(self._tables, row, self._simulation.machine.placement, decoder)
        return Steps(decoder.steps.item[:count].copy(), decoder.steps.device[:count].copy())

    def evaluate(
        self, rows: Floats, runtimes: Floats, peaks: Ints, *, time: bool, memory: bool
    ) -> None:
        """Decode and simulate a batch of rows.

        Args:
            rows: `[row, key]` The keys.
            runtimes: `[row]` Receives each plan's runtime.
            peaks: `[row, device]` Receives each plan's peak memory.
            time: Whether runtimes are needed. Overlapped transfers always compute them.
            memory: Whether peak memories are needed.
        """
        count, layout = len(runtimes), self._decoder.layout
        if rows.shape != (count, layout.size) or peaks.shape != (count, layout.num_devices):
            raise InputError("the shapes of the keys, runtimes and peaks don't match the problem")
        passes = time or self._tables.overlapped, memory
        _evaluate(self._tables, rows, self._decoder, self._simulation, *passes, runtimes, peaks)


@compiled
def encode_steps(tables: Tables, steps: Steps, row: Floats) -> None:
    """Write the random keys that decode to a plan, except for any send that no op needs.

    Args:
        tables: The problem's arrays.
        steps: The steps of a valid plan.
        row: An array of at least `problem.num_keys` floats, which receives the keys.
    """
    layout = key_layout(tables)
    check_steps(tables, steps)
    if len(row) < layout.size:
        raise InputError("the row is shorter than the problem's num_keys")
    row[:], gap = 0.0, 1 / (len(steps.item) + 1)
    for step in range(len(steps.item)):
        item, device = steps.item[step], steps.device[step]
        if is_run(tables, item):
            row[device_key(layout, item, device)] = 1.0
            key = priority_key(layout, item)
        else:
            key = send_key(layout, sent_tensor(tables, item), device)
        row[key] = 1.0 - (step + 1) * gap


@compiled
def _evaluate(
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
    """Decode a row of random keys to a plan, by Kahn's topological sort with a priority queue.

    Args:
        tables: The problem's arrays.
        row: The keys, each between 0 and 1.
        placement: `[op]` Receives each op's device.
        decoder: The result of `new_decoder(tables)`. Its `steps` receive the plan.

    Returns:
        The number of steps in the plan.

    Examples:
        >>> from regal_env import Graph, GraphProblem, Op
        >>> tables = GraphProblem(Graph([Op(0), Op(1)]), devices=2).tables
        >>> row = key_layout(tables).join([[0, 1], [1, 0]], [0.2, 0.8], 0.0)
        >>> decoder, placement = new_decoder(tables), np.empty(2, dtype=np.int64)
        >>> count = decode_row(tables, row, placement, decoder)
        >>> decoder.steps.item[:count].tolist(), placement.tolist()
        ([1, 0], [1, 0])
    """
    layout = key_layout(tables)
    if decoder.layout != layout or len(row) < layout.size:
        raise InputError("the decoder or the row of keys was made for a different problem")
    priorities, graph, queue = row[layout.priority_start :], decoder.adjacency, decoder.queue
    in_degree, ready = decoder.in_degree, decoder.newly_ready
    device_of, bucket = decoder.device, decoder.bucket
    for node in range(len(in_degree)):
        in_degree[node] = graph.in_degree[node]
    for node in range(len(bucket)):
        bucket[node] = bucket_of(priorities[node])
    num_ready = 0
    for op in range(layout.num_ops):
        placement[op] = device_from_keys(tables, layout, row, op)
        device_of[op], ready[nonnegative(num_ready)] = placement[op], op
        num_ready += in_degree[op] == 0

    # The main loop records only each step's node, so that its variables all fit in registers.
    # Whether an edge crosses devices, and whether it makes its target ready, are unpredictable.
    # Both are handled without branches, because mispredictions would take most of the time.
    order, targets, first_send = decoder.steps.item, graph.targets, np.uint32(layout.num_ops)
    count = summary = 0
    while True:
        for index in range(num_ready):
            summary = insert(queue, priorities, ready[index], bucket[ready[index]], summary)
        if not summary:
            break
        best, summary = pop_max(queue, priorities, summary)
        order[nonnegative(count)], count, device, num_ready = best, count + 1, device_of[best], 0
        edge, end = nonnegative(graph.start[best]), nonnegative(graph.start[best + 1])
        while edge < end:
            consumer, remote = targets[edge], targets[edge + 1]
            receiver, edge = device_of[consumer], nonnegative(edge + 2)
            if_remote = np.uint32(remote + select(remote >= first_send, receiver, np.uint32(0)))
            target = select(receiver == device, consumer, if_remote)
            in_degree[target] = remaining = np.uint32(in_degree[target] - 1)
            ready[nonnegative(num_ready)] = target
            num_ready += remaining == 0
    for step in range(count):
        best = np.uint32(order[step])
        decoder.steps.item[step], decoder.steps.device[step] = graph.item[best], device_of[best]
    return count


_decode_row = unchecked(decode_row)


@inner
def device_from_keys(tables: Tables, layout: KeyLayout, row: Floats, op: int) -> int:
    """Return an op's pinned device, or else the one for which its group has the highest key."""
    first_key, pinned = device_key(layout, tables.leader[op], 0), tables.pinned[op]
    return _argmax(row, first_key, layout.num_devices) if pinned < 0 else int(pinned)


@inner
def _argmax(keys: Floats, first: int, count: int) -> int:
    """Return the position of the first maximum in `keys[first : first + count]`."""
    best, highest = 0, keys[nonnegative(first)]
    for index in range(1, count):
        key = keys[nonnegative(first + index)]
        best, highest = select(key > highest, index, best), max(highest, key)
    return best
