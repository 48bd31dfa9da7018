"""Checks on observations, whose shapes and edges compiled code indexes with unchecked."""

import numpy as np
from gymnasium import spaces

from regal_agents.learned.graph_network.packing import Seen
from regal_env import InputError
from regal_env.toolkit.envs import DEVICE_FEATURES, GRAPH_FEATURES, OP_FEATURES, TENSOR_FEATURES

UNCHANGED_OBSERVATIONS = (
    "The graph network reads indices, flags and physical quantities from every key, and scales "
    "them itself, so no wrapper may change them. With VecNormalize, pass norm_obs_keys=[] or "
    "norm_obs=False, which still normalises rewards"
)
_ALWAYS_READ = (
    "op_features",
    "tensor_features",
    "device_features",
    "graph_features",
    "edges",
    "edge_mask",
)
_READ_FOR_CHOICES = ("op_devices", "tensor_devices", "action_mask")
_LARGEST_COST = GRAPH_FEATURES.index("largest_cost")
_FLAG_COLUMNS = {
    "op_features": [OP_FEATURES.index(name) for name in ("exists", "is_final", "ready", "done")],
    "tensor_features": [TENSOR_FEATURES.index("exists")],
    "graph_features": [GRAPH_FEATURES.index(name) for name in ("for_runtime", "overlapped")],
}


def check_shapes(seen: Seen, *, for_choices: bool) -> None:
    """Refuse a batch whose arrays don't agree on the numbers of ops, tensors, edges and devices.

    Args:
        seen: A batch of full observations.
        for_choices: Whether they are GraphSchedule's or GraphPlacement's, not GraphProposal's.
    """
    for name in (*_ALWAYS_READ, *(_READ_FOR_CHOICES if for_choices else ["op_survey"])):
        if name not in seen:
            raise InputError(
                f"the graph network needs the whole observation, and {name} is missing"
            )
    for name in ("op_features", "tensor_features", "device_features", "edges"):
        if seen[name].ndim != 3 or not seen[name].size:
            raise _refusal(name, f"has the shape {seen[name].shape}, which isn't a batch of rows")
    batch, ops, _ = seen["op_features"].shape
    tensors, devices, edges = (
        seen[name].shape[1] for name in ("tensor_features", "device_features", "edges")
    )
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
        "action_mask": (devices if "next_op" in seen else (ops + tensors) * devices,),
    }
    for name, shape in expected.items():
        if name in seen and seen[name].shape != (batch, *shape):
            raise _refusal(name, f"has the shape {seen[name].shape}, not {(batch, *shape)}")


def check_edges(seen: Seen) -> None:
    """Refuse edges that name no op or no tensor.

    Args:
        seen: A batch that has passed `check_shapes`.
    """
    is_edge, exists = seen["edge_mask"] != 0, seen["op_features"][..., 0] > 0
    if (is_edge[:, 1:] > is_edge[:, :-1]).any():
        raise _refusal("edge_mask", "has padding before an edge")
    edges, ops = seen["edges"][is_edge], exists.shape[1]
    in_range = (edges >= (0, 0, -1)) & (edges < (ops, ops, seen["tensor_features"].shape[1]))
    if not (in_range.all() and exists[is_edge.nonzero()[0][:, None], edges[:, :2]].all()):
        raise _refusal("edges", "names an op or a tensor that doesn't exist")


def check_values(seen: Seen, space: spaces.Dict) -> None:
    """Refuse values that no graph environment gives, such as normalised ones.

    Args:
        seen: A batch that has passed `check_shapes`, before it is cast to the space's types.
        space: The environment's observation space.
    """
    for name, box in space.items():
        values = seen[name]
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
            raise _refusal(name, f"holds {values[~is_valid][0]:g}, which no environment puts there")


def _refusal(name: str, fault: str) -> InputError:
    return InputError(f"the observation's {name} {fault}. {UNCHANGED_OBSERVATIONS}")
