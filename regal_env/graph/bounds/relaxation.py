"""A bound on a segment's runtime when each op is confined to a set of devices, its domain."""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import inner
from regal_env._jit.sorting import sort_by

UNDECIDED = -1


class Segment(NamedTuple):
    """A part of a task graph with its hardware. Its nodes are numbered in topological order.

    Attributes:
        cost: `[node, device]` The running time, which is infinite where the node can't run.
        source: `[edge]` The node that must finish first.
        target: `[edge]` The node that waits for it, in increasing order.
        tensor: `[edge]` The edge's tensor. Edges without one share an entry whose times are 0.
        write: `[tensor, source]` The time from the producer's end until a send can start.
        duration: `[tensor, source, target]` The time for which a send occupies its resources.
        delay: `[tensor, source, target]` The sum of those two, or 0 on the same device.
        resources: `[source, target, 2]` What a send occupies, padded with -1. Devices have their
            own indices, and links follow them.
    """

    cost: Floats
    source: Ints
    target: Ints
    tensor: Ints
    write: Floats
    duration: Floats
    delay: Floats
    resources: Ints


class Jobs(NamedTuple):
    """The ops and sends that are certain to occupy a resource, and space for scheduling them."""

    head: Floats
    length: Floats
    tail: Floats
    resource: Ints
    order: Ints
    scratch: Ints
    following: Ints  # [job] the job with the next head on the same resource, or -1
    first: Ints  # [resource] the job with the lowest head, or -1
    of_send: Ints  # [tensor, target] the first job of the send, or -1


class Relaxation(NamedTuple):
    """The working arrays of `relax`."""

    head: Floats  # [node, device] the earliest start there
    tail: Floats  # [node, device] the least time after the node's end there
    device: Ints  # [node] the only device of the node's domain, or `UNDECIDED`
    jobs: Jobs
    least_excluded: Floats  # [1] the lowest bound of anything that was ruled out
    effort: Ints  # [1] the number of inner loop iterations so far


def new_relaxation(segment: Segment) -> Relaxation:
    """Allocate the working arrays for a segment."""
    (nodes, devices), most = segment.cost.shape, len(segment.cost) + 2 * len(segment.source)
    head, length, tail = np.zeros((3, most))
    resource, order, scratch, following = np.zeros((4, most), dtype=np.int64)
    first = np.zeros(max(devices, segment.resources.max() + 1), dtype=np.int64)
    of_send = np.zeros(segment.write.shape, dtype=np.int64)
    return Relaxation(
        np.zeros((nodes, devices)),
        np.zeros((nodes, devices)),
        np.zeros(nodes, dtype=np.int64),
        Jobs(head, length, tail, resource, order, scratch, following, first, of_send),
        np.zeros(1),
        np.zeros(1, dtype=np.int64),
    )


@inner
def relax(segment: Segment, allowed: Bools, goal: float, state: Relaxation) -> float:
    """Bound the runtime of the schedules within `[node, device]` domains that are below a goal.

    A device is removed from a node's domain if the longest path through the node on that device
    reaches the goal. The result is infinite if that empties a domain.
    """
    bound, has_changed = 0.0, True
    while has_changed:
        _find_longest_paths(segment, allowed, state)
        has_changed = False
        for node in range(len(allowed)):
            shortest, size = np.inf, 0
            for device in range(allowed.shape[1]):
                if allowed[node, device]:
                    path = state.head[node, device] + segment.cost[node, device]
                    path += state.tail[node, device]
                    if path >= goal:
                        allowed[node, device], has_changed = False, True
                        state.least_excluded[0] = min(state.least_excluded[0], path)
                    else:
                        shortest, size = min(shortest, path), size + 1
                        state.device[node] = device if size == 1 else UNDECIDED
            if size == 0:
                return np.inf
            bound = max(bound, shortest)
    return max(bound, _resource_bound(state.jobs, _collect_jobs(segment, state)))


