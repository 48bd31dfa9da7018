"""The names that the eviction policy's modules share."""

NAME, ENV_ID = "eviction-policy", "regal/GraphRecompute-v0"
