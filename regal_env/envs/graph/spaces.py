"""What the graph environments' observations hold, and their sizes."""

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
TENSOR_FEATURES = ("exists", "size", "unread")
DEVICE_FEATURES = ("clock", "lag", "memory", "peak_memory", "memory_limit")
GRAPH_FEATURES = (
    "largest_cost",
    "critical_path",
    "for_runtime",
    "overlapped",
    "latency",
    "send_time",
)

MAX_RATIO = 1000.0
"""Times and sizes are shown as multiples of a bound, and cut off here."""
MAX_SEND_RATIO = 1e6
"""The same for sending the memory bound's bytes, which can take as long as many ops."""
LOCAL_OPS = 8
"""A local observation shows the op to place, and those after it, up to so many."""

Spaces = dict[str, spaces.Space[Any]]


class Layout(NamedTuple):
    """What a problem must fit."""

    capacity: Size
    devices: int
    with_costs: bool
    """Whether ops take different times on different devices."""


def require_room(capacity: Size, needed: Size, owner: str) -> None:
    """Refuse spaces that are too small."""
    for name, has, needs in zip(Size._fields, capacity, needed, strict=True):
        if needs > has:
            raise InputError(f"max_{name} is {has}, and must be {needs} or more for {owner}")


def features(*shape: int, high: float = MAX_RATIO) -> spaces.Box:
    return spaces.Box(0.0, high, shape, np.float32)


def flags(*shape: int) -> spaces.Box:
    return spaces.Box(0, 1, shape, np.int8)


def observation_spaces(layout: Layout, observation: str, actions: int) -> Spaces:
    """Those of both environments, for a `"full"`, `"compact"` or `"local"` observation."""
    (ops, tensors, edges), devices = layout.capacity, layout.devices
    shown = LOCAL_OPS if observation == "local" else ops
    found: Spaces = {
        "op_features": features(shown, len(OP_FEATURES)),
        "device_features": features(devices, len(DEVICE_FEATURES)),
        "action_mask": flags(actions),
    }
    if layout.with_costs:
        found["op_costs"] = features(shown, devices, high=1.0)
    if observation == "local":
        return found | {"progress": features(1, high=1.0)}
    found["op_devices"], found["tensor_devices"] = flags(ops, devices), flags(tensors, devices)
    found["tensor_features"] = features(tensors, len(TENSOR_FEATURES), high=1.0)
    if observation == "full":
        found["edges"] = spaces.Box(-1, max(ops, tensors), (edges, 3), np.int32)
        found["edge_mask"] = flags(edges)
        found["graph_features"] = features(len(GRAPH_FEATURES), high=MAX_SEND_RATIO)
    return found
