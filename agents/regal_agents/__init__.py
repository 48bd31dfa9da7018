"""Baseline agents, found through the `regal_env.agents` entry points."""
