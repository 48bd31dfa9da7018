"""Pipeline parallelism: the loads, stages and microbatches of the throughput objective."""
