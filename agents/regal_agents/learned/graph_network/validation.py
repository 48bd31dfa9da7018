"""Validation of observations, which compiled code then indexes without bounds checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from regal_agents.learned.graph_network.packing import ObservationBatch
from regal_env import InputError
from regal_env.toolkit.envs import (
    DEVICE_FEATURES,
    GRAPH_FEATURES,
    OP_FEATURES,
    RECOMPUTE_STATE_FEATURES,
    RECOMPUTE_TENSOR_FEATURES,
    TENSOR_FEATURES,
)

UNCHANGED_OBSERVATIONS = (
    "The graph network reads indices, flags and physical quantities from every key, and scales "
    "them itself, so no wrapper may change them. With VecNormalize, pass norm_obs_keys=[] or "
    "norm_obs=False, which still normalises rewards"
)
_TABLES = ("op_features", "tensor_features", "device_features", "edges")
_REQUIRED = (*_TABLES, "graph_features", "edge_mask")
_REQUIRED_FOR_ACTIONS = ("op_devices", "tensor_devices", "action_mask")
_LARGEST_COST = GRAPH_FEATURES.index("largest_cost")
_FLAG_COLUMNS = {
    "op_features": [OP_FEATURES.index(name) for name in ("exists", "is_final", "ready", "done")],
    "tensor_features": [TENSOR_FEATURES.index("exists")],
    "graph_features": [GRAPH_FEATURES.index(name) for name in ("for_runtime", "overlapped")],
}


def check_shapes(obs: ObservationBatch, *, for_actions: bool) -> None:
    """Check that a batch's arrays agree on the numbers of ops, tensors, edges and devices.

    Args:
        obs: A batch of full observations.
        for_actions: True for GraphSchedule and GraphPlacement, and false for GraphProposal.
    """
    for name in (*_REQUIRED, *(_REQUIRED_FOR_ACTIONS if for_actions else ["op_survey"])):
        if name not in obs:
            raise InputError(f"the graph network needs the full observation, but {name} is missing")
    for name in _TABLES:
        if obs[name].ndim != 3 or not obs[name].size:
            raise _invalid(name, f"has the shape {obs[name].shape}, which isn't a batch of rows")
    batch = len(obs["op_features"])
    ops, tensors, devices, edges = (obs[name].shape[1] for name in _TABLES)
    expected = {
        "op_features": (ops, len(OP_FEATURES)),
        "op_costs": (ops, devices),
        "op_devices": (ops, devices),
        "op_survey": (ops, devices + 1),
        "next_op": (ops,),
        "tensor_features": (tensors, len(TENSOR_FEATURES)),
        "tensor_devices": (tensors, devices),
        "device_features": (devices, len(DEVICE_FEATURES)),
        "preview": (devices, 2),
        "graph_features": (len(GRAPH_FEATURES),),
        "edges": (edges, 3),
        "edge_mask": (edges,),
        "action_mask": (devices if "next_op" in obs else (ops + tensors) * devices,),
    }
    for name, shape in expected.items():
        if name in obs and obs[name].shape != (batch, *shape):
            raise _invalid(name, f"has the shape {obs[name].shape}, not {(batch, *shape)}")


def check_edges(obs: ObservationBatch) -> None:
    """Check that every edge refers to existing ops and tensors, and that padding comes last.

    Args:
        obs: A batch that has passed `check_shapes`.
    """
    is_edge, exists = obs["edge_mask"] != 0, obs["op_features"][..., 0] > 0
    if (is_edge[:, 1:] > is_edge[:, :-1]).any():
        raise _invalid("edge_mask", "has padding before an edge")
    edges, ops = obs["edges"][is_edge], exists.shape[1]
    in_range = (edges >= (0, 0, -1)) & (edges < (ops, ops, obs["tensor_features"].shape[1]))
    if not (in_range.all() and exists[is_edge.nonzero()[0][:, None], edges[:, :2]].all()):
        raise _invalid("edges", "names an op or a tensor that doesn't exist")


def check_values(obs: ObservationBatch, space: spaces.Dict) -> None:
    """Reject values that no graph environment produces, such as normalised observations.

    Args:
        obs: A batch that has passed `check_shapes`, before it is cast to the space's dtypes.
        space: The environment's observation space.
    """
    for name, box in space.items():
        values = obs[name]
        if name == "edges":
            is_valid = (values >= -1) & (values < 2**31) & (values == np.floor(values))
        elif np.issubdtype(box.dtype, np.integer):
            is_valid = (values == 0) | (values == 1)
        else:
            is_valid = (values >= 0) & (values < np.inf)
            if columns := _FLAG_COLUMNS.get(name):
                is_valid[..., columns] = (values[..., columns] == 0) | (values[..., columns] == 1)
            if name == "graph_features":
                is_valid[:, _LARGEST_COST] &= values[:, _LARGEST_COST] > 0  # It is a divisor.
        if not is_valid.all():
            raise _invalid(name, f"holds {values[~is_valid][0]:g}, which no environment puts there")


def check_eviction_observations(obs: Mapping[str, Any]) -> None:
    """Reject observations that GraphRecompute doesn't produce, such as normalised or stacked ones.

    Args:
        obs: A batch of observations, as arrays or tensors.
    """
    for name in ("action_mask", "tensor_features", "state_features"):
        if name not in obs:
            raise InputError(f"the graph network needs the observation's {name}, which is missing")
        if not (obs[name].min() >= 0 and obs[name].max() < np.inf):
            raise _invalid(name, "holds a negative or non-finite number")
    batch, *actions = obs["action_mask"].shape
    expected = {
        "tensor_features": (batch, *actions, len(RECOMPUTE_TENSOR_FEATURES)),
        "state_features": (batch, len(RECOMPUTE_STATE_FEATURES)),
    }
    for name, shape in expected.items():
        if tuple(obs[name].shape) != shape:
            raise _invalid(name, f"has the shape {tuple(obs[name].shape)}, not {shape}")


def _invalid(name: str, reason: str) -> InputError:
    return InputError(f"the observation's {name} {reason}. {UNCHANGED_OBSERVATIONS}")
