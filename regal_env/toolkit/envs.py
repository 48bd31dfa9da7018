"""The environments and their graphs, for agents that learn."""

from regal_env.envs.factory import env_class, env_ids, is_live
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.spaces import (
    DEVICE_FEATURES,
    GRAPH_FEATURES,
    OP_FEATURES,
    TENSOR_FEATURES,
)
from regal_env.envs.graph.step_batch import Moves
from regal_env.envs.tuning.replay import ReplayEnv
from regal_env.graph.suites import SUITES, synthetic
from regal_env.graph.suites.sources import Graphs, resolve_graphs
