"""The graph environments' observations as Gymnasium's `spaces.Graph`, for other libraries."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env.core.errors import InputError
from regal_env.envs.graph.context import Observation
from regal_env.envs.graph.spaces import MAX_RATIO

_BY_OP = ("op_features", "op_costs", "op_devices", "op_survey", "next_op")
_BY_TENSOR = ("tensor_features", "tensor_devices")


class GraphObservation(
    gym.ObservationWrapper[dict[str, Any], Any, Observation], gym.utils.RecordConstructorArgs
):
    """Replaces the arrays by op, tensor and edge with one `GraphInstance`, under `"graph"`.

    It has no padding. Node `i` is op `i`: its `op_features`, and then whichever there are of
    `op_costs`, `op_devices`, `op_survey` and `next_op`. An edge has its tensor's `tensor_features`,
    `tensor_devices` if there are those, and last the tensor's number. A control edge has zeros and
    then -1.
    """

    def __init__(self, env: gym.Env[Observation, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Dict) or "edges" not in space.spaces:
            raise InputError('GraphObservation needs a graph environment with observation="full"')
        shapes = {name: own.shape or () for name, own in space.items()}
        self._by_op: list[str] = [name for name in _BY_OP if name in shapes]
        self._by_tensor: list[str] = [name for name in _BY_TENSOR if name in shapes]
        replaced = {*_BY_OP, *_BY_TENSOR, "edges", "edge_mask"}
        self._rest: list[str] = sorted(shapes.keys() - replaced)
        node, edge = (
            sum(int(np.prod(shapes[name][1:])) for name in names)
            for names in (self._by_op, self._by_tensor)
        )
        graph = spaces.Graph(
            spaces.Box(0, MAX_RATIO, (node,)),
            spaces.Box(-1, shapes["tensor_features"][0], (edge + 1,)),
        )
        self.observation_space = spaces.Dict({"graph": graph} | {k: space[k] for k in self._rest})

    def observation(self, observation: Observation) -> dict[str, Any]:
        nodes = np.column_stack([observation[name] for name in self._by_op])
        links = observation["edges"][observation["edge_mask"] > 0]
        tensors = np.column_stack([observation[name][links[:, 2]] for name in self._by_tensor])
        edges = np.column_stack((tensors * (links[:, 2:] >= 0), links[:, 2])).astype(np.float32)
        graph = spaces.GraphInstance(nodes[nodes[:, 0] > 0], edges, links[:, :2])
        return {"graph": graph} | {name: observation[name] for name in self._rest}
