"""Tunable kernels, found through the `regal_env.kernels` entry points."""
