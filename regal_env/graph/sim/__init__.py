"""The cost model and the simulator that applies it to a plan."""