@inner
def _find_longest_paths(segment: Segment, allowed: Bools, state: Relaxation) -> None:
    """Fill in the heads and tails, letting each neighbour be on the device that suits best."""
    head, tail, cost, delay = state.head, state.tail, segment.cost, segment.delay
    devices, effort = allowed.shape[1], 0
    for node in range(len(allowed)):
        for device in range(devices):
            head[node, device] = tail[node, device] = 0.0 if allowed[node, device] else np.inf
    for edge in range(len(segment.source)):
        source, target, tensor = segment.source[edge], segment.target[edge], segment.tensor[edge]
        for there in range(devices):
            if allowed[target, there]:
                time, effort = np.inf, effort + 1
                for here in range(devices):
                    end = head[source, here] + cost[source, here]
                    time = min(time, end + delay[tensor, here, there])
                head[target, there] = max(head[target, there], time)
    for edge in range(len(segment.source) - 1, -1, -1):
        source, target, tensor = segment.source[edge], segment.target[edge], segment.tensor[edge]
        for here in range(devices):
            if allowed[source, here]:
                time, effort = np.inf, effort + 1
                for there in range(devices):
                    rest = cost[target, there] + tail[target, there]
                    time = min(time, delay[tensor, here, there] + rest)
                tail[source, here] = max(tail[source, here], time)
    state.effort[0] += (effort + 2 * len(segment.source)) * (devices + 2)


@inner
def _collect_jobs(segment: Segment, state: Relaxation) -> int:
    """List the placed ops and the sends between them, each send once, and return their number."""
    jobs, count = state.jobs, 0
    for node in range(len(state.device)):
        device = state.device[node]
        if device != UNDECIDED and segment.cost[node, device] > 0:
            jobs.head[count], jobs.tail[count] = state.head[node, device], state.tail[node, device]
            jobs.length[count], jobs.resource[count] = segment.cost[node, device], device
            count += 1
    for edge in range(len(segment.source)):
        jobs.of_send[segment.tensor[edge], max(state.device[segment.target[edge]], 0)] = -1
    for edge in range(len(segment.source)):
        source, target, tensor = segment.source[edge], segment.target[edge], segment.tensor[edge]
        here, there = state.device[source], state.device[target]
        if UNDECIDED in (here, there) or segment.duration[tensor, here, there] == 0:
            continue
        is_new = jobs.of_send[tensor, there] < 0
        if is_new:
            jobs.of_send[tensor, there] = count
        rest = segment.cost[target, there] + state.tail[target, there]
        for slot in range(2):
            job, resource = jobs.of_send[tensor, there] + slot, segment.resources[here, there, slot]
            if resource >= 0 and is_new:
                ready = state.head[source, here] + segment.cost[source, here]
                jobs.head[job], jobs.tail[job] = ready + segment.write[tensor, here], rest
                jobs.length[job] = segment.duration[tensor, here, there]
                jobs.resource[job], count = resource, count + 1
            elif resource >= 0:
                jobs.tail[job] = max(jobs.tail[job], rest)
    state.effort[0] += 24 * count
    return count


@inner
def _resource_bound(jobs: Jobs, count: int) -> float:
    """Return the highest `_preemptive_bound` of any resource."""
    for job in range(count):
        jobs.order[job] = job
    sort_by(jobs.order[:count], jobs.head, jobs.resource, jobs.scratch)
    for resource in range(len(jobs.first)):
        jobs.first[resource] = -1
    for position in range(count - 1, -1, -1):
        job = jobs.order[position]
        jobs.following[job], jobs.first[jobs.resource[job]] = jobs.first[jobs.resource[job]], job
    bound = 0.0
    for resource in range(len(jobs.first)):
        bound = max(bound, _preemptive_bound(jobs, jobs.first[resource]))
    return bound


@inner
def _preemptive_bound(jobs: Jobs, job: int) -> float:
    """Return the runtime of Jackson's preemptive schedule of one resource's jobs.

    It always runs the released job with the longest tail, which is optimal if jobs may be
    interrupted. It uses up `jobs.length`.
    """
    ready, size, time, bound = jobs.scratch, 0, 0.0, 0.0  # `ready` is sorted by tail.
    while job >= 0 or size > 0:
        release = jobs.head[job] if job >= 0 else np.inf
        if size > 0 and time + jobs.length[ready[size - 1]] <= release:
            size -= 1
            time += jobs.length[ready[size]]
            bound = max(bound, time + jobs.tail[ready[size]])
            continue
        if size > 0:
            jobs.length[ready[size - 1]] -= release - time
        time, position = release, size
        while position > 0 and jobs.tail[ready[position - 1]] > jobs.tail[job]:
            ready[position], position = ready[position - 1], position - 1
        ready[position], size, job = job, size + 1, jobs.following[job]
    return bound
