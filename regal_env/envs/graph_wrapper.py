"""`GraphObservation`, under the import path that the manual documents."""

from regal_env.envs.wrappers import GraphObservation as GraphObservation
