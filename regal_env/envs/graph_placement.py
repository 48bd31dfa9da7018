"""The entry point that `EnvSpec` files and Minari data sets from the first release name."""

from regal_env.envs.graph.placement import GraphPlacementEnv as GraphPlacementEnv
