"""The rules of GraphRecompute, for a policy that plays whole episodes in compiled code."""

from regal_env.envs.graph.recompute.eviction import (
    ACTIONS,
    DEPTH,
    POSITION,
    RUNS,
    EvictionEpisode,
    EvictionProblem,
    all_have_run,
    find_ancestors,
    shortfall,
    start_episode,
    take_action,
)
