"""Incremental construction of a plan, for custom schedulers written in Python or with numba."""

from regal_env.graph.sim.episode import *  # noqa: F403

# ruff: noqa: F405
__all__ = [
    "Episode", "copy_episode", "new_episode", "place_op", "preview_placement", "restart", "run_op",
    "send_tensor", "steps_taken",
]  # fmt: skip
