"""A re-export of `GraphObservation` under its released import path."""

from regal_env.envs.wrappers import GraphObservation as GraphObservation
