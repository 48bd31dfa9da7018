"""Finding the GraphDispatch actions that rebuild a given plan.

A plan's times and memory depend only on the order of the steps on each *resource*: a device, or a
link under queued transfers. The replay keeps those orders, and among the steps that are next on all
of their resources, it takes one that is on the earliest page.
"""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.csr import lengths_of
from regal_env._jit.decorators import compiled, inner
from regal_env.envs.graph.dispatch.arrays import Dispatch
from regal_env.envs.graph.dispatch.episode import FIRST_PAGE, take_action
from regal_env.envs.graph.dispatch.instances import Instance
from regal_env.envs.graph.dispatch.layout import NEXT_PAGE, OTHER_DEVICES, PLACE, RUN, SEND
from regal_env.envs.graph.dispatch.transitions import (
    clear_plan,
    copy_index,
    fixed_device,
    is_complete,
    is_legal,
)
from regal_env.graph.sim.simulator import simulate
from regal_env.graph.sim.steps import Steps
from regal_env.graph.sim.tables import Tables

_NONE = -1


class _Target(NamedTuple):
    """The plan to rebuild, and the progress through it. Ops and tensors have packed numbers."""

    device: Ints  # [step]
    run_step: Ints  # [op] the step that runs it
    send_step: Ints  # [tensor * devices + device] the step that sends it there, or _NONE
    resources: Ints  # [step, column] the resources that the step uses, padded with _NONE
    earlier: Ints  # [step, column] how many steps of that resource must come before it
    taken: Ints  # [resource] how many of its steps have been taken
    tentative: Ints  # the steps that the decision under test would take


def actions_for(instance: Instance, tables: Tables, steps: Steps) -> list[int]:
    """Return the actions that rebuild the valid steps of a problem, which has these tables."""
    steps = _without_needless_sends(tables, steps)
    target = _new_target(instance, tables, steps)
    moves = np.zeros((len(steps.item), 3), np.int64)
    count = _replay(instance.new_dispatch(), target, moves)
    assert count >= 0, "every valid plan can be replayed"
    actions, repeats = np.empty((2, count, 3), np.int64)
    actions[:, :2], actions[:, 2] = (NEXT_PAGE, OTHER_DEVICES), moves[:count, 2]
    repeats[:, :2], repeats[:, 2] = moves[:count, :2], 1
    flat: list[int] = actions.ravel().repeat(repeats.ravel()).tolist()
    return flat


def _placement(tables: Tables, steps: Steps) -> Ints:
    placement, runs = np.empty(len(tables.cost), np.int64), steps.item < len(tables.cost)
    placement[steps.item[runs]] = steps.device[runs]
    return placement


def _without_needless_sends(tables: Tables, steps: Steps) -> Steps:
    num_ops, devices = tables.cost.shape
    is_needed = np.zeros((num_ops + len(tables.size), devices), np.bool_)
    is_needed[:num_ops] = True
    is_needed[num_ops + tables.inputs, _placement(tables, steps)[tables.readers]] = True
    kept = is_needed[steps.item, steps.device]
    return Steps(steps.item[kept], steps.device[kept])


