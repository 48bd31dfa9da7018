"""The cost model's rules, under the import path that the manual documents."""

from regal_env.graph.sim.rules import *  # noqa: F403
