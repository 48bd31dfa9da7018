"""What the dynamic program takes a stage's load and memory to be, on each class of device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import Hypergraph
from regal_env import GraphProblem
from regal_env.graph.builders import Tables
from regal_env.toolkit import Floats, Ints

MAX_STATES = 512


class StageModel(NamedTuple):
    """Classes of interchangeable devices, and the orders in which a chain may use them.

    A state says which devices the earlier stages have used, and a transition uses one more.
    Transitions lead to higher states and are sorted by their origin. The last state has used all.

    Attributes:
        device: `[class]` A device of the class.
        capacity: `[class]` The bytes that a stage may need.
        read: `[class, net]` The time that a stage spends on a net that it receives.
        write: `[class, net]` The time that it spends on a net that it sends.
        is_returning: `[net]` 1 if the net goes to earlier stages, and otherwise 0.
        overlaps: Whether those times load four links, for reading and writing in each direction,
            instead of the device.
        origin: `[transition]` The state before the stage.
        target: `[transition]` The state after it.
        kind: `[transition]` The class of the stage's device.
        chosen: `[transition]` The device itself.
        in_flight: `[transition]` The number of microbatches whose activations the stage holds, or
            0 to leave saved activations out.
    """

    device: Ints
    capacity: Floats
    read: Floats
    write: Floats
    is_returning: Ints
    overlaps: bool
    origin: Ints
    target: Ints
    kind: Ints
    chosen: Ints
    in_flight: Ints


def optimistic_model(problem: GraphProblem, graph: Hypergraph) -> StageModel | None:
    """Model the devices in every order, with loads and memory that no real stage goes below.

    Each send takes the fastest pair's time, and a sender pays for a tensor only once. The loads are
    therefore exact under overlapped transfers, and under staged ones with uniform links.

    Returns:
        The model, or None if the devices differ so much that it would have too many states.
    """
    tables, devices = problem.tables, problem.hardware.devices
    is_cpu = (np.arange(devices) >= tables.num_accelerators) & tables.staged
    by_traits: dict[object, list[int]] = {}
    for device in range(devices):
        columns = graph.cost[:, device].tobytes(), graph.allowed[:, device].tobytes()
        by_traits.setdefault((columns, problem.limits[device], is_cpu[device]), []).append(device)
    classes = list(by_traits.values())
    shape = [len(members) + 1 for members in classes]
    if math.prod(shape) > MAX_STATES:
        return None
    transitions = [
        (state, state + math.prod(shape[kind + 1 :]), kind, members[used[kind]], 0)
        for state, used in enumerate(np.ndindex(*shape))
        for kind, members in enumerate(classes)
        if used[kind] < len(members)
    ]
    first = np.array([members[0] for members in classes], dtype=np.int64)
    time = _fastest_times(tables)[graph.tensor]
    if tables.overlapped:  # A queued stage's sends are spread over at most one link per peer.
        time = time * tables.queued / max(devices - 1, 1)
    times = np.outer(~is_cpu[first], time)
    transfers = times, times, _is_returning(graph), bool(tables.overlapped)
    return StageModel(first, problem.limits[first], *transfers, *_columns(transitions))


def ordered_model(
    problem: GraphProblem, graph: Hypergraph, order: Sequence[int], capacity: Floats, copies: Ints
) -> StageModel:
    """Model the devices in one order, in which each stage exchanges tensors with its neighbours.

    Args:
        problem: The problem.
        graph: The nodes to place.
        order: The devices, from the first stage to the last. A stage may be empty.
        capacity: `[device]` The bytes that a stage may need.
        copies: `[net]` The number of times that the sender pays for the net.

    Returns:
        The model, whose loads and memory are estimates.
    """
    assert problem.pipeline is not None
    tables, batching, returning = problem.tables, problem.pipeline.batching, _is_returning(graph)
    read, write = np.zeros((2, len(order), len(graph.tensor)))
    transitions = []
    for stage, device in enumerate(order):
        later = len(order) - stage
        held = batching.microbatches if batching.holds_all else min(later, batching.microbatches)
        transitions.append((stage, stage + 1, stage, device, held))
        is_cpu = tables.staged and device >= tables.num_accelerators
        if is_cpu or len(order) == 1 or (tables.overlapped and not tables.queued):
            continue
        before, after = order[abs(stage - 1)], order[stage + 1 if later > 1 else stage - 1]
        peers = (after, before)
        reads = [pair_times(tables, peer, device)[graph.tensor] for peer in peers]
        writes = [pair_times(tables, device, peer)[graph.tensor] for peer in peers]
        read[stage] = np.where(returning, *reads)
        write[stage] = np.minimum(*writes) if tables.staged else np.where(1 - returning, *writes)
    devices = np.array(order, dtype=np.int64)
    transfers = read, write * copies, returning, bool(tables.overlapped)
    return StageModel(devices, capacity[devices], *transfers, *_columns(transitions))


def pair_times(tables: Tables, source: int, target: int) -> Floats:
    """Return each tensor's `transfer_time` between two devices."""
    if not len(tables.pair_costs):
        return tables.send_time
    latency, bandwidth = tables.pair_costs[source, target]
    times: Floats = latency + tables.sent_size / bandwidth + tables.transfer_cost
    return times


def _fastest_times(tables: Tables) -> Floats:
    times, devices = tables.send_time, len(tables.pair_costs)
    pairs = np.argwhere(~np.eye(devices, dtype=np.bool_))
    for index in np.unique(tables.pair_costs[tuple(pairs.T)], axis=0, return_index=True)[1]:
        times = np.minimum(times, pair_times(tables, *pairs[index]))
    return times


def _is_returning(graph: Hypergraph) -> Ints:
    is_returning: Ints = (graph.sinks[graph.sink_start[1:] - 1] < graph.source).astype(np.int64)
    return is_returning


def _columns(rows: Sequence[tuple[int, ...]]) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    origin, target, kind, chosen, in_flight = np.array(rows, dtype=np.int64).T.copy()
    return origin, target, kind, chosen, in_flight