def _new_target(instance: Instance, tables: Tables, steps: Steps) -> _Target:
    (num_ops, devices), packed, count = tables.cost.shape, instance.packed, len(steps.item)
    is_send, device = steps.item >= num_ops, steps.device
    op = np.concatenate((np.arange(num_ops), tables.producer))[steps.item]
    source = _placement(tables, steps)[op]
    is_deferred = packed.data.value.ops["is_deferred"][packed.positions[:num_ops]]
    is_instant = is_deferred & (tables.cost.max(axis=1) == 0) & (tables.num_predecessors == 0)
    # Steps of one class commute when they are adjacent on all of their resources.
    classes = np.where(~is_send & is_instant[op], devices**2 + device, _NONE)
    resources = np.full((count, max(2, tables.routes.shape[2])), _NONE)
    resources[~is_send, 0], order = device[~is_send], np.arange(count)
    if tables.queued:
        links = tables.routes[source[is_send], device[is_send]]
        resources[is_send, : links.shape[1]] = np.where(links < 0, _NONE, devices + links)
    elif not tables.overlapped:
        resources[is_send, :2] = np.column_stack((device, source))[is_send]
    if not (tables.overlapped or tables.staged):
        # Sending an input may allocate it on the sender, so that can't precede another send.
        commutes = is_send & ~(is_deferred & (tables.output_size > 0))[op]
        classes[commutes] = (source * devices + device)[commutes]

    # Where an instant op runs among its device's steps matters only if a send waits for its end.
    is_floating = is_deferred if devices == 1 else is_instant.copy()
    timed = is_send & is_instant[op]
    timed &= tables.overlapped or (tables.staged and source >= tables.num_accelerators)
    if tables.overlapped or timed.any():
        times = simulate(tables, steps)[2].times[: 2 * count].reshape(count, 2)
        if tables.overlapped and (is_send & (times[:, 0] == times[:, 1])).any():
            # The memory of a send that takes no time depends on the order across devices.
            resources[~is_send, 0], classes[:], is_floating[:] = 0, _NONE, False
        else:
            is_floating[op[timed]] = False
            order = _delay_sent_sources(tables, steps, times, op, timed)
    resources[~is_send & is_floating[op]] = _NONE

    earlier, total = np.zeros_like(resources), devices + devices**2 * tables.queued
    _count_earlier_steps(order, resources, classes, earlier, np.zeros((3, total), np.int64))
    subject = packed.positions[steps.item]
    run_step, send_step = np.empty(num_ops, np.int64), np.full(len(tables.size) * devices, _NONE)
    run_step[subject[~is_send]] = np.flatnonzero(~is_send)
    send_step[(subject * devices + device)[is_send]] = np.flatnonzero(is_send)
    tentative = np.empty(2 * lengths_of(tables.input_start).max() + 1, np.int64)
    taken = np.zeros(total, np.int64)
    return _Target(device, run_step, send_step, resources, earlier, taken, tentative)


def _delay_sent_sources(tables: Tables, steps: Steps, times: Floats, op: Ints, timed: Ints) -> Ints:
    """Order the steps so that each instant op that is sent runs as late as no send would notice.

    Args:
        tables: The problem's arrays.
        steps: The plan.
        times: `[step, 2]` Each step's start and end.
        op: `[step]` The op that it runs, or that produces the tensor that it sends.
        timed: `[step]` Whether it is a send that waits for the end of an instant op.
    """
    num_ops, count = len(tables.cost), len(steps.item)
    is_run, position = steps.item < num_ops, np.arange(count, dtype=np.float64)
    step_of = np.empty(num_ops, np.int64)
    step_of[steps.item[is_run]] = np.flatnonzero(is_run)
    occupying = is_run if tables.overlapped else np.ones(count, np.bool_)
    on_device = [
        np.flatnonzero(occupying & (steps.device == d)) for d in range(tables.cost.shape[1])
    ]
    ends = [times[own, 1] for own in on_device]
    sends = np.flatnonzero(timed)
    deadline, first_send = np.full(num_ops, np.inf), np.full(num_ops, count)
    np.minimum.at(deadline, op[sends], times[sends, 0])
    np.minimum.at(first_send, op[sends], sends)
    for source in np.unique(op[sends]).tolist():
        device = steps.device[step_of[source]]
        too_late = on_device[device][np.searchsorted(ends[device], deadline[source], "right") :]
        readers = tables.successors[slice(*tables.successor_start[source : source + 2])]
        position[step_of[source]] = min(first_send[source], step_of[readers].min(), *too_late[:1])
        position[step_of[source]] -= 0.5
    return np.argsort(position, kind="stable")


@compiled
def _count_earlier_steps(
    order: Ints, resources: Ints, classes: Ints, earlier: Ints, scratch: Ints
) -> None:
    """Fill `earlier`, without counting the adjacent steps that a step commutes with."""
    counts, last_class, before_class = scratch[0], scratch[1], scratch[2]
    last_class[:] = _NONE
    for step in order:
        commutes = classes[step] != _NONE
        for resource in resources[step]:
            commutes &= resource == _NONE or last_class[resource] == classes[step]
        for column in range(resources.shape[1]):
            resource = resources[step, column]
            if resource != _NONE:
                if not commutes:
                    last_class[resource], before_class[resource] = classes[step], counts[resource]
                earlier[step, column] = before_class[resource]
                counts[resource] += 1


