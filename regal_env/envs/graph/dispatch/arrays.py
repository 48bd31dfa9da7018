"""The arrays of a GraphDispatch episode: its graph, its hardware and its state.

A batch steps hundreds of different graphs in turn, so a step's time is mostly cache misses. The
arrays are therefore arrays of records, and ops are numbered by decreasing priority, which is about
the order in which they run. Tensors and edges are numbered in the order of their ops. The graph's
arrays don't depend on the hardware, and the hardware's don't grow with the graph.

A *deferred* op is a weight or an input. It needs no decision, because it runs just before the first
op that reads it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.arrays import Floats, Ints
from regal_env.envs.graph.dispatch.layout import NUM_CANDIDATES

Records = NDArray[Any]
Indices = NDArray[np.int32]
Features = NDArray[np.float32]
Mask = NDArray[np.int8]

ABSENT = -1.0
"""The arrival time of a tensor that a device hasn't received."""
RELEASED = -2.0
"""The arrival time of a copy that was freed before the tensor's last consumer ran."""
BITS_PER_BLOCK = 64 * 64
"""The keys in a row of a bitset, which has 64 words and then a word that summarises them."""

_INDEX, _BYTES, _TIME, _RATIO = np.int32, np.int64, np.float64, np.float32


def _record(**fields: type) -> np.dtype[Any]:
    """Return a structured dtype whose fields are attributes, in Python as in compiled code."""
    assert not fields.keys() & dir(np.record), "Python would read NumPy's own attribute"
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


OP = _record(
    cost=_TIME,  # at speed 1, on the op's cheapest device
    path_after=_TIME,  # the longest path of such costs after the op
    allocated=_BYTES,  # the outputs and the temporary memory
    kept=_BYTES,  # the outputs that are read later or are final
    persistent=_BYTES,
    first_input=_INDEX,  # its inputs are a range of `GraphData.edges`
    end_input=_INDEX,
    first_output=_INDEX,  # its outputs are a range of the tensors
    end_output=_INDEX,
    first_control=_INDEX,  # the ops that wait for it are a range of `GraphData.controlled`
    end_control=_INDEX,
    successor=_INDEX,  # its consumer of the highest priority, or -1
    leader=_INDEX,  # the first op of its group, or -1 if it is neither pinned nor in a group
    pinned=_INDEX,
    predecessors=_INDEX,  # the number of its data and control inputs
    index=_INDEX,  # its position in `Graph.ops`
    read_bytes=_RATIO,  # the size of the outputs that are read later
    lifetime=_RATIO,  # the share of the ops between it and its outputs' last uses, averaged by size
    is_deferred=np.bool_,
)
TENSOR = _record(
    home_bytes=_BYTES,  # what the producer's device frees after its last use
    copy_bytes=_BYTES,  # the size on any other device
    transfer_cost=_TIME,
    producer=_INDEX,
    first_use=_INDEX,  # the edges that read it are a range of `GraphData.uses`
    end_use=_INDEX,
    index=_INDEX,  # its position in `Graph.tensors`
    # Whether its producer is deferred, takes no time, waits for nothing and may use any device.
    # If so, `home_bytes` is all that it allocates, and `weight_bytes` its persistent memory.
    is_free=np.bool_,
    weight_bytes=_BYTES,
)
EDGE = _record(
    tensor=_INDEX,
    consumer=_INDEX,
    path=_RATIO,  # the longest path that starts with the consumer, over the critical path
)
TOTALS = _record(
    work=_TIME,
    critical_path=_TIME,
    inverse_critical_path=_TIME,
    persistent=_BYTES,
    decided_ops=_BYTES,  # the number of ops that aren't deferred
    mean_allocation=_TIME,  # the outputs, temporary and persistent memory, per such op
    mean_output=_TIME,
    has_constraints=np.bool_,
)


class GraphData(NamedTuple):
    """A graph with its pins and groups.

    Attributes:
        ops: `[op]` Records of `OP`.
        tensors: `[tensor]` Records of `TENSOR`.
        edges: `[edge]` Records of `EDGE`: the data edges, in the order of their consumers.
        uses: `[edge]` The same edges, grouped by tensor.
        controlled: The heads of the control edges, grouped by their tails.
        costs: `[op, device]` The costs at speed 1. It is empty if no op has a cost for each device.
        totals: `[1]` A record of `TOTALS`.
    """

    ops: Records
    tensors: Records
    edges: Records
    uses: Indices
    controlled: Indices
    costs: Floats
    totals: Records


