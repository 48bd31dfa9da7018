"""The compiled entry points of GraphPlacement under the throughput objective.

They are separate from the other objectives', which then neither compile nor run any of this code.
"""

from regal_env._jit.decorators import cold, compiled, inner
from regal_env._jit.intrinsics import clear
from regal_env.core.errors import InputError
from regal_env.envs.graph.context import StaticData, StepContext
from regal_env.envs.graph.links import write_routes
from regal_env.envs.graph.placement_steps import place_next_op, start_observation, write_decision
from regal_env.envs.graph.spaces import MAX_RATIO
from regal_env.envs.graph.step_batch import StepArrays, StepBatch, pipeline_arrays, step_context
from regal_env.envs.graph.throughput.arrays import PipelineData, PipelineState
from regal_env.envs.graph.throughput.loads import (
    add_step_load,
    highest_load,
    in_flight_bytes,
    preview_loads,
    restart_loads,
)
from regal_env.envs.graph.throughput.stages import (
    assign_stage,
    keeps_stages_ordered,
    restart_stages,
)
from regal_env.graph.sim.episode import Episode
from regal_env.graph.sim.steps import Steps, is_run
from regal_env.graph.sim.tables import Tables


@inner
def _is_allowed(
    episode: Episode, data: PipelineData, state: PipelineState, op: int, device: int
) -> bool:
    if episode.required[op] >= 0:
        return bool(episode.required[op] == device)
    return keeps_stages_ordered(data, state, op, device)


@cold
def _record_steps(
    context: StepContext, data: PipelineData, state: PipelineState, first: int
) -> None:
    """Update the loads and the stages with the episode's steps from `first` on."""
    steps = context.episode.steps
    for step in range(first, context.episode.num_steps[0]):
        add_step_load(context.tables, data, state, context.episode, step)
        if is_run(context.tables, steps.item[step]):
            assign_stage(data, state, steps.item[step], steps.device[step])


@cold
def _write_loads(context: StepContext, data: PipelineData, state: PipelineState) -> None:
    """Write the loads, their preview for the next op, and the devices that it may take."""
    tables, scales, episode, buffers, _, _ = context
    highest, unit = highest_load(state), data.load_unit
    for device in range(len(state.compute)):
        features = (
            state.compute[device] / unit,
            state.transfer[device] / unit,
            (highest - (state.compute[device] + state.transfer[device])) / unit,
            in_flight_bytes(data, state, device) / scales.byte_unit,
        )
        for column in range(len(features)):
            buffers.load_features[device, column] = min(features[column], MAX_RATIO)
    write_routes(tables, state.link, unit, buffers.link_loads)
    if episode.num_run[0] == len(scales.order):
        clear(buffers.load_preview)
        return
    op = scales.order[episode.num_run[0]]
    for device in range(len(state.compute)):
        added, changed = preview_loads(tables, state, episode, op, device)
        preview = (
            (state.compute[device] + state.transfer[device] + added) / unit,
            added / scales.op_time_unit,
            max(changed - highest, 0.0) / scales.op_time_unit,
        )
        for column in range(len(preview)):
            buffers.load_preview[device, column] = min(preview[column], MAX_RATIO)
        buffers.action_mask[device] = _is_allowed(episode, data, state, op, device)


@compiled
def write_observation(batch: StepBatch, new_episode: bool) -> None:
    """Rebuild the loads and stages of a batch's first environment, and write its observation."""
    context, (data, state) = step_context(batch, 0), pipeline_arrays(batch, 0)
    start_observation(context, new_episode)
    restart_loads(state)
    restart_stages(data, state)
    _record_steps(context, data, state, 0)
    write_decision(context)
    _write_loads(context, data, state)


@compiled
def step_episodes(arrays: StepArrays, first: int, end: int) -> None:
    """Take one action in each of a batch's environments from `first` up to `end`."""
    batch = StepBatch(*arrays)
    for env in range(first, end):
        if not batch.ended[env]:
            context, (data, state) = step_context(batch, env), pipeline_arrays(batch, env)
            episode, devices = context.episode, len(state.compute)
            op, first_new_step = context.scales.order[episode.num_run[0]], episode.num_steps[0]
            for _ in range(devices):
                if not _is_allowed(episode, data, state, op, batch.actions[env]):
                    batch.actions[env] = (batch.actions[env] + 1) % devices
            before = highest_load(state)
            place_next_op(context, batch.actions[env])
            _record_steps(context, data, state, first_new_step)
            batch.ended[env] = ended = episode.num_run[0] == len(context.scales.order)
            reward = before if ended else before - highest_load(state)
            batch.rewards[env] = reward / data.load_unit
            write_decision(context)
            _write_loads(context, data, state)


def check_stages(static: StaticData, steps: Steps, error: str) -> None:
    """Raise an `InputError` unless steps with valid indices keep the devices a chain of stages."""
    state = PipelineState.new(static.tables)
    if not _follow_stages(static.tables, static.pipeline, state, steps):
        raise InputError(error)


@compiled
def _follow_stages(tables: Tables, data: PipelineData, state: PipelineState, steps: Steps) -> bool:
    restart_stages(data, state)
    for step in range(len(steps.item)):
        op, device = steps.item[step], steps.device[step]
        if is_run(tables, op):
            if not keeps_stages_ordered(data, state, op, device):
                return False
            assign_stage(data, state, op, device)
    return True