@inner
def _is_next(target: _Target, step: int) -> bool:
    is_next = True
    for column in range(target.resources.shape[1]):
        resource = target.resources[step, column]
        is_next &= resource == _NONE or target.taken[resource] >= target.earlier[step, column]
    return bool(is_next)


@inner
def _count_step(target: _Target, step: int, change: int) -> None:
    for column in range(target.resources.shape[1]):
        resource = target.resources[step, column]
        if resource != _NONE:
            target.taken[resource] += change


@inner
def _list_steps(dispatch: Dispatch, target: _Target, kind: int, subject: int, device: int) -> int:
    """List the plan's steps that a decision would take, and return how many there are.

    Return 0 if the decision would take a step that isn't in the plan, or that isn't needed yet.
    """
    graph, hardware, state = dispatch
    if kind == SEND:
        target.tentative[0] = target.send_step[copy_index(dispatch, subject, device)]
        return int(target.tentative[0] != _NONE)
    if kind == PLACE:
        target.tentative[0] = step = target.run_step[graph.tensors[subject].producer]
        is_needed = target.resources[step, 0] != _NONE
        for other in range(len(hardware.devices)):
            send = target.send_step[copy_index(dispatch, subject, other)]
            is_needed |= send != _NONE and _is_next(target, send)
        return int(is_needed and target.device[step] == device)
    if target.device[target.run_step[subject]] != device:
        return 0
    count = 0
    for edge in range(graph.ops[subject].first_input, graph.ops[subject].end_input):
        tensor = graph.edges[edge].tensor
        copy, producer = copy_index(dispatch, tensor, device), graph.tensors[tensor].producer
        if state.tensors[tensor].home < 0:
            fixed = fixed_device(dispatch, producer)
            if target.device[target.run_step[producer]] != (device if fixed < 0 else fixed):
                return 0
            target.tentative[count], count = target.run_step[producer], count + 1
        elif state.arrival[copy] >= 0:
            continue
        if target.send_step[copy] != _NONE:
            target.tentative[count], count = target.send_step[copy], count + 1
    target.tentative[count] = target.run_step[subject]
    return count + 1


@inner
def _follows_plan(
    dispatch: Dispatch, target: _Target, kind: int, subject: int, device: int, keep: bool
) -> bool:
    """Return whether a legal decision continues the plan. If so, `keep` counts it as taken."""
    count, done = _list_steps(dispatch, target, kind, subject, device), 0
    while done < count and _is_next(target, target.tentative[done]):
        _count_step(target, target.tentative[done], 1)
        done += 1
    follows = 0 < count == done
    for position in range(0 if follows and keep else done):
        _count_step(target, target.tentative[position], -1)
    return follows


@inner
def _next_action(dispatch: Dispatch, target: _Target) -> int:
    """Return the first candidate that continues the plan, or else the page that may have one."""
    _, hardware, state = dispatch
    progress = state.progress[0]
    for slot in range(progress.candidates):
        shown = state.candidates[slot]
        if _follows_plan(dispatch, target, shown.kind, shown.subject, shown.device_id, True):
            return slot
    for position in range(progress.page_subjects if progress.has_other_devices else 0):
        subject, kind = state.subjects[position], RUN
        if position >= progress.page_ops:
            kind = PLACE if state.tensors[subject].home < 0 else SEND
        for device in range(len(hardware.devices)):
            if is_legal(dispatch, kind, subject, device) and _follows_plan(
                dispatch, target, kind, subject, device, False
            ):
                return OTHER_DEVICES
    return NEXT_PAGE if progress.has_next_page else _NONE


@compiled
def _replay(dispatch: Dispatch, target: _Target, moves: Ints) -> int:
    """Play the episode, and return the number of decisions, or -1 if no action fits the plan.

    A row of `moves` gets a decision's numbers of `NEXT_PAGE` and `OTHER_DEVICES`, and its slot.
    """
    clear_plan(dispatch)
    count, action = 0, FIRST_PAGE
    while True:
        take_action(dispatch, action)
        if is_complete(dispatch):
            return count
        action = _next_action(dispatch, target)
        if action == _NONE:
            return -1
        if action < NEXT_PAGE:
            moves[count, 2], count = action, count + 1
        else:
            moves[count, action - NEXT_PAGE] += 1
