"""The random moves of the local search, each of which starts from the step at a given position."""

import math

from regal_agents.schedulers.local_search.edit import ADJACENT, Edit, SendPolicy, mark_changed
from regal_agents.schedulers.local_search.model import SearchModel
from regal_agents.schedulers.local_search.selection import (
    REACH,
    grow_component,
    grow_subgraph,
    grow_tree,
    random_neighbour,
    select_interval,
)
from regal_agents.schedulers.local_search.sequence import Sequence
from regal_env.graph.builders import Tables
from regal_env.toolkit.jit import (
    RngState,
    inner,
    nonnegative,
    random_index,
    random_log_uniform,
    random_uniform,
)

SHIFT, SHIFT_FAR, PLACE_OP, PLACE_TREE, PLACE_TREE_FAR, PLACE_SUBGRAPH = range(6)
PLACE_COMPONENT, PLACE_INTERVAL, PLACE_LONG_INTERVAL, PLACE_LAYERS, PLACE_WEIGHT = range(6, 11)
NUM_MOVES = 11
_MAX_DRAGGED = 64


@inner
def propose(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    edit: Edit,
    rng_state: RngState,
    move: int,
    position: int,
) -> tuple[bool, SendPolicy]:
    """Write a move's changes of devices and order to an empty edit.

    Returns:
        Whether the move is possible, and where it puts sends.
    """
    steps, length = sequence.steps, sequence.length[0]
    reach = length if move in (SHIFT_FAR, PLACE_TREE_FAR, PLACE_LONG_INTERVAL) else REACH
    policy = SendPolicy(math.inf, math.inf, False, random_uniform(rng_state) < 0.9)
    op, is_shift, new, min_size = sequence.order[position], move <= SHIFT_FAR, -1, 0.0
    if op >= len(tables.cost):
        if is_shift:
            _shift_sends(tables, sequence, edit, rng_state, position, reach)
            return True, policy
        min_size, is_component = steps[op]["allocated"], move == PLACE_COMPONENT
        op, new = _end_of_send(tables, sequence, rng_state, op, length if is_component else reach)
        position = steps[op]["position"]
    old = steps[op]["device"]
    if not is_shift and (new < 0 or random_uniform(rng_state) < 0.3):
        new = _other_device(model, sequence, rng_state, op)
    if move == PLACE_WEIGHT:
        return _place_weight(tables, model, sequence, edit, rng_state, op, new), policy
    if move >= PLACE_INTERVAL:
        by_layer = move == PLACE_LAYERS
        select_interval(tables, model, sequence, edit, rng_state, by_layer, op, new, reach)
    else:
        mark_changed(steps, edit, op)
        if move == PLACE_SUBGRAPH:
            grow_subgraph(model, sequence, edit, rng_state, position)
        elif move == PLACE_COMPONENT:
            grow_component(tables, model, sequence, edit, rng_state, min_size)
        elif move != PLACE_OP and (not is_shift or random_index(rng_state, 2)):
            grow_tree(model, sequence, edit, rng_state, position)
    selected = edit.num_changed[0]
    last_input, first_output = _external_neighbours(model, sequence, edit, position, reach)
    meeting = -1.0 if is_shift else _nearby_send(tables, sequence, rng_state, position, new)
    if is_shift or (move < PLACE_COMPONENT and random_uniform(rng_state) < 0.6):
        choice = random_index(rng_state, 4)
        distance = random_log_uniform(rng_state, reach) * (2 * random_index(rng_state, 2) - 1)
        target = position + distance + (distance > 0)
        if choice < 2:
            target = first_output if choice else last_input + 1
        elif choice == 2 and meeting >= 0:
            target = int(meeting) + 1
        if is_shift and position <= target <= position + 1:
            return False, policy
        if not _shift_ops(model, sequence, edit, min(max(target, 0), length), target > position):
            return False, policy
    if not is_shift and not _exchange_devices(tables, sequence, edit, selected, old, new):
        return False, policy
    input_key = _send_key(rng_state, last_input + ADJACENT, meeting, position, reach)
    output_key = _send_key(rng_state, first_output - ADJACENT, meeting, position, reach)
    if move >= PLACE_COMPONENT or reach > REACH:
        input_key = input_key if random_index(rng_state, 2) else math.inf
        output_key = output_key if random_index(rng_state, 2) else math.inf
    moves_existing = move < PLACE_COMPONENT and random_uniform(rng_state) < 0.4
    return True, SendPolicy(input_key, output_key, moves_existing, policy.moves_weights)


@inner
def _send_key(
    rng_state: RngState, boundary: float, meeting: float, position: int, reach: int
) -> float:
    """Put sends last, at the selection's boundary, beside another send, or at a random position."""
    draw = random_uniform(rng_state)
    if draw < 0.35:
        return math.inf
    if draw < 0.65:
        return boundary
    if draw < 0.8 and meeting >= 0:
        return meeting + ADJACENT
    distance = random_log_uniform(rng_state, reach) - 1
    return position + (distance + 0.1) * (2 * random_index(rng_state, 2) - 1)


@inner
def _shift_sends(
    tables: Tables, sequence: Sequence, edit: Edit, rng_state: RngState, position: int, reach: int
) -> None:
    """Move a send, or all the adjacent sends from it on, to another position."""
    distance = random_log_uniform(rng_state, reach) * (2 * random_index(rng_state, 2) - 1)
    end = sequence.length[0] if random_index(rng_state, 2) else position + 1
    for other in range(position, min(end, position + REACH)):
        index = sequence.order[other]
        if index < len(tables.cost):
            break
        mark_changed(sequence.steps, edit, index)
        key = position + distance + math.copysign(0.5, distance) + (other - position) * ADJACENT
        sequence.steps[index]["key"] = key


