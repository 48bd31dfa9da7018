"""Graph agents that use the cost model, rather than treating it as a black box."""
