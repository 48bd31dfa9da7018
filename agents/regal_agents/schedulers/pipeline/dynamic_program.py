"""The dynamic program of Tarnawski et al. (2020), which finds the best chain of ideals.

`value[ideal, state]` is the lowest highest load with which the state's devices can hold the ideal.
Each ideal in turn passes its values on to its supersets, which a depth-first search visits while it
updates the load of the stage between the two.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.hypergraph import Hypergraph
from regal_agents.schedulers.pipeline.ideals import Lattice
from regal_agents.schedulers.pipeline.stage_models import StageModel
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import compiled, inner, owners

MAX_CELLS = 10_000_000
"""The most pairs of an ideal and a state, each of which takes 24 bytes."""
_STEPS_PER_CALL = 500_000
# The columns of `_Scratch.totals`. `_READ` and `_WRITE` have one column for each direction.
_COMPUTE, _READ, _WRITE, _PERSISTENT, _SAVED, _WORKING, _COLUMNS = 0, 1, 3, 5, 6, 7, 8


class Unfinished(Exception):
    """Raised when the dynamic program would take too much time or memory. It says which."""


class Chain(NamedTuple):
    """A solution: each node's device, and the highest load according to the stage model."""

    device: Ints
    load: float


class _Table(NamedTuple):
    value: Floats  # [ideal, state]
    previous: Ints  # [ideal, state] the ideal before the last stage
    transition: Ints  # [ideal, state] the last stage's transition
    work_left: Floats  # [ideal] a lower bound on the speed-weighted cost of the other nodes
    room: Floats  # [state] the speed-weighted cost that the unused devices can take


class _Scratch(NamedTuple):
    totals: Floats  # [depth, column] the stage's sums
    ideal: Ints  # [depth] the ideal with which the stage ends
    edge: Ints  # [depth] that ideal's next edge to follow
    in_stage: Bools  # [node]
    sinks_inside: Ints  # [net] the number of the net's sinks that are in the stage
    live: Ints  # the transitions that are being extended


def best_chain(
    graph: Hypergraph,
    lattice: Lattice,
    model: StageModel,
    cutoff: float,
    charge: Callable[[int], None],
) -> Chain | None:
    """Find the chain of stages whose highest load is lowest.

    Args:
        graph: The nodes to place.
        lattice: The ideals with which stages may end.
        model: The loads and the memory of stages.
        cutoff: Only loads below this are of interest. The lower it is, the less work is needed.
        charge: Called now and then with the number of stages examined since the last call.

    Returns:
        The best chain, or None if no chain that fits has a load below the cutoff.

    Raises:
        Unfinished: If the table would exceed `MAX_CELLS`, or if `charge` raises it.
    """
    nodes, ideals = len(graph.cost), len(lattice.is_cut)
    table = _new_table(graph, lattice, model, cutoff)
    ideal, edge = np.zeros((2, nodes + 1), dtype=np.int64)
    scratch = _Scratch(
        np.zeros((nodes + 1, _COLUMNS)),
        ideal,
        edge,
        np.zeros(nodes, dtype=np.bool_),
        np.zeros_like(graph.source),
        np.empty_like(model.kind),
    )
    done = steps = 0
    while done < ideals:
        charge(steps)
        done, steps = _extend_ideals(graph, lattice, model, table, scratch, done, float(cutoff))
    with suppress(Unfinished):  # The run is complete, but its last steps count towards the next.
        charge(steps)
    if table.value[-1, -1] >= cutoff:
        return None
    return Chain(_trace_back(lattice, model, table, nodes), float(table.value[-1, -1]))


def _new_table(graph: Hypergraph, lattice: Lattice, model: StageModel, cutoff: float) -> _Table:
    shape = len(lattice.is_cut), int(model.target.max()) + 1
    if math.prod(shape) > MAX_CELLS:
        raise Unfinished(f"{shape[0]:,} ideals are too many for devices that differ this much")
    value = np.full(shape, cutoff)
    value[0, 0] = min(0.0, cutoff)
    # Any weights give a valid bound, and relative speeds give a tight one.
    cost = graph.cost[:, model.device]
    totals = cost.sum(axis=0)
    speed = totals.min() / totals if totals.all() else np.ones(len(totals))
    work, work_left = (cost * speed).min(axis=1), np.zeros(shape[0])
    _sum_work_left(lattice, work, work_left)
    room = np.zeros(shape[1])
    for origin, target, kind in np.column_stack((model.origin, model.target, model.kind))[::-1]:
        room[origin] = room[target] + speed[kind] * cutoff * (1 + 1e-12)
    previous, transition = np.zeros((2, *shape), dtype=np.int64)
    return _Table(value, previous, transition, work_left, room)


def _trace_back(lattice: Lattice, model: StageModel, table: _Table, nodes: int) -> Ints:
    incoming = np.zeros(len(lattice.is_cut), dtype=np.int64)
    incoming[lattice.larger] = np.arange(len(lattice.larger))
    smaller, device = owners(lattice.edge_start), np.zeros(nodes, dtype=np.int64)
    ideal, state = len(incoming) - 1, table.value.shape[1] - 1
    while ideal:
        transition, member = table.transition[ideal, state], ideal
        while member:  # The nodes of earlier stages are overwritten in later iterations.
            device[lattice.added[incoming[member]]] = model.chosen[transition]
            member = smaller[incoming[member]]
        ideal, state = table.previous[ideal, state], model.origin[transition]
    return device


@compiled
def _sum_work_left(lattice: Lattice, work: Floats, work_left: Floats) -> None:
    for ideal in range(len(work_left) - 2, -1, -1):
        edge = lattice.edge_start[ideal]
        work_left[ideal] = work[lattice.added[edge]] + work_left[lattice.larger[edge]]


