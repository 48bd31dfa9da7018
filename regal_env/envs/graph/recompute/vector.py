"""The vector environment that `gym.make_vec` creates for GraphRecompute."""

from functools import partial

from regal_env.envs.graph.recompute.env import GraphRecomputeEnv
from regal_env.envs.graph.vector import SHARED_CACHE, GraphVectorEnv


class GraphRecomputeVectorEnv(GraphVectorEnv):
    """A batch of `GraphRecomputeEnv` episodes, which `gym.make_vec` creates.

    Args:
        num_envs: The number of environments.
        autoreset_mode: An `AutoresetMode`, or `"next-step"`, `"same-step"` or `"disabled"`.
        threads: The number of threads that share a step. It doesn't affect the results.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        max_episode_steps: Truncate episodes after this many steps. None or -1 means no limit.
        disable_env_checker: Accepted for compatibility with `gym.make`, and ignored.
        **options: The arguments of `GraphRecomputeEnv`. The whole batch shares one `cache` of
            problems, whose default size is `"1GiB"`.
    """

    _make_single = partial(GraphRecomputeEnv, cache=SHARED_CACHE)
