"""A reference simulator in plain Python, written from the cost model's specification.

It shares no code with the library. It first works out each copy's lifetime, and then adds up what
is live at each moment. A step is ("op", id, device) or ("send", (producer id, port), device).
"""

import heapq
from collections import defaultdict
from dataclasses import replace
from itertools import accumulate, pairwise
from math import inf
from types import SimpleNamespace


def steps_of(plan):
    return [
        ("op", step.op, step.device) if hasattr(step, "op") else ("send", step.tensor, step.to)
        for step in plan.steps
    ]


def cost(graph, steps, **hardware):
    """Return a valid plan's runtime and peak memory."""
    runtime, peaks = cost_by_device(graph, steps, **hardware)
    return runtime, max(peaks.values())


class Cluster:
    """The times of one plan's ops and sends. `hosts` lists the number of devices on each host."""

    def __init__(
        self, graph, steps, *, devices=None, bandwidth=None, latency=0, transfers="blocking",
        speeds=None, hosts=None, network_bandwidth=None, network_latency=None, cpus=0,
    ):  # fmt: skip
        self.ops = {op.id: op for op in graph.ops}
        self.device_of = {subject: device for kind, subject, device in steps if kind == "op"}
        self.devices = range(devices or 2 + max(device for _, _, device in steps))
        self.transfers, self.speeds = transfers, speeds
        self.cpus = self.devices[len(self.devices) - cpus :]
        self.host = [host for host, size in enumerate(hosts or [99]) for _ in range(size)]
        self.bandwidths, self.latencies = (bandwidth, network_bandwidth), (latency, network_latency)

    def _setting(self, settings, source, target):
        own, network = settings
        own = own[source][target] if isinstance(own, list) else own
        is_remote = self.host[source] != self.host[target]
        return network if is_remote and network is not None else own

    def _bandwidth(self, source, target):
        found = self._setting(self.bandwidths, source, target)
        return inf if found is None else found

    def _width(self, path):
        return min((self._bandwidth(*hop) for hop in pairwise(path)), default=inf)

    def hops(self, source, target):
        """The route with the fewest hops, then the widest, then from the lowest device."""
        if self._bandwidth(source, target):
            return [(source, target)]
        best = {source: [source]}
        while target not in best:
            for end, paths in [(end, list(best.values())) for end in self.devices]:
                longer = [[*path, end] for path in paths if self._bandwidth(path[-1], end)]
                if longer and end not in best:
                    best[end] = min(longer, key=lambda path: (-self._width(path), path[-2]))
        return list(pairwise(best[target]))

    def links(self, tensor, target):
        return {
            ("hosts", self.host[a], self.host[b]) if self.host[a] != self.host[b] else (a, b)
            for a, b in self.hops(self.device_of[tensor[0]], target)
        }

    def _transfer(self, tensor, target):
        hops = self.hops(self.device_of[tensor[0]], target)
        latency = sum(self._setting(self.latencies, *hop) for hop in hops)
        moving = _copy_size(self.ops, tensor) / min(self._bandwidth(*hop) for hop in hops)
        return latency + moving + (self.ops[tensor[0]].transfer_cost or 0)

    def write(self, tensor):
        source = self.device_of[tensor[0]]
        times = (self._transfer(tensor, other) for other in self.devices if other != source)
        return 0 if source in self.cpus else min(times)

    def duration(self, kind, subject, device):
        if kind == "send":
            is_free = self.transfers == "staged" and device in self.cpus
            return 0 if is_free else self._transfer(subject, device)
        own = self.ops[subject].cost
        own = own[device] if isinstance(own, tuple) else own
        return own / self.speeds[device] if self.speeds else own


def cost_by_device(graph, steps, **hardware):
    """Return a valid plan's runtime, and a mapping from devices to their peak memory."""
    cluster = Cluster(graph, steps, **hardware)
    ops, device_of = cluster.ops, cluster.device_of
    moments = [((index, 0), (index, 1)) for index in range(len(steps))]
    if cluster.transfers == "blocking":
        spans = _blocking_spans(ops, device_of, steps, cluster.duration)
    elif cluster.transfers == "staged":
        spans = _staged_spans(cluster, steps)
    else:
        spans = _overlapped_spans(cluster, steps)
        moments = _moments_in_time_order(steps, spans)
    return max(end for _, end in spans), _peaks(ops, device_of, steps, moments)