@compiled
def _extend_ideals(
    graph: Hypergraph,
    lattice: Lattice,
    model: StageModel,
    table: _Table,
    scratch: _Scratch,
    ideal: int,
    cutoff: float,
) -> tuple[int, int]:
    """Process some ideals from a given one on. Return the next ideal and the number of steps."""
    steps = 0
    while ideal < len(lattice.is_cut) and steps < _STEPS_PER_CALL:
        is_end = ideal == 0 or ideal == len(lattice.is_cut) - 1
        for transition in range(len(model.kind)):
            if is_end or model.may_skip[transition]:  # The device is left empty.
                _relax(model, table, ideal, ideal, transition, 0.0)
        for kind in range(len(model.device) * lattice.is_cut[ideal]):
            count = 0
            for transition in range(len(model.kind)):
                if model.kind[transition] == kind:
                    origin = model.origin[transition]
                    is_reached = table.value[ideal, origin] < cutoff
                    if is_reached and table.work_left[ideal] <= table.room[origin]:
                        scratch.live[count], count = transition, count + 1
            if count:
                steps += _visit_stages(graph, lattice, model, table, scratch, ideal, count, cutoff)
        ideal, steps = ideal + 1, steps + 1
    return ideal, steps


@inner
def _relax(
    model: StageModel, table: _Table, first: int, last: int, transition: int, load: float
) -> None:
    value, target = (
        max(table.value[first, model.origin[transition]], load),
        model.target[transition],
    )
    if value < table.value[last, target]:
        table.value[last, target] = value
        table.previous[last, target], table.transition[last, target] = first, transition


@inner
def _visit_stages(
    graph: Hypergraph,
    lattice: Lattice,
    model: StageModel,
    table: _Table,
    scratch: _Scratch,
    first: int,
    count: int,
    cutoff: float,
) -> int:
    """Try each stage that follows an ideal, for `count` live transitions of one class."""
    kind, totals = model.kind[scratch.live[0]], scratch.totals
    device, capacity = model.device[kind], model.capacity[kind]
    depth, steps = 0, 0
    scratch.ideal[0], scratch.edge[0] = first, lattice.edge_start[first]
    while depth >= 0:
        edge = scratch.edge[depth]
        lowest = lattice.rank[scratch.edge[depth - 1] - 1] if depth else -1
        if edge == lattice.edge_start[scratch.ideal[depth] + 1] or lattice.rank[edge] < lowest:
            depth -= 1
            if depth >= 0:
                _remove_node(graph, scratch, lattice.added[scratch.edge[depth] - 1])
            continue
        scratch.edge[depth], node, last = edge + 1, lattice.added[edge], lattice.larger[edge]
        compute = totals[depth, _COMPUTE] + graph.cost[node, device]
        persistent = totals[depth, _PERSISTENT] + graph.persistent[node]
        working = max(totals[depth, _WORKING], graph.working[node])
        # These only grow with the stage, so no superset needs a visit either.
        if compute >= cutoff or persistent + working > capacity or not graph.allowed[node, device]:
            continue
        depth, steps = depth + 1, steps + 1
        scratch.ideal[depth], scratch.edge[depth] = last, lattice.edge_start[last]
        totals[depth, _COMPUTE], totals[depth, _PERSISTENT] = compute, persistent
        totals[depth, _WORKING] = working
        totals[depth, _SAVED] = saved = totals[depth - 1, _SAVED] + graph.saved[node]
        load = _add_node(graph, model, scratch, kind, node, depth)
        if load >= cutoff or not lattice.is_cut[last]:
            continue
        for index in range(count):
            transition = scratch.live[index]
            held = model.in_flight[transition]
            fits = not held or persistent + saved * (held - 1) + max(saved, working) <= capacity
            if fits and table.work_left[last] <= table.room[model.target[transition]]:
                _relax(model, table, first, last, transition, load)
    return steps


@inner
def _add_node(
    graph: Hypergraph, model: StageModel, scratch: _Scratch, kind: int, node: int, depth: int
) -> float:
    """Update the stage's transfers for one more node, and return its load."""
    totals, inside = scratch.totals, scratch.sinks_inside
    for column in range(_READ, _PERSISTENT):
        totals[depth, column] = totals[depth - 1, column]
    scratch.in_stage[node] = True
    for entry in range(graph.input_start[node], graph.input_start[node + 1]):
        net = graph.inputs[entry]
        inside[net] += 1
        if not scratch.in_stage[graph.source[net]]:
            if inside[net] == 1:
                totals[depth, _READ + model.is_returning[net]] += model.read[kind, net]
        elif inside[net] == graph.sink_start[net + 1] - graph.sink_start[net]:
            totals[depth, _WRITE + model.is_returning[net]] -= model.write[kind, net]
    for entry in range(graph.output_start[node], graph.output_start[node + 1]):
        net = graph.outputs[entry]
        if inside[net]:
            totals[depth, _READ + model.is_returning[net]] -= model.read[kind, net]
        if inside[net] < graph.sink_start[net + 1] - graph.sink_start[net]:
            totals[depth, _WRITE + model.is_returning[net]] += model.write[kind, net]
    load: float = totals[depth, _COMPUTE]
    for column in range(_READ, _PERSISTENT):
        load = max(load, totals[depth, column]) if model.overlaps else load + totals[depth, column]
    return load


@inner
def _remove_node(graph: Hypergraph, scratch: _Scratch, node: int) -> None:
    scratch.in_stage[node] = False
    for entry in range(graph.input_start[node], graph.input_start[node + 1]):
        scratch.sinks_inside[graph.inputs[entry]] -= 1
