"""Random selections of related ops, which a move places or reorders together."""

from regal_agents.schedulers.local_search.edit import Edit, mark_changed
from regal_agents.schedulers.local_search.model import SearchModel
from regal_agents.schedulers.local_search.sequence import Sequence
from regal_env.graph.builders import Tables
from regal_env.toolkit.jit import RngState, inner, random_index, random_log_uniform, random_uniform

REACH = 32
"""The number of positions that a short move spans at most."""


@inner
def random_neighbour(model: SearchModel, rng_state: RngState, op: int) -> int:
    """Return one of an op's predecessors and successors, or the op itself if it has none."""
    first, later = model.predecessor_start[op], model.successor_start[op]
    before, after = model.predecessor_start[op + 1] - first, model.successor_start[op + 1] - later
    if before + after == 0:
        return op
    draw = random_index(rng_state, before + after)
    if draw < before:
        return int(model.predecessors[first + draw])
    return int(model.successors[later + draw - before])


@inner
def grow_tree(
    model: SearchModel, sequence: Sequence, edit: Edit, rng_state: RngState, position: int
) -> None:
    """Add the ops that feed only the selection, those that only it feeds, or both."""
    steps, kind, number = sequence.steps, random_index(rng_state, 3), 0
    max_ops, device = 1 + random_log_uniform(rng_state, REACH), steps[edit.changed[0]]["device"]
    while number < edit.num_changed[0] < max_ops:
        op, number = edit.changed[number], number + 1
        for edge in range(model.predecessor_start[op], model.predecessor_start[op + 1]):
            other = model.predecessors[edge]
            is_near = steps[other]["position"] > position - 2 * REACH
            is_joined = kind != 0 and model.sole_successor[other] == op
            if is_joined and is_near and steps[other]["device"] == device:
                mark_changed(steps, edit, other)
        for edge in range(model.successor_start[op], model.successor_start[op + 1]):
            other = model.successors[edge]
            is_near = steps[other]["position"] < position + 2 * REACH
            is_joined = kind != 1 and model.sole_predecessor[other] == op
            if is_joined and is_near and steps[other]["device"] == device:
                mark_changed(steps, edit, other)


@inner
def grow_subgraph(
    model: SearchModel, sequence: Sequence, edit: Edit, rng_state: RngState, position: int
) -> None:
    """Add random neighbours of the selection that are on its device, and usually near it."""
    steps = sequence.steps
    reach = REACH if random_uniform(rng_state) < 0.9 else sequence.length[0]
    device = steps[edit.changed[0]]["device"]
    for _ in range(1 + random_log_uniform(rng_state, REACH)):
        member = edit.changed[random_index(rng_state, edit.num_changed[0])]
        other = random_neighbour(model, rng_state, member)
        if steps[other]["device"] == device and abs(steps[other]["position"] - position) <= reach:
            mark_changed(steps, edit, other)


@inner
def grow_component(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    edit: Edit,
    rng_state: RngState,
    min_size: float,
) -> None:
    """Add the ops on the selection's device that are connected to it by large tensors.

    Moving all of them needs no send of such a tensor. If `min_size` is 0, a tensor is large if it
    has more bytes than one of the selected op's inputs.
    """
    steps, op, number = sequence.steps, edit.changed[0], 0
    first, end, device = tables.input_start[op], tables.input_start[op + 1], steps[op]["device"]
    if not min_size and first < end:
        min_size = tables.sent_size[tables.inputs[first + random_index(rng_state, end - first)]] + 1
    min_size *= min(1.0, 4 * random_uniform(rng_state) ** 2)
    max_ops = REACH * random_log_uniform(rng_state, 4)
    while number < edit.num_changed[0] < max_ops:
        op, number = edit.changed[number], number + 1
        inputs = tables.input_start[op + 1] - tables.input_start[op]
        for index in range(inputs + tables.output_start[op + 1] - tables.output_start[op]):
            tensor = tables.output_start[op] + index - inputs
            if index < inputs:
                tensor = tables.inputs[tables.input_start[op] + index]
            if tables.sent_size[tensor] < min_size:
                continue
            producer = tables.producer[tensor]
            if steps[producer]["device"] == device and not model.is_static[producer]:
                mark_changed(steps, edit, producer)
            for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
                if steps[tables.consumers[edge]]["device"] == device:
                    mark_changed(steps, edit, tables.consumers[edge])


@inner
def select_interval(
    tables: Tables,
    model: SearchModel,
    sequence: Sequence,
    edit: Edit,
    rng_state: RngState,
    by_layer: bool,
    op: int,
    device: int,
    reach: int,
) -> None:
    """Select a range's ops on `op`'s device and, to exchange the two devices, those on `device`."""
    steps, order, length = sequence.steps, sequence.order, sequence.length[0]
    own, seed = steps[op]["device"], steps[op]["position"]
    if by_layer:
        order, length, seed = model.by_layer, len(model.by_layer), model.layer_rank[op]
        reach = length // 4
    other = device if random_uniform(rng_state) < 0.6 else own
    count = random_log_uniform(rng_state, 2 * reach)
    first = seed if random_index(rng_state, 2) else seed - count
    for index in order[max(first, 0) : min(first + count + 1, length)]:
        if index < len(tables.cost) and steps[index]["device"] in (own, other):
            mark_changed(steps, edit, index)