def time_per_sample(graph, steps, **hardware):
    """Return the highest load of any device or link."""
    cluster, loads = Cluster(graph, steps, **hardware), defaultdict(float)
    for kind, subject, device in steps:
        holders = [device]
        if kind == "send" and cluster.transfers != "staged":
            holders = {
                "blocking": [device, cluster.device_of[subject[0]]],
                "overlapped": [],
                "queued": cluster.links(subject, device),
            }[cluster.transfers]
        for holder in holders:
            loads[holder] += cluster.duration(kind, subject, device)
    if cluster.transfers == "staged":
        for tensor in {subject for kind, subject, _ in steps if kind == "send"}:
            loads[cluster.device_of[tensor[0]]] += cluster.write(tensor)
    return max(loads.values())


def _forward_edges(graph, backward):
    edges = {(other, op.id) for op in graph.ops for other in op.predecessors}
    return {edge for edge in edges if backward.isdisjoint(edge)}


def _reachable(edges, start):
    found = set(start)
    while more := {head for tail, head in edges if tail in found} - found:
        found |= more
    return found


def is_contiguous(graph, device_of, backward=frozenset()):
    """Whether no op lies both after and before a device's forward ops without being one of them."""
    edges = _forward_edges(graph, backward)
    reverse = {(head, tail) for tail, head in edges}
    stages = [{op for op in device_of if device_of[op] == d} for d in set(device_of.values())]
    return all(_reachable(edges, ops) & _reachable(reverse, ops) == ops for ops in stages)


def with_gradient_buffers(graph, backward):
    """Return the graph in which backward ops add their final outputs to persistent buffers."""

    def buffered(op):
        total = sum(max(size, 0) for size in (op.persistent_memory, *op.output_sizes))
        return replace(op, is_final=False, persistent_memory=total)

    return SimpleNamespace(
        ops=[buffered(op) if op.is_final and op.id in backward else op for op in graph.ops]
    )


def bytes_in_flight(graph, device_of, backward, device, microbatches=None, schedule="1f1b"):
    """Return the saved activations that a device holds for all of its microbatches but one."""
    ops = {op.id: op for op in graph.ops}
    edges = {(device_of[tail], device_of[head]) for tail, head in _forward_edges(graph, backward)}
    count = min(len(_reachable(edges, [device])), microbatches or inf)
    reads = [
        (op.id in backward, tensor, device_of[op.id]) for op in graph.ops for tensor in op.inputs
    ]
    held = {
        (tensor, reader if (False, tensor, reader) in reads else device_of[tensor[0]])
        for is_backward, tensor, reader in reads
        if is_backward and tensor[0] not in backward
    }
    saved = sum(max(ops[op].output_sizes[port], 0) for (op, port), at in held if at == device)
    return saved * ((microbatches if schedule == "gpipe" else count) - 1)


def _copy_size(ops, tensor):
    op = ops[tensor[0]]
    size = max(op.output_sizes[tensor[1]], 0)
    if not op.inputs and len(op.output_sizes) == 1 and size == 0 and op.transfer_cost is None:
        return max(op.persistent_memory, 0)
    return size


def _blocking_spans(ops, device_of, steps, duration):
    free, ended, spans = defaultdict(float), {}, []
    for kind, subject, device in steps:
        if kind == "op":
            start = max([free[device], *(ended[other] for other in ops[subject].control_inputs)])
            free[device] = ended[subject] = start + duration(kind, subject, device)
        else:
            source = device_of[subject[0]]
            start = max(free[source], free[device])
            free[source] = free[device] = start + duration(kind, subject, device)
        spans.append((start, free[device]))
    return spans


