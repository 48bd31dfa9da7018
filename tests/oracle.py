"""The cost model in plain Python, written from its rules and sharing no code with the product.

Where the product counts uses down, this works out each copy's lifetime first and then adds up what
is alive at each step. Steps are ("op", id, device) or ("send", (producer id, port), device).
"""

import heapq
from collections import defaultdict


def steps_of(plan):
    return [
        ("op", step.op, step.device) if hasattr(step, "op") else ("send", step.tensor, step.to)
        for step in plan.steps
    ]


def cost(graph, steps, *, bandwidth=None, latency=0):
    """(runtime, peak memory) of a valid plan."""
    ops = {op.id: op for op in graph.ops}
    where = {what: device for kind, what, device in steps if kind == "op"}
    return _runtime(ops, where, steps, bandwidth, latency), _peak(ops, where, steps)


def _copy_size(ops, tensor):
    op = ops[tensor[0]]
    size = max(op.output_sizes[tensor[1]], 0)
    if not op.inputs and len(op.output_sizes) == 1 and size == 0:
        return max(op.persistent_memory, 0)
    return size


def _runtime(ops, where, steps, bandwidth, latency):
    free, ended = defaultdict(float), {}
    for kind, what, device in steps:
        if kind == "op":
            start = max([free[device], *(ended[other] for other in ops[what].control_inputs)])
            free[device] = ended[what] = start + ops[what].cost
        else:
            source = where[what[0]]
            duration = latency + (_copy_size(ops, what) / bandwidth if bandwidth else 0)
            free[source] = free[device] = max(free[source], free[device]) + duration
    return max(free.values())


def _peak(ops, where, steps):
    lives = {}  # (what, device): [first step, last step, bytes]
    for index, (kind, what, device) in enumerate(steps):
        if kind == "send":
            lives[what, device] = [index, index, _copy_size(ops, what)]
            used = [(what, where[what[0]])]
        else:
            op = ops[what]
            lives[("persistent", what), device] = [0, len(steps), max(op.persistent_memory, 0)]
            lives[("temporary", what), device] = [index, index, max(op.temporary_memory, 0)]
            for port, size in enumerate(op.output_sizes):
                last = len(steps) if op.is_final else index
                lives[(what, port), device] = [index, last, max(size, 0)]
            used = [(tensor, device) for tensor in op.inputs]
        for copy in used:
            lives[copy][1] = max(lives[copy][1], index)

    changes = defaultdict(lambda: [0] * (len(steps) + 2))
    for (_, device), (first, last, size) in lives.items():
        changes[device][first] += size
        changes[device][last + 1] -= size
    peak = 0
    for device_changes in changes.values():
        total = 0
        for change in device_changes:
            total += change
            peak = max(peak, total)
    return peak


def decode(graph, keys, devices):
    """The steps that a row of random keys stands for."""
    keys = iter(keys)
    where = {}
    for op in graph.ops:
        own = [next(keys) for _ in range(devices)]
        where[op.id] = own.index(max(own))
    every_step = [("op", op.id, where[op.id]) for op in graph.ops] + [
        ("send", (op.id, port), device)
        for op in graph.ops
        for port in range(len(op.output_sizes))
        for device in range(devices)
    ]
    rank = {step: (-next(keys), position) for position, step in enumerate(every_step)}

    needs = {}
    for op in graph.ops:
        here = where[op.id]
        needs["op", op.id, here] = own = {
            ("op", other, where[other]) for other in op.control_inputs
        }
        for producer, port in op.inputs:
            made = ("op", producer, where[producer])
            if where[producer] == here:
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
