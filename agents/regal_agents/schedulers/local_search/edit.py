"""A pending change to a sequence, and the sends and frees that follow from it.

A move gives some ops new devices and new sort keys. A key is a position, or a fraction between two.
Everything else about the new plan is derived here, without changing the current one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_agents.schedulers.local_search.model import SearchModel
from regal_agents.schedulers.local_search.sequence import Sequence, copy_size, send_index
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import inner, nonnegative

REMOVED = math.inf
"""The key of a send that the new plan doesn't make."""
ADJACENT = 1e-7
"""The offset of a key that is directly before or after another."""
_PER_DEVICE = 1e-9
"""An offset for each target device, so that two sends of a tensor never have the same key."""


class SendPolicy(NamedTuple):
    """Where a move puts the sends that it needs. Each is then kept between producer and consumer.

    Attributes:
        input_key: The key for sends whose producer doesn't change.
        output_key: The key for the other sends.
        moves_existing: Whether an existing send gets that key too, if its producer or its first
            consumer changes.
        moves_weights: Whether a weight whose device no longer reads it moves to one that does.
    """

    input_key: float
    output_key: float
    moves_existing: bool
    moves_weights: bool


class Edit(NamedTuple):
    """The steps and tensors that a pending move affects. New values are in `Sequence.steps`.

    Attributes:
        changed: The affected steps.
        num_changed: `[1]` The number of entries in use in `changed`.
        saved: The records of the affected steps, while the move is applied.
        touched: The tensors that an affected op reads or produces.
        num_touched: `[1]` The number of entries in use in `touched`.
        is_touched: `[tensor]` Whether the tensor is in `touched`.
        new_targets: `[tensor]` `Sequence.targets` in the new plan, for the touched tensors.
        new_last_use: `[tensor, device]` `Sequence.last_use` in the new plan, likewise.
        device_key: `[device]` Working space for the key of a tensor's first or last use.
        device_op: `[device]` Working space for the op of a tensor's first use.
    """

    changed: Ints
    num_changed: Ints
    saved: NDArray[Any]
    touched: Ints
    num_touched: Ints
    is_touched: Bools
    new_targets: Ints
    new_last_use: Ints
    device_key: Floats
    device_op: Ints


def new_edit(sequence: Sequence) -> Edit:
    """Allocate an empty edit that is large enough for any change to a sequence."""
    steps, (tensors, devices) = len(sequence.steps), sequence.last_use.shape
    return Edit(
        changed=np.zeros(steps, dtype=np.int64),
        num_changed=np.zeros(1, dtype=np.int64),
        saved=np.zeros(steps, dtype=sequence.steps.dtype),
        touched=np.zeros(tensors, dtype=np.int64),
        num_touched=np.zeros(1, dtype=np.int64),
        is_touched=np.zeros(tensors, dtype=np.bool_),
        new_targets=np.zeros(tensors, dtype=np.int64),
        new_last_use=np.zeros((tensors, devices), dtype=np.int64),
        device_key=np.zeros(devices),
        device_op=np.zeros(devices, dtype=np.int64),
    )


@inner
def mark_changed(steps: NDArray[Any], edit: Edit, index: int) -> None:
    """Add a step to the edit, unless it is there already."""
    if not steps[nonnegative(index)]["is_changed"]:
        steps[nonnegative(index)]["is_changed"] = 1
        edit.changed[nonnegative(edit.num_changed[0])] = index
        edit.num_changed[0] += 1


@inner
def _touch(edit: Edit, tensor: int) -> None:
    if not edit.is_touched[nonnegative(tensor)]:
        edit.is_touched[nonnegative(tensor)] = True
        edit.touched[nonnegative(edit.num_touched[0])] = tensor
        edit.num_touched[0] += 1


@inner
def clear_edit(sequence: Sequence, edit: Edit) -> None:
    """Empty an edit, and make the new values of its steps equal the current ones."""
    for index in edit.changed[: edit.num_changed[0]]:
        step = sequence.steps[nonnegative(index)]
        step["key"], step["new_source"] = step["position"], step["source"]
        step["new_freed"], step["is_changed"] = step["freed"], 0
    for tensor in edit.touched[: edit.num_touched[0]]:
        edit.is_touched[nonnegative(tensor)] = False
    edit.num_changed[0] = edit.num_touched[0] = 0


