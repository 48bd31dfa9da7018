"""A reference simulator in plain Python, written from the cost model's specification.

It shares no code with the library. It first works out each copy's lifetime, and then adds up what
is live at each moment. A step is ("op", id, device) or ("send", (producer id, port), device).
"""

import heapq
from collections import defaultdict
from dataclasses import replace
from itertools import accumulate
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


def cost_by_device(graph, steps, *, bandwidth=None, latency=0, transfers="blocking", speeds=None):
    """Return a valid plan's runtime, and a mapping from devices to their peak memory."""
    ops = {op.id: op for op in graph.ops}
    device_of = {subject: device for kind, subject, device in steps if kind == "op"}

    def duration(kind, subject, device):
        if kind == "send":
            return latency + (_copy_size(ops, subject) / bandwidth if bandwidth else 0)
        own = (
            ops[subject].cost[device] if isinstance(ops[subject].cost, tuple) else ops[subject].cost
        )
        return own / speeds[device] if speeds else own

    if transfers == "blocking":
        spans = _blocking_spans(ops, device_of, steps, duration)
        moments = [((index, 0), (index, 1)) for index in range(len(steps))]
    else:
        spans = _overlapped_spans(ops, steps, duration)
        moments = _moments_in_time_order(steps, spans)
    return max(end for _, end in spans), _peaks(ops, device_of, steps, moments)


def _copy_size(ops, tensor):
    op = ops[tensor[0]]
    size = max(op.output_sizes[tensor[1]], 0)
    if not op.inputs and len(op.output_sizes) == 1 and size == 0:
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


def _overlapped_spans(ops, steps, duration):
    free, ended, arrived, spans = defaultdict(float), {}, {}, []
    for kind, subject, device in steps:
        if kind == "op":
            waits = [ended[other] for other in ops[subject].control_inputs]
            waits += [arrived.get((tensor, device), 0) for tensor in ops[subject].inputs]
            start = max([free[device], *waits])
            end = free[device] = ended[subject] = start + duration(kind, subject, device)
        else:
            start = ended[subject[0]]
            end = arrived[subject, device] = start + duration(kind, subject, device)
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