DEVICE = _record(speed=_TIME, limit=_TIME)
PAIR = _record(latency=_TIME, bandwidth=_TIME)
SETTINGS = _record(
    time_scale=_TIME,  # 1 over the mean duration of an op on the fastest device
    byte_scale=_TIME,  # 1 over `mean_allocation`
    inverse_speed=_TIME,  # of the fastest device
    total_speed=_TIME,
    mean_latency=_TIME,  # of a send, over all pairs of devices
    mean_time_per_byte=_TIME,
    runtime_bound=_TIME,
    memory_bound=_TIME,
    score_scale=_TIME,  # a feasible plan's score is `score_offset + score_scale * cost`
    score_offset=_TIME,
    penalty=_TIME,  # an infeasible plan's score over its overuse, or 0 if its cost is its score
    accelerators=_BYTES,
    minimizes_runtime=np.bool_,
    overlapped=np.bool_,  # as in `Tables`, this is set for queued transfers too
    queued=np.bool_,
    staged=np.bool_,
    has_log_rewards=np.bool_,
)


class HardwareData(NamedTuple):
    """A problem's devices and links, and its units and bounds.

    Attributes:
        devices: `[device]` Records of `DEVICE`.
        pairs: `[source * devices + target]` Records of `PAIR`, or one if all pairs are alike.
        routes: As in `Tables`.
        settings: `[1]` A record of `SETTINGS`.
    """

    devices: Records
    pairs: Records
    routes: Ints
    settings: Records


# A queue links its members from the newest to the oldest, in a ring through the array's last entry.
# `stamp` increases with each member that is added, and is 0 for that entry.
_QUEUED = {"older": _INDEX, "newer": _INDEX, "stamp": _INDEX, "key": _INDEX}
# A device or a link is free at `clock`. A preview writes `trial_clock` instead, which counts only
# while `trial` is that preview's number, so that nothing has to be restored.
_CLOCKED = {"clock": _TIME, "trial_clock": _TIME, "trial": _BYTES}

OP_STATE = _record(
    release=_TIME,  # when its control inputs have finished
    waiting=_INDEX,  # its predecessors that haven't run, or aren't ready if they are deferred
    device_id=_INDEX,  # -1 until it has run
    group_device=_INDEX,  # for a leader, the device of its group, or -1 if that is still free
    largest_input=_INDEX,  # the two largest of its inputs that exist so far, or -1
    second_input=_INDEX,
    largest_bytes=_RATIO,  # their sizes, or -1
    second_bytes=_RATIO,
    **_QUEUED,
)
TENSOR_STATE = _record(
    staged_at=_TIME,  # when it reached host memory, or ABSENT
    home=_INDEX,  # its producer's device, or -1
    latest=_INDEX,  # the device that last produced, received or read it
    copies=_INDEX,  # the number of devices that have had it
    remaining=_INDEX,  # its consumers that haven't run
    next_use=_INDEX,  # the entry of `GraphData.uses` for the first of those
    consumer=_INDEX,  # as in that entry's edge
    path=_RATIO,
    **_QUEUED,
)
DEVICE_STATE = _record(
    busy=_TIME,  # the total duration of its ops
    **_CLOCKED,
    held=_BYTES,  # as in `Machine`
    most_held=_BYTES,
    persistent=_BYTES,
    duplicated=_BYTES,  # the part of `held` that is copies of tensors last used elsewhere
    capacity=_TIME,  # the limit or, if it is the objective and is lower, the peak memory so far
    inverse_capacity=_TIME,
)
LINK_STATE = _record(**_CLOCKED)
STEP = _record(
    start=_TIME,
    end=_TIME,
    subject=_INDEX,  # the op, or the tensor of a send
    device_id=np.int16,
    is_send=np.bool_,
    is_chosen=np.bool_,  # whether an action named it, as opposed to needing it
)
PREVIEW = _record(
    start=_TIME,
    finish=_TIME,
    rank=_TIME,  # devices are shown in increasing order of this
    sender_delay=_TIME,
    transfer_time=_TIME,
    shared_transfer_time=_TIME,
    in_use=_BYTES,  # the device's `held` during the step
    change=_BYTES,
    change_elsewhere=_BYTES,
    persistent=_BYTES,
    local_bytes=_BYTES,
    remote_bytes=_BYTES,
    device_id=_BYTES,
)
CANDIDATE = _record(
    best_finish=_TIME,  # of the same op or tensor, on any device
    kind=_INDEX,
    subject=_INDEX,  # the op of a run, and otherwise the tensor
    device_id=_INDEX,
    preview=_INDEX,  # its position in `EpisodeState.previews`
)
QUEUE = _record(
    members=_INDEX,
    stamp=_INDEX,  # the newest member's
    # A page continues from a key, and from a member in the order of age.
    next_key=_INDEX,
    next_newest=_INDEX,
    shown=_INDEX,  # the number of members on this page and the earlier ones
)
PROGRESS = _record(
    runtime=_TIME,
    path_bound=_TIME,  # the latest finish of an op plus the path after it
    remaining_work=_TIME,
    runtime_estimate=_TIME,
    earliest_start=_TIME,  # of the page's runs
    estimated_score=_TIME,
    loss=_TIME,  # that score, or its logarithm
    potential=_TIME,  # minus the sum of the rewards so far
    trial=_BYTES,
    weights_to_come=_BYTES,
    ops_run=_INDEX,
    runs_to_come=_INDEX,  # the ops that haven't run and aren't deferred
    steps=_INDEX,
    last_device=_INDEX,
    first_ready=_INDEX,  # the ready op of the highest priority, or the last op at the end
    page=_INDEX,
    device_page=_INDEX,
    page_ops=_INDEX,  # the entries of `EpisodeState.subjects` that are ops, before the tensors
    page_subjects=_INDEX,
    runs=_INDEX,  # the candidates that are runs, which come first
    candidates=_INDEX,
    has_next_page=np.bool_,
    has_other_devices=np.bool_,
)
OPS = 0
"""The index of the ready ops in `EpisodeState.queues`."""
TENSORS = 1
"""The index there of the tensors that can be sent or placed."""


