"""Tools for agents that play GraphDispatch inside their own compiled loop.

`Instance.of(problem).new_dispatch()` allocates an episode, on which the compiled functions act.
Ops and tensors are renumbered there, and each record's `index` is its position in the graph.
"""

from regal_env.envs.graph.dispatch.arrays import OPS, Dispatch, GraphData, HardwareData
from regal_env.envs.graph.dispatch.episode import restart, show_ops, take_action
from regal_env.envs.graph.dispatch.features import compress_features, write_observation
from regal_env.envs.graph.dispatch.instances import Instance
from regal_env.envs.graph.dispatch.layout import (
    CANDIDATE_FEATURES,
    GLOBAL_FEATURES,
    NUM_CANDIDATES,
    RUN,
)
from regal_env.envs.graph.dispatch.queues import next_key
from regal_env.envs.graph.dispatch.transitions import copy_bytes, copy_index, decide, is_complete
