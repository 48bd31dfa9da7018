"""A plan as a sequence of steps with a cursor, which makes evaluating a local change cheap.

Times and memory use both follow max-plus recurrences along the sequence. The steps before the
cursor therefore have *heads*: their finish times, and the peak memory so far. The steps from the
cursor on have *tails*: the longest path to the end of the plan, and the most by which memory use
will still rise. A change to a span that starts at the cursor is evaluated by simulating only that
span, from the heads to the tails. Moving the cursor costs one step's simulation per position.

A step's index is its op or, for a send, `send_index`. Memory follows the order of the sequence.
That is exact under blocking transfers, and an estimate under overlapped and queued ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_agents.schedulers.local_search.model import SearchModel
from regal_env.graph.builders import (
    Steps,
    Tables,
    is_final_output,
    is_run,
    max_steps,
    send_item,
    sent_tensor,
    transfer_time,
)
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.jit import compiled, inner, nonnegative

NO_POSITION = -1
"""The position of a static op, and of a send that isn't in the plan."""

# The fields of one step are adjacent, because a move reads few steps and most of their fields.
STEP = np.dtype(
    [
        ("duration", np.float64),
        ("finish", np.float64),
        ("tail", np.float64),  # The longest path from the step's start to the end of the plan.
        ("first_resource", np.int64),
        ("second_resource", np.int64),
        ("device", np.int64),  # The device that runs the op, or receives the tensor.
        ("source", np.int64),  # The device that runs the op, or sends the tensor.
        ("tensor", np.int64),
        ("allocated", np.float64),  # The bytes allocated on `device` when the step starts.
        ("freed", np.float64),  # The bytes freed on `source` when the step ends.
        # The values that the step replaced in the cursor's state, which restore it on the way back.
        ("saved_first", np.float64),
        ("saved_second", np.float64),
        ("saved_device", np.float64),
        ("saved_source", np.float64),
        ("position", np.int64),
        # The values that a pending move would give. They equal the current ones between moves.
        ("key", np.float64),
        ("new_source", np.int64),
        ("new_freed", np.float64),
        ("is_changed", np.int64),
    ]
)


class Sequence(NamedTuple):
    """A plan, with the heads and tails at a cursor.

    Attributes:
        steps: `[step]` A `STEP` record for each op, and for each possible send.
        order: `[position]` The steps of the plan, without the static ops.
        length: `[1]` The number of entries in use in `order`.
        cursor: `[1]` The number of steps that have heads.
        targets: `[tensor]` A bit mask of the devices to which the tensor is sent.
        last_use: `[tensor, device]` The step that frees the device's copy of the tensor.
        persistent: `[device]` The persistent bytes.
        clock: `[resource]` The time at which the resource is free, at the cursor.
        tail: `[resource]` The tail of the resource's first step from the cursor on.
        held: `[device]` The bytes in use at the cursor, without persistent memory.
        peak: `[device]` The highest value of `held` before the cursor.
        rise: `[device]` The most by which `held` will exceed its value at the cursor.
    """

    steps: NDArray[Any]
    order: Ints
    length: Ints
    cursor: Ints
    targets: Ints
    last_use: Ints
    persistent: Floats
    clock: Floats
    tail: Floats
    held: Floats
    peak: Floats
    rise: Floats


def new_sequence(tables: Tables, model: SearchModel) -> Sequence:
    """Allocate a sequence that can hold any plan of a problem. `load_plan` fills it."""
    (ops, devices), tensors = tables.cost.shape, len(tables.size)
    steps = np.zeros(ops + tensors * devices, dtype=STEP)
    steps["tensor"][ops:], steps["device"][ops:] = np.divmod(np.arange(tensors * devices), devices)
    steps["allocated"][:ops] = tables.output_size + tables.temporary
    steps["allocated"][ops:] = tables.sent_size.repeat(devices)
    steps["position"] = steps["key"] = NO_POSITION
    order, length, cursor, targets = (
        np.zeros(size, dtype=np.int64) for size in (max_steps(tables), 1, 1, tensors)
    )
    last_use = np.zeros((tensors, devices), dtype=np.int64)
    persistent, held, peak, rise = np.zeros((4, devices))
    clock, tail = np.zeros((2, model.num_resources))
    return Sequence(
        steps, order, length, cursor, targets, last_use, persistent, clock, tail, held, peak, rise
    )


