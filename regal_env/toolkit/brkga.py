"""The biased random-key genetic algorithm (BRKGA), for agents that build on it."""

from regal_env.graph.decoding.brkga import BrkgaConfig, evolve
from regal_env.graph.decoding.proposal import KeySampler, beta_parameters, proposal_indices
