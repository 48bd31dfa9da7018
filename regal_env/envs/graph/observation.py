"""Writing a graph environment's observation: in full at a reset, and incrementally at each step.

Padding is all zeros, so it contributes nothing to a dense layer. Compiled code only writes these
arrays and never reads them, so a user who modifies an observation can't corrupt the episode.
"""

import numpy as np

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.context import ObservationBuffers, ObservationScales, StepContext
from regal_env.envs.graph.links import write_routes
from regal_env.envs.graph.spaces import (
    DEVICE_FEATURES,
    MAX_RATIO,
    MAX_SEND_RATIO,
    OP_FEATURES,
    TENSOR_FEATURES,
)
from regal_env.graph.sim.episode import Episode, restart
from regal_env.graph.sim.rules import runtime_of
from regal_env.graph.sim.steps import is_run, sent_tensor
from regal_env.graph.sim.tables import Tables

_READY, _DONE, _FINISH = (OP_FEATURES.index(name) for name in ("ready", "done", "finish"))
_UNREAD = TENSOR_FEATURES.index("unread")
_LIMIT = DEVICE_FEATURES.index("memory_limit")


@inner
def clear_observation(context: StepContext, new_episode: bool) -> None:
    """Zero the observation and, if `new_episode` is set, restart the episode."""
    if new_episode:
        restart(context.tables, context.episode)
    buffers = context.buffers
    for features in (buffers.op_features, buffers.op_costs, buffers.tensor_features):
        clear(features)
    clear(buffers.op_devices)
    clear(buffers.tensor_devices)
    clear(buffers.edges)
    for flags in (buffers.edge_mask, buffers.action_mask, buffers.next_op):
        clear(flags)


@inner
def write_graph(context: StepContext) -> None:
    """Write every op, tensor and edge to an observation that has been zeroed."""
    tables, scales, episode, buffers, _, _ = context
    for op in range(len(tables.cost)):
        write_op_constants(tables, scales, buffers, op, op)
        write_op_status(scales, episode, buffers, op, op)
    for tensor in range(len(tables.size)):
        buffers.tensor_features[tensor, 0] = 1
        buffers.tensor_features[tensor, 1] = tables.sent_size[tensor] / scales.byte_unit
        _write_tensor(tables, episode, buffers, tensor)
    if len(buffers.edges):
        _write_edges(tables, buffers)
        _write_graph_features(tables, scales, buffers)


@inner
def write_step(context: StepContext, step: int) -> None:
    """Update the features of the ops and tensors that one step of the plan has changed."""
    tables, scales, episode, buffers, _, _ = context
    item = episode.steps.item[step]
    if not is_run(tables, item):
        _write_tensor(tables, episode, buffers, sent_tensor(tables, item))
        return
    write_op_status(scales, episode, buffers, item, item)
    for edge in range(tables.successor_start[item], tables.successor_start[item + 1]):
        successor = tables.successors[edge]
        buffers.op_features[successor, _READY] = episode.waiting[successor] == 0
    for edge in range(tables.input_start[item], tables.input_start[item + 1]):
        _write_tensor(tables, episode, buffers, tables.inputs[edge])
    for tensor in range(tables.output_start[item], tables.output_start[item + 1]):
        _write_tensor(tables, episode, buffers, tensor)


@inner
def write_op_constants(
    tables: Tables, scales: ObservationScales, buffers: ObservationBuffers, op: int, row: int
) -> None:
    """Write the features of an op that don't change during an episode, in the given row."""
    least = tables.cost[op, 0]
    for device in range(tables.cost.shape[1]):
        least = min(least, tables.cost[op, device])
        if len(buffers.op_costs):
            buffers.op_costs[row, device] = tables.cost[op, device] / scales.op_time_unit
    features = (
        1.0,
        least / scales.op_time_unit,
        scales.input_size[op] / scales.byte_unit,
        tables.output_size[op] / scales.byte_unit,
        tables.temporary[op] / scales.byte_unit,
        tables.persistent[op] / scales.byte_unit,
        1.0 * tables.is_final[op],
        scales.path_before[op] / scales.path_unit,
        scales.path_after[op] / scales.path_unit,
    )
    for column in range(_READY):
        buffers.op_features[row, column] = features[column]


@inner
def write_op_status(
    scales: ObservationScales, episode: Episode, buffers: ObservationBuffers, op: int, row: int
) -> None:
    """Write whether an op is ready, and where and when it ran, in the given row."""
    device = episode.machine.placement[op]
    buffers.op_features[row, _READY] = device < 0 and episode.waiting[op] == 0
    if device >= 0:
        buffers.op_features[row, _DONE] = buffers.op_devices[row, device] = 1
        finish = episode.machine.finish[op] / scales.time_unit
        buffers.op_features[row, _FINISH] = min(finish, MAX_RATIO)


@inner
def write_devices(context: StepContext) -> None:
    """Write the state of the devices and, under queued transfers, of the links."""
    tables, scales, episode, buffers, _, _ = context
    machine = episode.machine
    write_routes(tables, machine.link_clock, scales.time_unit, buffers.link_clocks)
    latest = runtime_of(machine)
    for device in range(len(machine.clock)):
        ratios = (
            machine.clock[device] / scales.time_unit,
            (latest - machine.clock[device]) / scales.op_time_unit,
            (machine.held[device] + machine.persistent[device]) / scales.byte_unit,
            (machine.most_held[device] + machine.persistent[device]) / scales.byte_unit,
            scales.limits[device] / scales.byte_unit if scales.limits[device] < np.inf else 0.0,
        )
        for column in range(_LIMIT + 1):
            buffers.device_features[device, column] = min(ratios[column], MAX_RATIO)


@inner
def _write_tensor(
    tables: Tables, episode: Episode, buffers: ObservationBuffers, tensor: int
) -> None:
    consumers = tables.consumer_start[tensor + 1] - tables.consumer_start[tensor]
    buffers.tensor_features[tensor, _UNREAD] = episode.unread[tensor] / max(consumers, 1)
    for device in range(tables.cost.shape[1]):
        buffers.tensor_devices[tensor, device] = episode.holds[tensor, device]


@inner
def _write_graph_features(
    tables: Tables, scales: ObservationScales, buffers: ObservationBuffers
) -> None:
    """Write the ratios between the units of the other features, and the problem's settings."""
    features = (
        scales.op_time_unit / scales.time_unit,
        scales.path_unit / scales.time_unit,
        1.0 * scales.for_runtime,
        1.0 * tables.overlapped,
        scales.latency / scales.op_time_unit,
        scales.byte_unit / scales.bandwidth / scales.op_time_unit,
    )
    for column in range(len(features)):
        buffers.graph_features[column] = min(features[column], MAX_SEND_RATIO)


@inner
def _write_edges(tables: Tables, buffers: ObservationBuffers) -> None:
    """Write the data edges, followed by the control edges."""
    edges, num_data = buffers.edges, len(tables.inputs)
    for op in range(len(tables.cost)):
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            edges[edge, 0], edges[edge, 1], edges[edge, 2] = tables.producer[tensor], op, tensor
        for edge in range(tables.control_start[op], tables.control_start[op + 1]):
            row = num_data + edge
            edges[row, 0], edges[row, 1], edges[row, 2] = tables.controls[edge], op, -1
    for row in range(num_data + len(tables.controls)):
        buffers.edge_mask[row] = 1
