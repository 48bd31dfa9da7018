"""The compiled steps of GraphPlacement, and the parts of them that every objective shares."""

from regal_env._jit.decorators import compiled, inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.context import StepContext
from regal_env.envs.graph.observation import (
    clear_observation,
    write_devices,
    write_graph,
    write_op_constants,
    write_op_status,
    write_step,
)
from regal_env.envs.graph.spaces import MAX_RATIO
from regal_env.envs.graph.step_batch import (
    StepArrays,
    StepBatch,
    partial_score,
    step_context,
    write_reward,
)
from regal_env.graph.sim.episode import place_op, preview_placement


@inner
def _is_local(context: StepContext) -> bool:
    return len(context.buffers.progress) > 0


@inner
def _write_upcoming_ops(context: StepContext) -> None:
    scales, buffers, count = context.scales, context.buffers, context.episode.num_run[0]
    clear(buffers.op_features)
    clear(buffers.op_costs)
    for row in range(min(len(buffers.op_features), len(scales.order) - count)):
        write_op_constants(context.tables, scales, buffers, scales.order[count + row], row)
        write_op_status(scales, context.episode, buffers, scales.order[count + row], row)
    buffers.progress[0] = count / len(scales.order)


@inner
def write_decision(context: StepContext) -> None:
    """Write the device features, the next op, and a preview of placing it on each device."""
    tables, scales, episode, buffers, times, incoming = context
    write_devices(context)
    if _is_local(context):
        _write_upcoming_ops(context)
    if episode.num_run[0] == len(scales.order):
        clear(buffers.preview)
        clear(buffers.action_mask)
        return
    op = scales.order[episode.num_run[0]]
    if not _is_local(context):
        buffers.next_op[op] = 1
    finish = times[1]
    preview_placement(tables, episode, op, times[0], finish, incoming)
    earliest = finish[0]
    for device in range(len(finish)):
        earliest = min(earliest, finish[device])
    for device in range(len(finish)):
        delay = (finish[device] - earliest) / scales.op_time_unit
        buffers.preview[device, 0] = min(delay, MAX_RATIO)
        buffers.preview[device, 1] = incoming[device] / scales.byte_unit
        buffers.action_mask[device] = episode.required[op] < 0 or episode.required[op] == device


@inner
def start_observation(context: StepContext, new_episode: bool) -> None:
    """Write all but what `write_decision` does, after a restart if `new_episode` is set."""
    clear_observation(context, new_episode)
    if not _is_local(context):
        write_graph(context)


@inner
def place_next_op(context: StepContext, device: int) -> None:
    """Place the next op on a device that it may take, and update the ops' and tensors' features."""
    episode = context.episode
    op, first_new_step = context.scales.order[episode.num_run[0]], episode.num_steps[0]
    place_op(context.tables, episode, op, device)
    if not _is_local(context):
        context.buffers.next_op[op] = 0
        for step in range(first_new_step, episode.num_steps[0]):
            write_step(context, step)


@compiled
def write_observation(batch: StepBatch, new_episode: bool) -> None:
    """Write the whole observation of a batch's first environment."""
    context = step_context(batch, 0)
    start_observation(context, new_episode)
    write_decision(context)


@compiled
def step_episodes(arrays: StepArrays, first: int, end: int) -> None:
    """Take one action in each of a batch's environments whose episode hasn't ended.

    Args:
        arrays: The batch, as a plain tuple.
        first: The index of the first environment to step.
        end: The index after the last one.
    """
    batch = StepBatch(*arrays)
    for env in range(first, end):
        if not batch.ended[env]:
            context = step_context(batch, env)
            episode = context.episode
            op = context.scales.order[episode.num_run[0]]
            if episode.required[op] >= 0:
                batch.actions[env] = episode.required[op]
            before = partial_score(context.scales, episode)
            place_next_op(context, batch.actions[env])
            write_reward(batch, env, context, before)
            write_decision(context)
