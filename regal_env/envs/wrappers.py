"""A wrapper that converts graph observations to Gymnasium's `spaces.Graph`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env.core.errors import InputError
from regal_env.envs.graph.context import Observation
from regal_env.envs.graph.spaces import MAX_RATIO

_BY_OP = ("op_features", "op_costs", "op_devices", "op_survey", "next_op")
_BY_TENSOR = ("tensor_features", "tensor_devices", "send_times")


class GraphObservation(
    gym.ObservationWrapper[dict[str, Any], Any, Observation], gym.utils.RecordConstructorArgs
):
    """A wrapper that presents the graph as one unpadded `GraphInstance`, under the key `"graph"`.

    The instance replaces the observation's arrays of ops, tensors and edges. Other keys are
    unchanged.

    - Node `i` is op `i`. Its features are its `op_features`, followed by those of `op_costs`,
      `op_devices`, `op_survey` and `next_op` that the environment has.
    - A data edge's features are its tensor's `tensor_features`, those of `tensor_devices` and
      `send_times` that the environment has, and the tensor's index. A control edge has zeros, and
      -1 for the index.

    Args:
        env: A graph environment with `observation="full"`.

    Examples:
        >>> import gymnasium as gym
        >>> import regal_env
        >>> env = GraphObservation(gym.make("regal/GraphPlacement-v0"))
        >>> observation, info = env.reset(seed=0)
        >>> len(observation["graph"].nodes) == len(env.unwrapped.problem.graph.ops)
        True
    """

    def __init__(self, env: gym.Env[Observation, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Dict) or "edges" not in space.spaces:
            raise InputError('GraphObservation needs a graph environment with observation="full"')
        shapes = {name: box.shape or () for name, box in space.items()}
        self._by_op: list[str] = [name for name in _BY_OP if name in shapes]
        self._by_tensor: list[str] = [name for name in _BY_TENSOR if name in shapes]
        replaced = {*_BY_OP, *_BY_TENSOR, "edges", "edge_mask"}
        self._rest: list[str] = sorted(shapes.keys() - replaced)
        node, edge = (
            sum(int(np.prod(shapes[name][1:])) for name in names)
            for names in (self._by_op, self._by_tensor)
        )
        high = max(shapes["tensor_features"][0], MAX_RATIO * ("send_times" in shapes))
        graph = spaces.Graph(spaces.Box(0, MAX_RATIO, (node,)), spaces.Box(-1, high, (edge + 1,)))
        self.observation_space = spaces.Dict({"graph": graph} | {k: space[k] for k in self._rest})

    def observation(self, observation: Observation) -> dict[str, Any]:
        """Convert one observation.

        Args:
            observation: The wrapped environment's dict of padded arrays.

        Returns:
            A dict with the `GraphInstance` under `"graph"`, and the arrays that it doesn't replace.
        """
        nodes = np.column_stack([observation[name] for name in self._by_op])
        links = observation["edges"][observation["edge_mask"] > 0]
        tensors = np.column_stack([observation[name][links[:, 2]] for name in self._by_tensor])
        edges = np.column_stack((tensors * (links[:, 2:] >= 0), links[:, 2])).astype(np.float32)
        graph = spaces.GraphInstance(nodes[nodes[:, 0] > 0], edges, links[:, :2])
        return {"graph": graph} | {name: observation[name] for name in self._rest}
