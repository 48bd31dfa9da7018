"""The rules of the cost model, for custom schedulers written in Python or with numba."""

from regal_env.graph.sim.rules import *  # noqa: F403

# ruff: noqa: F405
__all__ = [
    "Machine", "allocate_copy", "allocate_op", "free_copy", "free_temporary", "freed_size",
    "home_of", "is_final_output", "max_transfer_times", "mean_transfer_times", "new_machine",
    "peak_of", "receive_time", "release_time", "reset_transfers", "runtime_of", "time_op",
    "time_send", "transfer_time", "write_time",
]  # fmt: skip