@inner
def _end_of_send(
    tables: Tables, sequence: Sequence, rng_state: RngState, send: int, reach: int
) -> tuple[int, int]:
    """Choose an op to move because of a send.

    Returns:
        The send's producer or a consumer, and the device at the send's other end. If neither is
        within reach, they are the next op in the sequence and -1.
    """
    steps, step = sequence.steps, sequence.steps[send]
    tensor, position, op, device = step["tensor"], step["position"], -1, -1
    for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
        consumer = steps[tables.consumers[edge]]
        if consumer["device"] == step["device"] and consumer["position"] <= position + reach:
            op, device = tables.consumers[edge], step["source"]
    is_near = steps[tables.producer[tensor]]["position"] >= max(position - reach, 0)
    if is_near and (op < 0 or random_index(rng_state, 2)):
        return tables.producer[tensor], step["device"]
    if op >= 0:
        return op, device
    while sequence.order[position] >= len(tables.cost):
        position += 1
    return sequence.order[position], -1


@inner
def _other_device(model: SearchModel, sequence: Sequence, rng_state: RngState, op: int) -> int:
    """Choose another device for an op: a neighbour's, that of a nearby step, or any."""
    steps, count, own = sequence.steps, len(sequence.held), sequence.steps[op]["device"]
    if count > 2:
        device = steps[random_neighbour(model, rng_state, op)]["device"]
        if device != own and random_uniform(rng_state) < 0.7:
            return int(device)
        nearby = steps[op]["position"] + random_index(rng_state, 2 * REACH) - REACH
        device = steps[sequence.order[min(max(nearby, 0), sequence.length[0] - 1)]]["device"]
        if device != own and random_uniform(rng_state) < 0.7:
            return int(device)
    return int((own + 1 + random_index(rng_state, count - 1)) % count)


@inner
def _nearby_send(
    tables: Tables, sequence: Sequence, rng_state: RngState, position: int, device: int
) -> float:
    """Return the position of the previous or next send to or from a device, or -1 if it is far."""
    direction = 2 * random_index(rng_state, 2) - 1
    end = min(max(position + direction * REACH // 2, -1), sequence.length[0])
    for other in range(position, end, direction):
        index = nonnegative(sequence.order[nonnegative(other)])
        step = sequence.steps[index]
        if index >= len(tables.cost) and device in (step["device"], step["source"]):
            return float(other)
    return -1.0


@inner
def _external_neighbours(
    model: SearchModel, sequence: Sequence, edit: Edit, position: int, reach: int
) -> tuple[int, int]:
    """Return the positions of the selection's last outside predecessor and first such successor."""
    steps = sequence.steps
    last, first = max(position - reach, -1), min(position + reach, sequence.length[0])
    for op in edit.changed[: edit.num_changed[0]]:
        for edge in range(model.predecessor_start[op], model.predecessor_start[op + 1]):
            other = steps[nonnegative(model.predecessors[nonnegative(edge)])]
            if not other["is_changed"]:
                last = max(last, other["position"])
        for edge in range(model.successor_start[op], model.successor_start[op + 1]):
            other = steps[nonnegative(model.successors[nonnegative(edge)])]
            if not other["is_changed"]:
                first = min(first, other["position"])
    return last, first


@inner
def _shift_ops(
    model: SearchModel, sequence: Sequence, edit: Edit, target: int, is_delay: bool
) -> bool:
    """Move the selection to just before position `target`, with the ops that must move with it.

    A delay moves only the ops before the target, and an advance only the others. The result is
    false if too many ops would move.
    """
    steps, number, max_ops = sequence.steps, 0, edit.num_changed[0] + _MAX_DRAGGED
    starts = model.successor_start if is_delay else model.predecessor_start
    neighbours = model.successors if is_delay else model.predecessors
    spacing = 0.5 / (sequence.length[0] + 1)
    while number < edit.num_changed[0] <= max_ops:
        op, number = edit.changed[number], number + 1
        if (steps[op]["position"] < target) != is_delay:
            continue
        steps[op]["key"] = target - 0.75 + spacing * steps[op]["position"]
        for edge in range(starts[op], starts[op + 1]):
            if (steps[neighbours[edge]]["position"] < target) == is_delay:
                mark_changed(steps, edit, neighbours[edge])
    return bool(edit.num_changed[0] <= max_ops)


@inner
def _exchange_devices(
    tables: Tables, sequence: Sequence, edit: Edit, count: int, one: int, other: int
) -> bool:
    """Move the first `count` ops and their groups to the other device, unless one is pinned."""
    steps = sequence.steps
    for op in edit.changed[:count]:
        if tables.pinned[op] >= 0:
            return False
        member, device = op, one + other - steps[op]["source"]
        while steps[member]["new_source"] != device:
            mark_changed(steps, edit, member)
            steps[member]["new_source"], member = device, tables.next_member[member]
    return True


@inner
def _place_weight(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    edit: Edit,
    rng_state: RngState,
    op: int,
    device: int,
) -> bool:
    """Move one of an op's weights to the op's own device or, if it is there, to `device`."""
    first, end = tables.input_start[op], tables.input_start[op + 1]
    if first == end:
        return False
    weight = tables.producer[tables.inputs[first + random_index(rng_state, end - first)]]
    if not model.follows_consumers[weight]:
        return False
    own, step = sequence.steps[op]["device"], sequence.steps[weight]
    mark_changed(sequence.steps, edit, weight)
    step["new_source"] = device if step["source"] == own else own
    return True
