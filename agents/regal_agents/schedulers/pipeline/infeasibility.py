"""Explanations of why no split meets the memory limits, worded for the user."""

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import finest_labels, least_memory
from regal_env import GraphProblem, Plan
from regal_env.graph.builders import placement_of_steps, simulate
from regal_env.toolkit import Ints


def why_nothing_fits(problem: GraphProblem) -> str | None:
    """Name an op, a group, a stage or a total that is too large, or return None if none is."""
    tables = problem.tables
    kinds = [
        (np.arange(len(tables.cost)), "no split fits in memory", ""),
        (tables.leader, "no split fits in memory", "are in one group"),
    ]
    if problem.contiguous:
        relation = "must share a stage, because of the groups and the pins"
        label = finest_labels(problem, in_stages=True)
        kinds.append((label, "no chain of stages fits in memory", relation))
    for label, verdict, relation in kinds:
        if cause := _too_large(problem, label, relation):
            return f"{verdict}: {cause}"
    if (total := int(tables.persistent.sum())) > problem.limits.sum():
        return (
            f"no split fits in memory: the ops have {total} bytes of persistent memory, and the "
            f"devices have {int(problem.limits.sum())} bytes in all"
        )
    return None


def describe_overflow(problem: GraphProblem, plan: Plan) -> str | None:
    """Say what fills the device that is furthest over its limit and what would help, if any is."""
    assert problem.pipeline is not None
    tables, steps = problem.tables, problem.steps_of(plan)
    loads = problem.pipeline.loads(steps)
    peaks_of_one = simulate(tables, steps)[1]
    peaks, saved = peaks_of_one + loads.in_flight_bytes, loads.saved.sum(axis=0)
    device = int(np.argmax(peaks - problem.limits))
    if peaks[device] <= problem.limits[device]:
        return None
    persistent = tables.persistent[placement_of_steps(tables, steps) == device].sum()
    text = (
        f"{'the stage on ' * problem.contiguous}device {device} needs {peaks[device]} bytes and "
        f"has {int(problem.limits[device])}. It holds {persistent} bytes of persistent memory"
    )
    held = loads.in_flight[device]
    if saved[device]:
        batches = f"each of {held} microbatches" if held > 1 else "1 microbatch"
        text += f", and {saved[device]} bytes of saved activations for {batches} in flight"
    if (peaks_of_one <= problem.limits).all():
        is_over = peaks > problem.limits
        count = 1 + int(((problem.limits - peaks_of_one)[is_over] // saved[is_over]).min())
        return f"{text}. It fits with microbatches={count}, or try a smaller microbatch"
    if persistent >= problem.limits[device]:
        return f"{text}. Try more devices or a higher limit"
    if saved[device] and held > 1:
        return (
            f"{text}. Try a graph of a smaller microbatch, or more devices. Setting microbatches=1 "
            f"would bring this device down to {peaks_of_one[device]} bytes"
        )
    return f"{text}. The rest is tensors in use, so try a smaller microbatch or more devices"


def _too_large(problem: GraphProblem, label: Ints, relation: str) -> str | None:
    """Describe the largest set of ops with one label that fits on none of its devices."""
    tables, unit = problem.tables, np.unique(label, return_inverse=True)[1]
    needs = np.add(*least_memory(tables, unit, np.ones(len(unit), dtype=np.bool_)))
    pinned = np.full(unit.max() + 1, -1)
    np.maximum.at(pinned, unit, tables.pinned)
    limits = np.where(pinned < 0, problem.limits.max(), problem.limits[pinned])
    worst = int(np.argmax(needs - limits))
    if needs[worst] <= limits[worst]:
        return None
    members = np.flatnonzero(unit == worst)
    largest = problem.graph.ops[members[(tables.persistent + tables.output_size)[members].argmax()]]
    others = f"{len(members) - 1} other op{'s' * (len(members) > 2)}"
    subject = f"{largest} and {others} {relation}, which" if len(members) > 1 else largest
    device = "the largest device" if pinned[worst] < 0 else f"its pinned device {pinned[worst]}"
    return f"{subject} needs at least {needs[worst]} bytes, and {device} has {int(limits[worst])}"
