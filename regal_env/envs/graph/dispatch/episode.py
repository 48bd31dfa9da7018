"""Playing a GraphDispatch episode in compiled code: restarting it, and taking actions.

Together with `features.write_observation`, these are all that a compiled policy needs:

    restart(dispatch)
    while not is_complete(dispatch):
        write_observation(dispatch, candidates, global_features, mask)
        take_action(dispatch, policy(candidates, global_features, mask))

`Instance.new_dispatch` creates the arrays, and `Instance.steps_of` returns the plan's steps. None
of these functions checks its arguments.
"""

import math

import numpy as np

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import nonnegative
from regal_env.envs.graph.dispatch.arrays import OPS, Dispatch
from regal_env.envs.graph.dispatch.layout import NEXT_PAGE, OTHER_DEVICES
from regal_env.envs.graph.dispatch.pages import choose_devices, rewind_pages, turn_page
from regal_env.envs.graph.dispatch.queues import next_key
from regal_env.envs.graph.dispatch.transitions import clear_plan, decide

FIRST_PAGE = -1
"""A value for `take_action` that only shows the first page of the plan as it is."""


@inner
def restart(dispatch: Dispatch) -> None:
    """Start an episode, and show its first page.

    Args:
        dispatch: The episode.
    """
    clear_plan(dispatch)
    take_action(dispatch, FIRST_PAGE)


@inner
def legal_action(dispatch: Dispatch, action: int) -> int:
    """Return an action if it is legal, and otherwise the one that replaces it."""
    progress = dispatch.state.progress[0]
    is_legal = (
        action < progress.candidates
        or (action == NEXT_PAGE and progress.has_next_page)
        or (action == OTHER_DEVICES and progress.has_other_devices)
    )
    return action if is_legal else int(action % progress.candidates)


@inner
def take_action(dispatch: Dispatch, action: int) -> float:
    """Take a legal action, show the resulting page, and return the reward.

    Args:
        dispatch: The episode.
        action: The action.

    Returns:
        The reward. The last step's uses the estimated score, so the caller must correct it with
            the exact one.
    """
    progress = dispatch.state.progress[0]
    if action < NEXT_PAGE:
        if action == FIRST_PAGE:
            progress.estimated_score = -1.0
        else:
            candidate = dispatch.state.candidates[nonnegative(action)]
            decide(dispatch, candidate.kind, candidate.subject, candidate.device_id)
        _update_estimates(dispatch)
        rewind_pages(dispatch)
    if action == OTHER_DEVICES:
        progress.device_page += 1
    else:
        turn_page(dispatch)
    choose_devices(dispatch)
    # The ops that remain are expected to lose something too. Without that, no reward would be
    # positive, and a learner that discounts would postpone them by turning pages.
    remaining = np.divide(float(progress.runs_to_come), float(dispatch.graph.totals[0].decided_ops))
    is_at_start = action == FIRST_PAGE and progress.steps == 0
    before, progress.potential = (
        progress.potential,
        0.0 if is_at_start else progress.loss + remaining,
    )
    return float(before - progress.potential)


@inner
def show_ops(dispatch: Dispatch, count: int) -> None:
    """Show a page of the caller's choice, which has no sends or placements and no next page.

    Args:
        dispatch: The episode, whose `state.subjects` starts with distinct ready ops.
        count: The number of those ops, from 1 to 5.
    """
    _update_estimates(dispatch)
    progress = dispatch.state.progress[0]
    progress.page_ops = progress.page_subjects = count
    progress.page, progress.device_page, progress.has_next_page = 0, 0, False
    choose_devices(dispatch)


@inner
def _update_estimates(dispatch: Dispatch) -> None:
    """Estimate the finished plan's runtime, peak memory and score, from the plan so far."""
    graph, hardware, state = dispatch
    progress, settings = state.progress[0], hardware.settings[0]
    work, earliest, peak, overuse = progress.remaining_work, np.inf, settings.memory_bound, 0.0
    for index in range(len(hardware.devices)):
        device, used = hardware.devices[index], state.devices[index]
        work, earliest = work + used.clock * device.speed, min(earliest, used.clock)
        own_peak = float(used.most_held + used.persistent)
        peak, overuse = max(peak, own_peak), max(overuse, np.divide(own_peak, device.limit))
    for index in range(len(hardware.devices)):
        limit = hardware.devices[index].limit
        used = state.devices[index]
        used.capacity = limit if settings.minimizes_runtime else min(limit, max(peak, 1.0))
        used.inverse_capacity = np.divide(1.0, used.capacity)
    runtime = max(max(settings.runtime_bound, progress.runtime), progress.path_bound)
    runtime = max(runtime, np.divide(work, settings.total_speed))
    progress.first_ready = len(graph.ops) - 1
    if state.queues[OPS].members:
        progress.first_ready = next_key(state.op_keys, 0)
        first = graph.ops[nonnegative(progress.first_ready)]
        runtime = max(runtime, earliest + (first.cost + first.path_after) * settings.inverse_speed)
    progress.runtime_estimate = runtime

    cost = runtime if settings.minimizes_runtime else peak
    score = settings.score_offset + settings.score_scale * cost
    if overuse > 1 and settings.penalty > 0:
        score = settings.penalty * overuse
    if score != progress.estimated_score:
        progress.estimated_score = score
        progress.loss = math.log(score) if settings.has_log_rewards else score