def plan_steps(tables: Tables, sequence: Sequence, static_ops: Ints) -> Steps:
    """Return the sequence's plan, which starts with the static ops in the given order."""
    indices = np.concatenate((static_ops, sequence.order[: sequence.length[0]]))
    sends = send_item(tables, sequence.steps["tensor"][indices])
    items = np.where(indices < len(tables.cost), indices, sends)
    return Steps(items, sequence.steps["device"][indices])


@inner
def send_index(tables: Tables, tensor: int, device: int) -> int:
    """Return the index in `Sequence.steps` of the send of a tensor to a device."""
    return nonnegative(len(tables.cost) + tensor * tables.cost.shape[1] + device)


@inner
def copy_size(tables: Tables, tensor: int, home: int, device: int) -> float:
    """Return the bytes that the last use of a tensor on a device frees."""
    if device != home:
        return float(tables.sent_size[tensor])
    return 0.0 if is_final_output(tables, tensor) else float(tables.size[tensor])


@inner
def set_source(tables: Tables, model: SearchModel, step: Any, index: int, source: int) -> None:
    """Set the device that runs an op or sends a tensor, and the fields that follow from it."""
    step["source"] = source
    if index < len(tables.cost):
        step["device"] = step["first_resource"] = step["second_resource"] = source
        step["duration"] = tables.cost[index, source]
    else:
        step["first_resource"] = model.send_resources[source, step["device"], 0]
        step["second_resource"] = model.send_resources[source, step["device"], 1]
        step["duration"] = transfer_time(tables, step["tensor"], source, step["device"])


@compiled
def load_plan(tables: Tables, model: SearchModel, plan: Steps, sequence: Sequence) -> None:
    """Fill a sequence with a valid plan that makes no needless send, and rewind its cursor."""
    steps, length = sequence.steps, 0
    for index in sequence.order[: sequence.length[0]]:
        steps[index]["position"] = steps[index]["key"] = NO_POSITION
        steps[index]["freed"] = steps[index]["new_freed"] = 0.0
    for device in range(len(sequence.held)):
        sequence.persistent[device] = sequence.held[device] = 0.0
        sequence.peak[device] = sequence.rise[device] = 0.0
    for resource in range(len(sequence.clock)):
        sequence.clock[resource] = sequence.tail[resource] = 0.0
    for number in range(len(plan.item)):
        index = _load_step(tables, model, sequence, plan.item[number], plan.device[number])
        if index >= len(tables.cost) or not model.is_static[index]:
            steps[index]["position"] = steps[index]["key"] = length
            sequence.order[length], length = index, length + 1
    for tensor in range(len(tables.size)):
        home = steps[tables.producer[tensor]]["device"]
        for device in range(len(sequence.held)):
            if device == home or sequence.targets[tensor] >> device & 1:
                step = steps[sequence.last_use[tensor, device]]
                step["freed"] += copy_size(tables, tensor, home, device)
                step["new_freed"] = step["freed"]
    sequence.length[0], sequence.cursor[0] = length, 0
    for position in range(length - 1, -1, -1):
        push_tail(tables, model, sequence, sequence.order[position])


@inner
def _load_step(
    tables: Tables, model: SearchModel, sequence: Sequence, item: int, device: int
) -> int:
    """Record a step's device and its uses of tensors, and return its index."""
    index, source, freed = item, device, 0.0
    if is_run(tables, item):
        freed = tables.temporary[item]
        sequence.persistent[device] += tables.persistent[item]
        for edge in range(tables.input_start[item], tables.input_start[item + 1]):
            sequence.last_use[tables.inputs[edge], device] = item
        for tensor in range(tables.output_start[item], tables.output_start[item + 1]):
            sequence.last_use[tensor, device], sequence.targets[tensor] = item, 0
    else:
        tensor = sent_tensor(tables, item)
        index = send_index(tables, tensor, device)
        source = sequence.steps[tables.producer[tensor]]["device"]
        sequence.last_use[tensor, source] = index
        sequence.targets[tensor] |= 1 << device
    step = sequence.steps[index]
    set_source(tables, model, step, index, source)
    step["new_source"], step["freed"], step["new_freed"] = source, freed, freed
    return index


@inner
def run_step(tables: Tables, sequence: Sequence, clock: Floats, index: int) -> None:
    """Set a step's finish time from `clock` and its predecessors, and advance `clock`."""
    steps = sequence.steps
    step = steps[index]
    first, second = nonnegative(step["first_resource"]), nonnegative(step["second_resource"])
    start = max(clock[first], clock[second])
    if index < len(tables.cost):
        for edge in range(tables.control_start[index], tables.control_start[index + 1]):
            start = max(start, steps[nonnegative(tables.controls[nonnegative(edge)])]["finish"])
        if tables.overlapped:
            for edge in range(tables.input_start[index], tables.input_start[index + 1]):
                tensor = nonnegative(tables.inputs[nonnegative(edge)])
                if sequence.targets[tensor] >> first & 1:
                    start = max(start, steps[send_index(tables, tensor, first)]["finish"])
    elif tables.overlapped:
        start = max(start, steps[tables.producer[step["tensor"]]]["finish"])
    clock[first] = clock[second] = step["finish"] = start + step["duration"]
    clock[nonnegative(len(clock) - 1)] = 0.0


