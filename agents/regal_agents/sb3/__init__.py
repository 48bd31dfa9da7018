"""Components for your own Stable-Baselines3 training code. See `graph_policy.GraphPolicy`."""
