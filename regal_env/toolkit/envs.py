"""Tools for agents that act or learn in the environments.

- `env_ids`, `env_class` and `is_live` look up the registered environments.
- `EpisodeBatch` runs a batch of graph episodes on an evaluator's budget.
- `resolve_graphs` returns the graphs that an environment's `graphs` and `split` arguments select.
- `greedy_eviction_action` is a baseline policy for GraphRecompute.
- The `*_FEATURES` tuples and `LOAD_PREVIEW` name the columns of graph observations.
"""

from regal_env.envs.factory import env_class, env_ids, is_live
from regal_env.envs.graph.episode_batch import EpisodeBatch
from regal_env.envs.graph.recompute.observation import (
    RECOMPUTE_OP_FEATURES,
    RECOMPUTE_STATE_FEATURES,
    RECOMPUTE_TENSOR_FEATURES,
    greedy_eviction_action,
)
from regal_env.envs.graph.spaces import (
    DEVICE_FEATURES,
    GRAPH_FEATURES,
    LINK_FEATURES,
    LOAD_FEATURES,
    LOAD_PREVIEW,
    OP_FEATURES,
    TENSOR_FEATURES,
)
from regal_env.graph.suites.sources import resolve_graphs
