"""The layout of GraphDispatch's actions and observations, which is fixed for the id's version."""

NUM_CANDIDATES = 24
"""The number of actions. Runs come first, then sends and placements, and then any empty slots."""
NEXT_PAGE = 22
"""The action that shows further ops and tensors."""
OTHER_DEVICES = 23
"""The action that shows the same ops and tensors with further devices."""

RUN_SLOTS = 16
"""The most candidates on a page that run an op."""
DEVICES_PER_OP, DEVICES_PER_TENSOR = 4, 2
"""The most devices with which a page shows one op, and one tensor."""
FIRST_PAGE_OPS, FIRST_PAGE_TENSOR_SLOTS = 4, 4
"""The limits of the first page, which every step computes. Later pages use all the slots.

With one or two devices, the first page has one op fewer.
"""

RUN = 0
"""The kind of decision that runs an op."""
SEND, PLACE = 1, 2
"""The other kinds of decision: to send a tensor, and to place a weight or an input."""

CANDIDATE_FEATURES = (
    *("is_run", "is_send", "is_placement", "is_next_page", "is_other_devices"),
    *("start", "wait", "sender_delay", "transfer_time", "shared_transfer_time", "duration"),
    *("finish_gap", "runtime_change", "slack", "path_gap", "path_after", "output_transfer_time"),
    *("input_affinity", "neighbour_affinity", "successor_waiting", "age", "lifetime"),
    *("is_last_device", "speed", "utilization"),
    *("memory_change", "memory_change_elsewhere", "persistent_change"),
    *("headroom", "peak_headroom", "reserved_headroom", "duplicated_memory"),
)
"""The names of the columns of `observation["candidates"]`."""

GLOBAL_FEATURES = (
    *("progress", "remaining_work", "runtime", "runtime_estimate", "parallelism", "ready_ops"),
    *("memory_use", "free_memory", "weights_to_come", "devices", "transfer_ratio"),
    *("minimizes_runtime", "transfers_overlap", "transfers_queue", "transfers_staged"),
    "page",
)
"""The names of the entries of `observation["globals"]`."""

MAX_FEATURE = 8.0
"""No feature's magnitude exceeds this."""
