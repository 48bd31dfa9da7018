"""Writing a graph environment's observation: all of it once, and then what each step changes.

Padding is all zeros, which no dense layer learns from. The arrays are only ever written, so a user
who changes them can't harm the episode.
"""

import numpy as np

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.context import Guide, Scene, Screen
from regal_env.envs.graph.spaces import (
    DEVICE_FEATURES,
    MAX_RATIO,
    MAX_SEND_RATIO,
    OP_FEATURES,
    TENSOR_FEATURES,
)
from regal_env.graph.sim.episode import Episode, restart
from regal_env.graph.sim.rules import runtime_of
from regal_env.graph.sim.tables import Tables

_READY, _DONE, _FINISH = (OP_FEATURES.index(name) for name in ("ready", "done", "finish"))
_UNREAD = TENSOR_FEATURES.index("unread")
_LIMIT = DEVICE_FEATURES.index("memory_limit")


@inner
def wipe(scene: Scene, afresh: bool) -> None:
    """Clear the screen, and if `afresh`, the episode."""
    if afresh:
        restart(scene.tables, scene.episode)
    screen = scene.screen
    for features in (screen.op_features, screen.op_costs, screen.tensor_features):
        clear(features)
    clear(screen.op_devices)
    clear(screen.tensor_devices)
    clear(screen.edges)
    for flags in (screen.edge_mask, screen.action_mask, screen.next_op):
        clear(flags)


@inner
def draw_graph(scene: Scene) -> None:
    """Every op, tensor and edge, on a screen of zeros."""
    tables, guide, episode, screen = scene.tables, scene.guide, scene.episode, scene.screen
    for op in range(len(tables.cost)):
        draw_op(tables, guide, screen, op, op)
        draw_progress(guide, episode, screen, op, op)
    for tensor in range(len(tables.size)):
        screen.tensor_features[tensor, 0] = 1
        screen.tensor_features[tensor, 1] = tables.sent_size[tensor] / guide.byte_unit
        _draw_tensor(tables, episode, screen, tensor)
    if len(screen.edges):
        _draw_edges(tables, screen)
        _draw_units(tables, guide, screen)


@inner
def draw_step(scene: Scene, step: int) -> None:
    """The ops and tensors that a step has changed."""
    tables, guide, episode, screen = scene.tables, scene.guide, scene.episode, scene.screen
    item = episode.steps.item[step]
    if item >= len(tables.cost):
        _draw_tensor(tables, episode, screen, item - len(tables.cost))
        return
    draw_progress(guide, episode, screen, item, item)
    for edge in range(tables.successor_start[item], tables.successor_start[item + 1]):
        successor = tables.successors[edge]
        screen.op_features[successor, _READY] = episode.waiting[successor] == 0
    for edge in range(tables.input_start[item], tables.input_start[item + 1]):
        _draw_tensor(tables, episode, screen, tables.inputs[edge])
    for tensor in range(tables.output_start[item], tables.output_start[item + 1]):
        _draw_tensor(tables, episode, screen, tensor)


@inner
def draw_op(tables: Tables, guide: Guide, screen: Screen, op: int, row: int) -> None:
    """What no step changes."""
    least = tables.cost[op, 0]
    for device in range(tables.cost.shape[1]):
        least = min(least, tables.cost[op, device])
        if len(screen.op_costs):
            screen.op_costs[row, device] = tables.cost[op, device] / guide.op_time_unit
    features = (
        1.0,
        least / guide.op_time_unit,
        guide.input_size[op] / guide.byte_unit,
        tables.output_size[op] / guide.byte_unit,
        tables.temporary[op] / guide.byte_unit,
        tables.persistent[op] / guide.byte_unit,
        1.0 * tables.is_final[op],
        guide.path_before[op] / guide.path_unit,
        guide.path_after[op] / guide.path_unit,
    )
    for column in range(_READY):
        screen.op_features[row, column] = features[column]


@inner
def draw_progress(guide: Guide, episode: Episode, screen: Screen, op: int, row: int) -> None:
    device = episode.machine.placement[op]
    screen.op_features[row, _READY] = device < 0 and episode.waiting[op] == 0
    if device >= 0:
        screen.op_features[row, _DONE] = screen.op_devices[row, device] = 1
        finish = episode.machine.finish[op] / guide.time_unit
        screen.op_features[row, _FINISH] = min(finish, MAX_RATIO)


@inner
def draw_devices(guide: Guide, episode: Episode, screen: Screen) -> None:
    machine = episode.machine
    latest = runtime_of(machine)
    for device in range(len(machine.clock)):
        ratios = (
            machine.clock[device] / guide.time_unit,
            (latest - machine.clock[device]) / guide.op_time_unit,
            (machine.held[device] + machine.persistent[device]) / guide.byte_unit,
            (machine.most_held[device] + machine.persistent[device]) / guide.byte_unit,
            guide.limits[device] / guide.byte_unit if guide.limits[device] < np.inf else 0.0,
        )
        for column in range(_LIMIT + 1):
            screen.device_features[device, column] = min(ratios[column], MAX_RATIO)


@inner
def _draw_tensor(tables: Tables, episode: Episode, screen: Screen, tensor: int) -> None:
    consumers = tables.consumer_start[tensor + 1] - tables.consumer_start[tensor]
    screen.tensor_features[tensor, _UNREAD] = episode.unread[tensor] / max(consumers, 1)
    for device in range(tables.cost.shape[1]):
        screen.tensor_devices[tensor, device] = episode.holds[tensor, device]


@inner
def _draw_units(tables: Tables, guide: Guide, screen: Screen) -> None:
    """What relates the units of the other features to each other, and the problem's kind."""
    features = (
        guide.op_time_unit / guide.time_unit,
        guide.path_unit / guide.time_unit,
        1.0 * guide.for_runtime,
        1.0 * tables.overlapped,
        guide.latency / guide.op_time_unit,
        guide.byte_unit / guide.bandwidth / guide.op_time_unit,
    )
    for column in range(len(features)):
        screen.graph_features[column] = min(features[column], MAX_SEND_RATIO)


@inner
def _draw_edges(tables: Tables, screen: Screen) -> None:
    """The data edges, and then the control edges."""
    edges, num_data = screen.edges, len(tables.inputs)
    for op in range(len(tables.cost)):
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            tensor = tables.inputs[edge]
            edges[edge, 0], edges[edge, 1], edges[edge, 2] = tables.producer[tensor], op, tensor
        for edge in range(tables.control_start[op], tables.control_start[op + 1]):
            row = num_data + edge
            edges[row, 0], edges[row, 1], edges[row, 2] = tables.controls[edge], op, -1
    for row in range(num_data + len(tables.controls)):
        screen.edge_mask[row] = 1
