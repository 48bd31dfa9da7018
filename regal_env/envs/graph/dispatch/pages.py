"""Choosing the candidates that an observation shows.

A page lists some ready ops and some tensors, alternating between the highest in priority and the
newest. It shows each of them with its best few devices. Every legal decision is on some page.
"""

import numpy as np

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import nonnegative, select
from regal_env.envs.graph.dispatch.arrays import ABSENT, OPS, TENSORS, Dispatch
from regal_env.envs.graph.dispatch.layout import (
    DEVICES_PER_OP,
    DEVICES_PER_TENSOR,
    FIRST_PAGE_OPS,
    FIRST_PAGE_TENSOR_SLOTS,
    NEXT_PAGE,
    PLACE,
    RUN,
    RUN_SLOTS,
    SEND,
)
from regal_env.envs.graph.dispatch.previews import preview_placement, preview_run, preview_send
from regal_env.envs.graph.dispatch.queues import (
    list_newest,
    next_key,
    rewind,
    was_listed_as_newest,
)
from regal_env.envs.graph.dispatch.transitions import copy_index, fixed_device


@inner
def rewind_pages(dispatch: Dispatch) -> None:
    """Make the first page the one that `turn_page` lists next."""
    state = dispatch.state
    rewind(state.queues[OPS], state.ops)
    rewind(state.queues[TENSORS], state.tensors)
    state.progress[0].page = -1


@inner
def _list_op(dispatch: Dispatch) -> int:
    state = dispatch.state
    queue = state.queues[OPS]
    op = list_newest(queue, state.ops) if queue.shown & 1 else -1
    while op < 0:
        op = nonnegative(next_key(state.op_keys, queue.next_key))
        queue.next_key = op + 1
        op = select(was_listed_as_newest(queue, state.ops, op), -1, op)
    queue.shown += 1
    return nonnegative(op)


@inner
def _list_tensor(dispatch: Dispatch) -> int:
    state = dispatch.state
    queue = state.queues[TENSORS]
    tensor = list_newest(queue, state.tensors) if queue.shown & 1 else -1
    while tensor < 0:
        edge = nonnegative(next_key(state.tensor_keys, queue.next_key))
        queue.next_key = edge + 1
        tensor = nonnegative(dispatch.graph.edges[edge].tensor)
        tensor = select(was_listed_as_newest(queue, state.tensors, tensor), -1, tensor)
    queue.shown += 1
    return nonnegative(tensor)


@inner
def turn_page(dispatch: Dispatch) -> None:
    """List the ops and tensors of the next page. `choose_devices` must follow."""
    _, hardware, state = dispatch
    progress, ops, tensors = state.progress[0], state.queues[OPS], state.queues[TENSORS]
    progress.page += 1
    progress.device_page = 0
    devices, is_first = len(hardware.devices), progress.page == 0
    count, slots, width = 0, 0, min(devices, DEVICES_PER_OP)
    most_ops = FIRST_PAGE_OPS - (devices <= 2) if is_first else RUN_SLOTS
    while ops.shown < ops.members and count < most_ops and slots + width <= RUN_SLOTS:
        state.subjects[count] = op = _list_op(dispatch)
        count, slots = count + 1, slots + (width if fixed_device(dispatch, op) < 0 else 1)
    progress.page_ops = count
    most_slots = slots + FIRST_PAGE_TENSOR_SLOTS if is_first else NEXT_PAGE
    while tensors.shown < tensors.members and slots + DEVICES_PER_TENSOR <= most_slots:
        state.subjects[count] = tensor = _list_tensor(dispatch)
        record = state.tensors[tensor]
        targets = devices - select(record.home < 0, 0, record.copies)
        count, slots = count + 1, slots + min(targets, DEVICES_PER_TENSOR)
    progress.page_subjects = count
    progress.has_next_page = ops.shown < ops.members or tensors.shown < tensors.members


@inner
def choose_devices(dispatch: Dispatch) -> None:
    """Preview the page's ops and tensors on every device, and fill the slots of candidates."""
    graph, hardware, state = dispatch
    progress, devices, end = state.progress[0], len(hardware.devices), 0
    progress.candidates, progress.has_other_devices, earliest = 0, False, np.inf
    for position in range(progress.page_ops):
        op, first = nonnegative(state.subjects[position]), end
        fixed = fixed_device(dispatch, op)
        for device in range(max(fixed, 0), devices if fixed < 0 else fixed + 1):
            preview = state.previews[nonnegative(end)]
            preview_run(dispatch, op, nonnegative(device), preview)
            earliest, end = min(earliest, preview.start), end + 1
        _add_candidates(dispatch, RUN, op, first, end, DEVICES_PER_OP)
    progress.runs = progress.candidates
    if progress.page_ops:  # A page without runs keeps the time of the page before it.
        progress.earliest_start = earliest
    for position in range(progress.page_ops, progress.page_subjects):
        tensor, first = nonnegative(state.subjects[nonnegative(position)]), end
        is_produced = state.tensors[tensor].home >= 0
        if is_produced:
            for device in range(devices):
                if state.arrival[copy_index(dispatch, tensor, device)] == ABSENT:
                    preview_send(dispatch, tensor, device, state.previews[nonnegative(end)])
                    end += 1
        else:
            fixed = fixed_device(dispatch, nonnegative(graph.tensors[tensor].producer))
            for device in range(max(fixed, 0), devices if fixed < 0 else fixed + 1):
                preview = state.previews[nonnegative(end)]
                preview_placement(dispatch, tensor, nonnegative(device), preview)
                end += 1
        kind = SEND if is_produced else PLACE
        _add_candidates(dispatch, kind, tensor, first, end, DEVICES_PER_TENSOR)


@inner
def _add_candidates(
    dispatch: Dispatch, kind: int, subject: int, first: int, end: int, width: int
) -> None:
    """Add the previews from `first` up to `end` whose ranks belong on this page of devices."""
    state = dispatch.state
    progress, previews = state.progress[0], state.previews
    first, end, skipped = nonnegative(first), nonnegative(end), progress.device_page * width
    if (end - first <= 2) & (skipped == 0):
        # This is the loop below without its branches. Of one preview, the second copy is unused.
        one, other = previews[first], previews[nonnegative(end - 1)]
        best = select(other.rank < one.rank, end - 1, first)
        finish, slot = min(one.finish, other.finish), nonnegative(progress.candidates)
        _set_candidate(dispatch, slot, kind, subject, best, finish)
        _set_candidate(dispatch, slot + 1, kind, subject, first + end - 1 - best, finish)
        progress.candidates += end - first
        return
    progress.has_other_devices |= end - first > skipped + width
    for place in range(min(skipped + width, end - first)):
        best, least, finish = first, np.inf, np.inf
        for index in range(first, end):
            rank = previews[index].rank
            best, least = select(rank < least, index, best), min(rank, least)
            finish = min(finish, previews[index].finish)
        previews[nonnegative(best)].rank = np.inf
        if place >= skipped:
            _set_candidate(dispatch, nonnegative(progress.candidates), kind, subject, best, finish)
            progress.candidates += 1


@inner
def _set_candidate(
    dispatch: Dispatch, slot: int, kind: int, subject: int, preview: int, best_finish: float
) -> None:
    candidate = dispatch.state.candidates[slot]
    candidate.kind, candidate.subject, candidate.preview = kind, subject, preview
    candidate.device_id = dispatch.state.previews[nonnegative(preview)].device_id
    candidate.best_finish = best_finish
