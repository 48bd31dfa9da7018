"""Building a plan step by step, under the import path that the manual documents."""

from regal_env.graph.sim.episode import *  # noqa: F403
