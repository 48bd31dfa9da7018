"""The observation spaces of the graph environments, and the names of their feature columns."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from regal_env.core.errors import InputError
from regal_env.graph.suites.suite import Size

OP_FEATURES = (
    "exists",
    "cost",
    "input_size",
    "output_size",
    "temporary_memory",
    "persistent_memory",
    "is_final",
    "path_before",
    "path_after",
    "ready",
    "done",
    "finish",
)
"""The columns of the `op_features` observation."""
TENSOR_FEATURES = ("exists", "size", "unread")
"""The columns of the `tensor_features` observation."""
DEVICE_FEATURES = ("clock", "lag", "memory", "peak_memory", "memory_limit")
"""The columns of the `device_features` observation."""
GRAPH_FEATURES = (
    "largest_cost",
    "critical_path",
    "for_runtime",
    "overlapped",
    "latency",
    "send_time",
)
"""The entries of the `graph_features` observation."""
LINK_FEATURES = (
    "latency",
    "send_time",
    "same_host",
    "occupies_source",
    "occupies_target",
    "occupies_link",
)
"""The entries of the `link_features` observation for each pair of devices."""
LOAD_FEATURES = ("compute", "transfer", "slack", "in_flight_memory")
"""The columns of the `load_features` observation."""
LOAD_PREVIEW = ("load", "added_load", "highest_increase")
"""The columns of the `load_preview` observation."""

MAX_RATIO = 1000.0
"""Observations give times and sizes as multiples of a lower bound, clipped to this value."""
MAX_SEND_RATIO = 1e6
"""The clipping value of `graph_features`, where a send can take as long as very many ops."""
LOCAL_OPS = 8
"""The number of ops in a local observation: the op to place, and those that follow it."""

Spaces = dict[str, spaces.Space[Any]]


class SpaceLayout(NamedTuple):
    """The sizes that determine an environment's spaces, which every problem must fit."""

    capacity: Size
    devices: int
    with_costs: bool
    """Whether ops take different times on different devices."""
    with_links: bool = False
    """Whether the observation describes each pair of devices, and the time to send each tensor."""
    with_queues: bool = False
    """Whether transfers are queued, so that links have clocks and loads."""
    with_loads: bool = False
    """Whether the objective is throughput."""


def require_capacity(capacity: Size, needed: Size, owner: str) -> None:
    """Raise an `InputError` if the spaces are too small for the graph or suite named `owner`."""
    for name, has, needs in zip(Size._fields, capacity, needed, strict=True):
        if needs > has:
            raise InputError(f"max_{name} is {has}, and must be {needs} or more for {owner}")


def features(*shape: int, high: float = MAX_RATIO) -> spaces.Box:
    return spaces.Box(0.0, high, shape, np.float32)


def flags(*shape: int) -> spaces.Box:
    return spaces.Box(0, 1, shape, np.int8)


def observation_spaces(layout: SpaceLayout, observation: str, actions: int) -> Spaces:
    """Return the observation spaces that GraphSchedule and GraphPlacement have in common."""
    (ops, tensors, edges), devices = layout.capacity, layout.devices
    rows = LOCAL_OPS if observation == "local" else ops
    result: Spaces = {
        "op_features": features(rows, len(OP_FEATURES)),
        "device_features": features(devices, len(DEVICE_FEATURES)),
        "action_mask": flags(actions),
    }
    if layout.with_costs:
        result["op_costs"] = features(rows, devices, high=1.0)
    if layout.with_links:
        shape = devices, devices, len(LINK_FEATURES)
        result["link_features"] = features(*shape, high=MAX_SEND_RATIO)
    if layout.with_queues:
        result["link_clocks"] = features(devices, devices)
    if layout.with_loads:
        result["load_features"] = features(devices, len(LOAD_FEATURES))
        result["load_preview"] = features(devices, len(LOAD_PREVIEW))
        if layout.with_queues:
            result["link_loads"] = features(devices, devices)
    if observation == "local":
        return result | {"progress": features(1, high=1.0)}
    if layout.with_links:
        result["send_times"] = features(tensors, 1)
    result["op_devices"], result["tensor_devices"] = flags(ops, devices), flags(tensors, devices)
    result["tensor_features"] = features(tensors, len(TENSOR_FEATURES), high=1.0)
    if observation == "full":
        result["edges"] = spaces.Box(-1, max(ops, tensors), (edges, 3), np.int32)
        result["edge_mask"] = flags(edges)
        result["graph_features"] = features(len(GRAPH_FEATURES), high=MAX_SEND_RATIO)
    return result
