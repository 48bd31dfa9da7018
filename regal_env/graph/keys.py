"""The random-key encoding of plans, under the import path that the manual documents."""

from regal_env.graph.decoding.keys import *  # noqa: F403
