"""The random-key encoding of plans, under the import path that the manual documents."""

from regal_env.graph.decoding.keys import encode_steps

__all__ = ["encode_steps"]