@inner
def derive_sends(
    tables: Tables, model: SearchModel, sequence: Sequence, edit: Edit, policy: SendPolicy
) -> None:
    """Add, remove and move sends, so that the plan is valid after the changes to its ops."""
    for index in edit.changed[: edit.num_changed[0]]:
        if index >= len(tables.cost):
            _touch(edit, sequence.steps[index]["tensor"])
            continue
        for edge in range(tables.input_start[index], tables.input_start[index + 1]):
            _touch(edit, tables.inputs[edge])
        for tensor in range(tables.output_start[index], tables.output_start[index + 1]):
            _touch(edit, tensor)
    for tensor in edit.touched[: edit.num_touched[0]]:
        needed = _find_first_uses(tables, sequence, edit, tensor)
        op = nonnegative(tables.producer[tensor])
        producer = sequence.steps[op]
        is_unused = not needed >> producer["new_source"] & 1 and not producer["is_changed"]
        if needed and is_unused and policy.moves_weights and model.follows_consumers[op]:
            mark_changed(sequence.steps, edit, op)
            producer["new_source"] = _first_device(edit, needed)
        edit.new_targets[tensor] = needed & ~(1 << producer["new_source"])
        if edit.new_targets[tensor] | sequence.targets[tensor]:
            _update_sends(tables, sequence, edit, policy, tensor)


@inner
def _find_first_uses(tables: Tables, sequence: Sequence, edit: Edit, tensor: int) -> int:
    """Find a tensor's first consumer on each device, and return the mask of those devices."""
    needed = 0
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        op = nonnegative(tables.consumers[nonnegative(edge)])
        key, device = sequence.steps[op]["key"], nonnegative(sequence.steps[op]["new_source"])
        if not needed >> device & 1 or key < edit.device_key[device]:
            edit.device_key[device], edit.device_op[device] = key, op
        needed |= 1 << device
    return needed


@inner
def _first_device(edit: Edit, needed: int) -> int:
    first, earliest = 0, math.inf
    for device in range(len(edit.device_key)):
        if needed >> device & 1 and edit.device_key[device] < earliest:
            first, earliest = device, edit.device_key[device]
    return first


@inner
def _update_sends(
    tables: Tables, sequence: Sequence, edit: Edit, policy: SendPolicy, tensor: int
) -> None:
    steps, old, new = sequence.steps, sequence.targets[tensor], edit.new_targets[tensor]
    producer = steps[tables.producer[tensor]]
    preferred = vacated = policy.output_key if producer["is_changed"] else policy.input_key
    for device in range(len(edit.device_key)):
        if (old & ~new) >> device & 1:
            index = send_index(tables, tensor, device)
            mark_changed(steps, edit, index)
            steps[index]["key"], vacated = REMOVED, float(steps[index]["position"])
    for device in range(len(edit.device_key)):
        if not new >> device & 1:
            continue
        index = send_index(tables, tensor, device)
        step = steps[index]
        key = step["key"] if old >> device & 1 else vacated
        has_changed_end = producer["is_changed"] or steps[edit.device_op[device]]["is_changed"]
        if policy.moves_existing and has_changed_end:
            key = preferred
        if key <= producer["key"]:
            key = producer["key"] + ADJACENT
        if key >= edit.device_key[device] - ADJACENT:
            key = edit.device_key[device] - ADJACENT
        if key != step["position"] or step["source"] != producer["new_source"]:
            mark_changed(steps, edit, index)
            step["key"] = key + (device + 1) * _PER_DEVICE
            step["new_source"] = producer["new_source"]


@inner
def derive_frees(tables: Tables, sequence: Sequence, edit: Edit) -> None:
    """Move the freeing of each copy of the touched tensors to its last use in the new plan."""
    steps = sequence.steps
    for tensor in edit.touched[: edit.num_touched[0]]:
        producer = steps[tables.producer[tensor]]
        old_home, new_home = producer["source"], producer["new_source"]
        old = sequence.targets[tensor] | 1 << old_home
        new = edit.new_targets[tensor] | 1 << new_home
        _find_last_uses(tables, sequence, edit, tensor)
        for device in range(len(edit.device_key)):
            if not (old | new) >> device & 1:
                continue
            before, after = sequence.last_use[tensor, device], edit.new_last_use[tensor, device]
            old_size = copy_size(tables, tensor, old_home, device) * (old >> device & 1)
            new_size = copy_size(tables, tensor, new_home, device) * (new >> device & 1)
            if before == after and old_size == new_size:
                continue
            if old_size:
                mark_changed(steps, edit, before)
                steps[before]["new_freed"] -= old_size
            if new_size:
                mark_changed(steps, edit, after)
                steps[after]["new_freed"] += new_size


@inner
def _find_last_uses(tables: Tables, sequence: Sequence, edit: Edit, tensor: int) -> None:
    steps, latest, last_use = sequence.steps, edit.device_key, edit.new_last_use
    op = tables.producer[tensor]
    home = steps[op]["new_source"]
    for device in range(len(latest)):
        latest[device] = -math.inf
    latest[home], last_use[tensor, home] = steps[op]["key"], op
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        op = nonnegative(tables.consumers[nonnegative(edge)])
        key, device = steps[op]["key"], nonnegative(steps[op]["new_source"])
        if key > latest[device]:
            latest[device], last_use[tensor, device] = key, op
    for device in range(len(latest) if edit.new_targets[tensor] else 0):
        index = send_index(tables, tensor, device)
        if edit.new_targets[tensor] >> device & 1 and steps[index]["key"] > latest[home]:
            latest[home], last_use[tensor, home] = steps[index]["key"], index
