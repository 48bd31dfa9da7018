"""The entry point that `EnvSpec` files and Minari data sets from the first release name."""

from regal_env.envs.graph.vector import GraphPlacementVectorEnv as GraphPlacementVectorEnv
from regal_env.envs.graph.vector import GraphScheduleVectorEnv as GraphScheduleVectorEnv
