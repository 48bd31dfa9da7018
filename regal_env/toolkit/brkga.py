"""The biased random-key genetic algorithm (BRKGA), for agents that build on it."""

from regal_env.graph.decoding.brkga import Generation, evolve
from regal_env.graph.decoding.proposal import KeySampler, owners_of_keys, shapes
