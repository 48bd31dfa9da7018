"""What the dynamic program takes a stage's load and memory to be, on each class of device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import Hypergraph
from regal_env import GraphProblem
from regal_env.graph.builders import Tables
from regal_env.graph.rules import transfer_time, write_time
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import compiled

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
        may_skip: `[transition]` Whether the stage may be empty between two stages that aren't.
            Stages at either end of the chain may always be empty.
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
    may_skip: Bools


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
    time = _fastest_times(tables, graph.tensor)
    if tables.overlapped:  # A queued stage's sends are spread over at most one link per peer.
        time = time * tables.queued / max(devices - 1, 1)
    times = np.outer(~is_cpu[first], time)
    transfers = times, times, _is_returning(graph), bool(tables.overlapped)
    may_skip = np.ones(len(transitions), dtype=np.bool_)
    return StageModel(first, problem.limits[first], *transfers, *_columns(transitions), may_skip)


def ordered_model(
    problem: GraphProblem, graph: Hypergraph, order: Sequence[int], capacity: Floats, copies: Ints
) -> StageModel:
    """Model the devices in one order, in which each stage exchanges tensors with its neighbours.

    Args:
        problem: The problem.
        graph: The nodes to place.
        order: Some of the devices, from the first stage to the last. A stage may be empty if it is
            at either end, or if its neighbours' own link is the same as their links to it.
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
        reads = [_transfer_times(tables, graph.tensor, peer, device) for peer in peers]
        read[stage] = np.where(returning, *reads)
        if tables.staged:
            _fill_write_times(tables, graph.tensor, device, write[stage])
        else:
            writes = [_transfer_times(tables, graph.tensor, device, peer) for peer in peers]
            write[stage] = np.where(1 - returning, *writes)
    devices = np.array(order, dtype=np.int64)
    transfers = read, write * copies, returning, bool(tables.overlapped)
    may_skip = _may_skip(tables, devices)
    return StageModel(devices, capacity[devices], *transfers, *_columns(transitions), may_skip)


def _may_skip(tables: Tables, order: Ints) -> Bools:
    """Mark stages of which any can be left out without changing what the others pay for a send."""
    may_skip = np.ones(len(order), dtype=np.bool_)
    if not len(tables.pair_costs) or (tables.overlapped and not tables.queued):
        return may_skip
    links = tables.pair_costs[np.ix_(order, order)]
    links, last_required = np.concatenate((links, links.swapaxes(0, 1)), axis=2), 0
    for stage in range(1, len(order) - 1):
        senders = np.arange(last_required, stage)
        real, assumed = links[senders, stage + 1], links[senders, senders + 1]
        if (real != assumed).any() or (real != links[stage, stage + 1]).any():
            may_skip[stage], last_required = False, stage
    return may_skip


def _fastest_times(tables: Tables, tensors: Ints) -> Floats:
    times, devices = tables.send_time[tensors], len(tables.pair_costs)
    pairs = np.argwhere(~np.eye(devices, dtype=np.bool_))
    for index in np.unique(tables.pair_costs[tuple(pairs.T)], axis=0, return_index=True)[1]:
        times = np.minimum(times, _transfer_times(tables, tensors, *pairs[index].tolist()))
    return times


def _transfer_times(tables: Tables, tensors: Ints, source: int, target: int) -> Floats:
    times = np.empty(len(tensors))
    _fill_transfer_times(tables, tensors, source, target, times)
    return times


@compiled
def _fill_transfer_times(
    tables: Tables, tensors: Ints, source: int, target: int, times: Floats
) -> None:
    for index in range(len(tensors)):
        times[index] = transfer_time(tables, tensors[index], source, target)


@compiled
def _fill_write_times(tables: Tables, tensors: Ints, source: int, times: Floats) -> None:
    for index in range(len(tensors)):
        times[index] = write_time(tables, tensors[index], source)


def _is_returning(graph: Hypergraph) -> Ints:
    is_returning: Ints = (graph.sinks[graph.sink_start[1:] - 1] < graph.source).astype(np.int64)
    return is_returning


def _columns(rows: Sequence[tuple[int, ...]]) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    origin, target, kind, chosen, in_flight = np.array(rows, dtype=np.int64).T.copy()
    return origin, target, kind, chosen, in_flight