@inner
def successor_tail(
    tables: Tables, model: SearchModel, sequence: Sequence, index: int, first: int
) -> float:
    """Return the longest tail among a step's successors at position `first` or later.

    Successors that share a resource with the step may be left out.
    """
    steps, longest = sequence.steps, 0.0
    if index < len(tables.cost):
        for edge in range(model.controlled_start[index], model.controlled_start[index + 1]):
            other = steps[nonnegative(model.controlled[nonnegative(edge)])]
            if other["position"] >= first:
                longest = max(longest, other["tail"])
        if tables.overlapped:
            for tensor in range(tables.output_start[index], tables.output_start[index + 1]):
                targets, send = sequence.targets[nonnegative(tensor)], send_index(tables, tensor, 0)
                while targets:
                    if targets & 1 and steps[send]["position"] >= first:
                        longest = max(longest, steps[send]["tail"])
                    targets, send = targets >> 1, send + 1
    elif tables.overlapped:
        tensor, device = steps[index]["tensor"], steps[index]["device"]
        for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
            other = steps[nonnegative(tables.consumers[nonnegative(edge)])]
            if other["device"] == device and other["position"] >= first:
                longest = max(longest, other["tail"])
    return longest


@inner
def push_tail(tables: Tables, model: SearchModel, sequence: Sequence, index: int) -> None:
    """Extend the tails backwards by one step."""
    step, tail, rise = sequence.steps[nonnegative(index)], sequence.tail, sequence.rise
    first, second = nonnegative(step["first_resource"]), nonnegative(step["second_resource"])
    device, source = nonnegative(step["device"]), nonnegative(step["source"])
    step["saved_first"], step["saved_second"] = tail[first], tail[second]
    step["saved_device"], step["saved_source"] = rise[device], rise[source]
    after = successor_tail(tables, model, sequence, nonnegative(index), 0)
    longest = step["duration"] + max(after, max(tail[first], tail[second]))
    tail[first] = tail[second] = step["tail"] = longest
    tail[nonnegative(len(tail) - 1)] = 0.0
    rise[source] = max(rise[source] - step["freed"], 0.0)
    rise[device] += step["allocated"]


@inner
def pop_tail(step: Any, tail: Floats, rise: Floats) -> None:
    """Undo `push_tail` in the given arrays."""
    tail[nonnegative(step["first_resource"])] = step["saved_first"]
    tail[nonnegative(step["second_resource"])] = step["saved_second"]
    rise[nonnegative(step["device"])] = step["saved_device"]
    rise[nonnegative(step["source"])] = step["saved_source"]


@inner
def seek(tables: Tables, model: SearchModel, sequence: Sequence, target: int) -> int:
    """Move the cursor to a position, and return the number of steps that it passed."""
    clock, held, peak, cursor = sequence.clock, sequence.held, sequence.peak, sequence.cursor[0]
    for position in range(cursor, target):
        index = nonnegative(sequence.order[nonnegative(position)])
        step = sequence.steps[index]
        device = nonnegative(step["device"])
        pop_tail(step, sequence.tail, sequence.rise)
        step["saved_first"] = clock[nonnegative(step["first_resource"])]
        step["saved_second"] = clock[nonnegative(step["second_resource"])]
        step["saved_device"] = peak[device]
        run_step(tables, sequence, clock, index)
        held[device] += step["allocated"]
        peak[device] = max(peak[device], held[device])
        held[nonnegative(step["source"])] -= step["freed"]
    for position in range(cursor - 1, target - 1, -1):
        index = nonnegative(sequence.order[nonnegative(position)])
        step = sequence.steps[index]
        clock[nonnegative(step["first_resource"])] = step["saved_first"]
        clock[nonnegative(step["second_resource"])] = step["saved_second"]
        peak[nonnegative(step["device"])] = step["saved_device"]
        held[nonnegative(step["source"])] += step["freed"]
        held[nonnegative(step["device"])] -= step["allocated"]
        push_tail(tables, model, sequence, index)
    sequence.cursor[0] = target
    return int(abs(target - cursor))