def _staged_spans(cluster, steps):
    free, ended, in_host_memory, spans = defaultdict(float), {}, {}, []
    for kind, subject, device in steps:
        if kind == "op":
            waits = [ended[other] for other in cluster.ops[subject].control_inputs]
        else:
            source = cluster.device_of[subject[0]]
            if source in cluster.cpus:
                in_host_memory[subject] = ended[subject[0]]
            elif subject not in in_host_memory:
                free[source] = in_host_memory[subject] = free[source] + cluster.write(subject)
            waits = [in_host_memory[subject]]
        start = max([free[device], *waits])
        free[device] = ended[subject] = start + cluster.duration(kind, subject, device)
        spans.append((start, free[device]))
    return spans


def _overlapped_spans(cluster, steps):
    ops, duration = cluster.ops, cluster.duration
    free, ended, arrived, spans = defaultdict(float), {}, {}, []
    for kind, subject, device in steps:
        if kind == "op":
            waits = [ended[other] for other in ops[subject].control_inputs]
            waits += [arrived.get((tensor, device), 0) for tensor in ops[subject].inputs]
            start = max([free[device], *waits])
            end = free[device] = ended[subject] = start + duration(kind, subject, device)
        else:
            links = cluster.links(subject, device) if cluster.transfers == "queued" else ()
            start = max([ended[subject[0]], *(free[link] for link in links)])
            end = arrived[subject, device] = start + duration(kind, subject, device)
            free.update(dict.fromkeys(links, end))
        spans.append((start, end))
    return spans


def _moments_in_time_order(steps, spans):
    """Return sort keys for each step's start and end.

    At equal times, ends come first, then zero-duration steps (each send after its producer), and
    then starts.
    """
    position = {subject: index for index, (kind, subject, _) in enumerate(steps) if kind == "op"}
    moments = []
    for index, ((kind, subject, _), (start, end)) in enumerate(zip(steps, spans, strict=True)):
        instant = (start, 1, position[subject if kind == "op" else subject[0]], index)
        moments.append(((start, 2), (end, 0)) if end > start else ((*instant, 0), (*instant, 1)))
    return moments


def _peaks(ops, device_of, steps, moments):
    always, never = (-1,), (float("inf"),)
    lifetimes = {}  # (subject, device): [allocated, freed, bytes]
    for (kind, subject, device), (begins, ends) in zip(steps, moments, strict=True):
        if kind == "send":
            lifetimes[subject, device] = [begins, ends, _copy_size(ops, subject)]
            used = [(subject, device_of[subject[0]])]
        else:
            op = ops[subject]
            lifetimes[("persistent", subject), device] = [
                always,
                never,
                max(op.persistent_memory, 0),
            ]
            lifetimes[("temporary", subject), device] = [begins, ends, max(op.temporary_memory, 0)]
            for port, size in enumerate(op.output_sizes):
                lifetimes[(subject, port), device] = [
                    begins,
                    never if op.is_final else ends,
                    max(size, 0),
                ]
            used = [(tensor, device) for tensor in op.inputs]
        for copy in used:
            lifetimes[copy][1] = max(lifetimes[copy][1], ends)

    changes = defaultdict(list)
    for (_, device), (allocated, freed, size) in lifetimes.items():
        changes[device] += [(allocated, size), (freed, -size)]
    return {
        device: max(accumulate(change for _, change in sorted(device_changes)))
        for device, device_changes in changes.items()
    }


