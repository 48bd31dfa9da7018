"""GraphPlacement under the throughput objective: loads, pipeline stages and their observations."""