class Capacity(NamedTuple):
    """The largest problem that an `EpisodeState` has room for."""

    ops: int
    tensors: int
    edges: int
    devices: int
    links: int


class EpisodeState(NamedTuple):
    """A partial plan, and the page of candidates that is shown for it.

    The arrays may be larger than the problem needs.
    """

    ops: Records  # [op + 1] of OP_STATE, in the queue of ready ops under the key `op`
    tensors: Records  # [tensor + 1] of TENSOR_STATE, in a queue under their next use's edge
    arrival: Floats  # [tensor * devices + device] a time, ABSENT or RELEASED, once it is produced
    devices: Records  # [device] of DEVICE_STATE
    links: Records  # [link] of LINK_STATE
    op_keys: Ints  # [block, 65] the bitset of the queue of ops
    tensor_keys: Ints
    queues: Records  # [2] of QUEUE
    steps: Records  # [step] of STEP
    subjects: Indices  # [slot] the ops and tensors of the page
    candidates: Records  # [slot] of CANDIDATE
    previews: Records  # of PREVIEW, one for each subject and each device that it may use
    progress: Records  # [1] of PROGRESS


class Dispatch(NamedTuple):
    """Everything that the compiled functions need to play one episode.

    Attributes:
        graph: The graph.
        hardware: The hardware.
        state: The partial plan and its page.
    """

    graph: GraphData
    hardware: HardwareData
    state: EpisodeState


def capacity_of(graph: GraphData, hardware: HardwareData) -> Capacity:
    """Return the sizes that a problem needs."""
    devices = len(hardware.devices)
    links = devices**2 if len(hardware.routes) else 0
    return Capacity(len(graph.ops), len(graph.tensors), len(graph.edges), devices, links)


def new_state(capacity: Capacity, zeros: Callable[..., Any] = np.zeros) -> EpisodeState:
    """Allocate the arrays of an episode with `zeros(shape, dtype)`. `restart` initialises them."""
    ops, tensors, edges, devices, links = capacity
    return EpisodeState(
        # Every step reads the arrays up to the previews, so they are allocated next to each other.
        progress=zeros(1, PROGRESS),
        queues=zeros(2, QUEUE),
        subjects=zeros(NUM_CANDIDATES, np.int32),
        devices=zeros(devices, DEVICE_STATE),
        candidates=zeros(NUM_CANDIDATES, CANDIDATE),
        previews=zeros(NUM_CANDIDATES * devices, PREVIEW),
        links=zeros(links, LINK_STATE),
        op_keys=zeros((ops // BITS_PER_BLOCK + 1, 65), np.int64),
        tensor_keys=zeros((edges // BITS_PER_BLOCK + 1, 65), np.int64),
        ops=zeros(ops + 1, OP_STATE),
        tensors=zeros(tensors + 1, TENSOR_STATE),
        arrival=zeros((tensors + 1) * devices, np.float64),
        # Most plans are far shorter than the longest, so most of these pages are never touched.
        steps=np.empty(ops + tensors * (devices - 1), STEP),
    )
