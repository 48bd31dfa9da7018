"""Graph agents that read the cost model."""
