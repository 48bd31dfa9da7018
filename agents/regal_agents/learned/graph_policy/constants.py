"""The agent's registered name, and the environments that it supports."""

NAME, ENV_IDS = "graph-policy", ("regal/GraphSchedule-v0", "regal/GraphPlacement-v0")