def decode(graph, keys, devices):
    """Return the steps that a vector of random keys decodes to."""
    keys = iter(keys)
    device_of = {}
    for op in graph.ops:
        own = [next(keys) for _ in range(devices)]
        device_of[op.id] = own.index(max(own))
    every_step = [("op", op.id, device_of[op.id]) for op in graph.ops] + [
        ("send", (op.id, port), device)
        for op in graph.ops
        for port in range(len(op.output_sizes))
        for device in range(devices)
    ]
    rank = {step: (-next(keys), position) for position, step in enumerate(every_step)}

    needs = {}
    for op in graph.ops:
        here = device_of[op.id]
        needs["op", op.id, here] = own = {
            ("op", other, device_of[other]) for other in op.control_inputs
        }
        for producer, port in op.inputs:
            made = ("op", producer, device_of[producer])
            if device_of[producer] == here:
                own.add(made)
            else:
                own.add(("send", (producer, port), here))
                needs["send", (producer, port), here] = {made}
    unlocks = defaultdict(list)
    for step, earlier in needs.items():
        for other in earlier:
            unlocks[other].append(step)

    ready = sorted((rank[step], step) for step, earlier in needs.items() if not earlier)
    steps = []
    while ready:
        _, step = heapq.heappop(ready)
        steps.append(step)
        for later in unlocks[step]:
            needs[later].remove(step)
            if not needs[later]:
                heapq.heappush(ready, (rank[later], later))
    return steps


def cost_with_recomputation(graph, plan, *, bandwidth=None, latency=0, speeds=None):
    """Return the runtime and each device's peak of a plan with repeats, under blocking transfers.

    It follows each copy of a tensor from the step that makes it to the last step that reads it.
    """
    ops = {op.id: op for op in graph.ops}
    free, first_end, latest_device = defaultdict(float), {}, {}
    newest, blocks = {}, []  # A block of memory is [device, first step, last step, bytes].

    def allocate(device, first, last, size):
        blocks.append([device, first, last, max(size, 0)])
        return blocks[-1]

    def read(tensor, device, index):
        block = newest[tuple(tensor), device]
        block[2] = max(block[2], index)

    end = len(plan.steps)
    for index, step in enumerate(plan.steps):
        if hasattr(step, "op"):
            op, device = ops[step.op], step.device
            own = op.cost[device] if isinstance(op.cost, tuple) else op.cost
            start = max([free[device], *(first_end[other] for other in op.control_inputs)])
            free[device] = start + (own / speeds[device] if speeds else own)
            first_end.setdefault(op.id, free[device])
            latest_device[op.id] = device
            for tensor in op.inputs:
                read(tensor, device, index)
            allocate(device, 0, end, op.persistent_memory)
            allocate(device, index, index, op.temporary_memory)
            for port, size in enumerate(op.output_sizes):
                last = end if op.is_final else index
                newest[(op.id, port), device] = allocate(device, index, last, size)
        else:
            source = latest_device[step.tensor[0]] if step.source is None else step.source
            size = _copy_size(ops, step.tensor)
            duration = latency + (size / bandwidth if bandwidth else 0)
            free[source] = free[step.to] = max(free[source], free[step.to]) + duration
            read(step.tensor, source, index)
            newest[tuple(step.tensor), step.to] = allocate(step.to, index, index, size)
    peaks = {
        device: max(
            sum(size for d, first, last, size in blocks if d == device and first <= index <= last)
            for index in range(end)
        )
        for device in {block[0] for block in blocks}
    }
    return max(free.values()), peaks


def with_repeats_as_ops(graph, plan):
    """Return the graph in which each run is an op of its own, and the plan's steps in that graph.

    Each send must leave a device on which its producer ran, and not repeat an earlier one.
    """
    ops, steps, first_run, latest_device, newest = [], [], {}, {}, {}
    for step in plan.steps:
        if hasattr(step, "op"):
            op, number = graph.op(step.op), len(ops)
            inputs = tuple(newest[tuple(tensor), step.device] for tensor in op.inputs)
            controls = tuple(first_run[other] for other in op.control_inputs)
            ops.append(replace(op, id=number, inputs=inputs, control_inputs=controls))
            first_run.setdefault(op.id, number)
            latest_device[op.id] = step.device
            for port in range(len(op.output_sizes)):
                newest[(op.id, port), step.device] = (number, port)
            steps.append(("op", number, step.device))
        else:
            source = latest_device[step.tensor[0]] if step.source is None else step.source
            newest[tuple(step.tensor), step.to] = copy = newest[tuple(step.tensor), source]
            steps.append(("send", copy, step.to))
    return SimpleNamespace(ops=ops), steps
