"""The import path by which saved Stable-Baselines3 models name `GraphPolicy`."""
