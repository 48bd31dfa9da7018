"""Exhaustive enumeration of the plans of tiny graphs, evaluated by the reference simulator."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from regal_env import Graph
from tests import cases, oracle


def every_plan(graph, devices, pins, groups, shares_links=False):
    """Yield every placement, with every order of its steps that differs on some device.

    With `shares_links`, orders that differ in any two sends count as different too.
    """
    ids = [op.id for op in graph.ops]
    for placement in product(range(devices), repeat=len(ids)):
        device_of = dict(zip(ids, placement, strict=True))
        if any(device_of[op] != device for op, device in pins.items()):
            continue
        if any(len({device_of[op] for op in group}) > 1 for group in groups):
            continue
        needs, occupies = {}, {}
        for op in graph.ops:
            run = ("op", op.id, device_of[op.id])
            needs[run] = {("op", other, device_of[other]) for other in op.predecessors}
            occupies[run] = {device_of[op.id]}
            for tensor in op.inputs:
                if (source := device_of[tensor.producer]) != device_of[op.id]:
                    send = ("send", tensor, device_of[op.id])
                    needs[send] = {("op", tensor.producer, source)}
                    occupies[send] = {source, device_of[op.id], *["link"] * shares_links}
                    needs[run].add(send)
        yield from every_order([], needs, occupies)


def every_order(done, needs, occupies):
    """Yield topological orders, keeping one order of any two adjacent independent steps."""
    if len(done) == len(needs):
        yield done
    for step in needs:
        if step in done or not needs[step] <= set(done):
            continue
        last = done[-1] if done else step
        if step >= last or occupies[step] & occupies[last] or last in needs[step]:
            yield from every_order([*done, step], needs, occupies)


def enlarged(graph, rng, factor):
    """Scale a graph's sizes by `factor`, with noise so that they have no common divisor."""

    def grow(size):
        return size * factor + int(rng.integers(factor)) if size > 0 else size

    return Graph(
        replace(
            op,
            output_sizes=tuple(map(grow, op.output_sizes)),
            temporary_memory=grow(op.temporary_memory),
            persistent_memory=grow(op.persistent_memory),
        )
        for op in graph.ops
    )


def with_huge_and_tiny_sizes(graph, rng):
    """Mix sizes of a few bytes with sizes of about a terabyte that differ by a few bytes."""
    huge = 2 ** int(rng.integers(36, 46))

    def sample_size(size):
        return int(rng.integers(3) * huge + rng.integers(1, 4)) if size > 0 else size

    return Graph(
        replace(
            op,
            output_sizes=tuple(map(sample_size, op.output_sizes)),
            temporary_memory=sample_size(op.temporary_memory),
            persistent_memory=sample_size(op.persistent_memory),
        )
        for op in graph.ops
    )


@cache
def tiny_case(seed, transfers="blocking", integer_times=False, extreme_sizes=False):
    """Return a graph, its problem's keywords, and the runtime and device peaks of every plan."""
    rng = np.random.default_rng(seed)
    devices = (1, 2, 2, 2, 3, 3)[seed % 6]
    num_ops = (6, 5, 4)[devices - 1]
    graph = cases.random_graph(rng, num_ops)
    while len(graph.ops) < num_ops or not 3 <= sum(len(set(op.inputs)) for op in graph.ops) <= 5:
        graph = cases.random_graph(rng, num_ops)
    graph = Graph(replace(op, cost=op.cost * (rng.random() < 0.8)) for op in graph.ops)
    links = cases.random_links(rng)
    if links and rng.random() < 0.6:
        links["bandwidth"] = round(links["bandwidth"], 1)
    if rng.random() < 0.25:
        graph = enlarged(graph, rng, 10**8)
        links = {**links, "bandwidth": 10**8 * links["bandwidth"]} if links else {}
    ids = rng.permutation([op.id for op in graph.ops]).tolist()
    pins = {op: int(rng.integers(devices)) for op in ids[:2] if rng.random() < 0.25}
    groups = [ids[1:3]] if rng.random() < 0.3 else []
    if devices > 1 and rng.random() < 0.25:
        links["speeds"] = rng.integers(1, 4, devices).tolist()
    if extreme_sizes:
        graph = with_huge_and_tiny_sizes(graph, rng)
    if integer_times:
        links = {"latency": seed % 2}
    links["transfers"], plans = transfers, set()
    for steps in every_plan(graph, devices, pins, groups):
        runtime, peaks = oracle.cost_by_device(graph, steps, **links)
        plans.add((runtime, tuple(peaks.get(device, 0) for device in range(devices))))
    return graph, {"devices": devices, "pins": pins, "groups": groups, **links}, sorted(plans)


@cache
def tiny_topology_case(seed, transfers):
    """Return what `tiny_case` does, on a random topology whose times are simple fractions."""
    rng, devices = np.random.default_rng(seed), 3 + seed % 2
    graph = cases.random_graph(rng, 4)
    while len(graph.ops) < 4 or not 3 <= sum(len(set(op.inputs)) for op in graph.ops) <= 4:
        graph = cases.random_graph(rng, 4)
    # Each op is fast on only some devices, so the best plan has to send tensors.
    costs = rng.choice([0, 3, 9, 200, 200, 200], (4, devices)).tolist()
    if seed % 4 > 1:  # Devices 0 and 1 then differ in their links alone, if at all.
        costs = [[cost[1], *cost[1:]] for cost in costs]
    graph = Graph(replace(op, cost=tuple(cost)) for op, cost in zip(graph.ops, costs, strict=True))
    graph, hardware = (
        cases.with_transfer_costs(rng, graph),
        cases.random_topology(rng, devices, transfers),
    )
    if not isinstance(hardware.get("bandwidth"), list):
        hardware["bandwidth"] = 2
    plans = set()
    for steps in every_plan(graph, devices, {}, [], shares_links=transfers == "queued"):
        runtime, peaks = oracle.cost_by_device(graph, steps, **hardware)
        plans.add((runtime, tuple(peaks.get(device, 0) for device in range(devices))))
    return graph, hardware, sorted(plans)


def limits_to_try(seed, plans):
    """Return memory limits that cover the interesting cases.

    They are: no limit, the tightest feasible limit, one byte less, one byte less than the fastest
    plan needs, and limits that differ by device.
    """
    rng = np.random.default_rng(seed)
    devices, least = len(plans[0][1]), min(max(peaks) for _, peaks in plans)
    some_peaks = [max(1, peak) for peak in plans[rng.integers(len(plans))][1]]
    fastest = min(max(peaks) for runtime, peaks in plans if runtime == plans[0][0])
    common = {least, max(1, least - 1), max(1, fastest - 1)}
    return [
        [None] * devices,
        *([limit] * devices for limit in common),
        some_peaks,
        [*some_peaks[1:], None],
    ]
