"""A problem as a hypergraph, whose nodes are sets of ops and whose nets are tensors."""

from typing import NamedTuple

import numpy as np

from regal_env import GraphProblem
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import invert_lists, owners, starts_of, sum_lists


class Hypergraph(NamedTuple):
    """Sets of ops that are placed together, and the tensors that pass between those sets.

    Attributes:
        node: `[op]` The op's node. Nodes are numbered in the order of their labels.
        cost: `[node, device]` The total cost of the node's ops.
        persistent: `[node]` Their persistent memory.
        working: `[node]` The most other memory that one of them needs while it runs.
        saved: `[node]` The bytes of forward outputs that the node's backward ops read. A tensor
            counts for only one of its readers.
        allowed: `[node, device]` Whether the node's pins and size let it run on the device.
        tensor: `[net]` The net's tensor.
        source: `[net]` The node that produces it.
        sink_start: `[net + 1]` CSR offsets into `sinks`.
        sinks: The other nodes that read each net.
        input_start: `[node + 1]` CSR offsets into `inputs`.
        inputs: The nets of which each node is a sink.
        output_start: `[node + 1]` CSR offsets into `outputs`.
        outputs: The nets of which each node is the source.
        successor_start: `[node + 1]` CSR offsets into `successors`.
        successors: The nodes that may not have an earlier stage than each node.
        predecessor_start: `[node + 1]` CSR offsets into `predecessors`.
        predecessors: The inverse of `successors`.
    """

    node: Ints
    cost: Floats
    persistent: Ints
    working: Ints
    saved: Ints
    allowed: Bools
    tensor: Ints
    source: Ints
    sink_start: Ints
    sinks: Ints
    input_start: Ints
    inputs: Ints
    output_start: Ints
    outputs: Ints
    successor_start: Ints
    successors: Ints
    predecessor_start: Ints
    predecessors: Ints


def finest_labels(problem: GraphProblem, *, in_stages: bool) -> Ints:
    """Give two ops the same label if they must share a device, or with `in_stages` a stage."""
    leader = problem.tables.leader
    if not (problem.pipeline and in_stages):
        return leader
    contracted = problem.pipeline.contracted
    return np.where(contracted.is_member, contracted.node, len(leader) + leader)


def build_hypergraph(
    problem: GraphProblem,
    label: Ints,
    edges: Ints | None = None,
    pinned: Ints | None = None,
    has_memory: Bools | None = None,
) -> Hypergraph:
    """Contract the ops that have equal labels.

    Args:
        problem: The problem.
        label: `[op]` Any integers.
        edges: `[2, edge]` Pairs of ops whose stages are ordered, besides the forward edges.
        pinned: `[op]` The pins to respect, if they aren't all of the problem's.
        has_memory: `[op]` Whether to count the op's memory. By default all of it counts.

    Returns:
        The hypergraph.
    """
    tables, is_backward = problem.tables, problem.graph.is_backward
    node = np.unique(label, return_inverse=True)[1].astype(np.int64)
    count, devices = int(node.max()) + 1, tables.cost.shape[1]
    cost = np.zeros((count, devices))
    np.add.at(cost, node, tables.cost)
    counted = np.ones(len(node), dtype=np.bool_) if has_memory is None else has_memory
    persistent, working = least_memory(tables, node, counted)
    allowed = (persistent + working)[:, None] <= problem.limits
    pinned = tables.pinned if pinned is None else pinned
    ops = np.flatnonzero(pinned >= 0)
    np.logical_and.at(allowed, node[ops], pinned[ops, None] == np.arange(devices))

    producers = tables.producer[tables.inputs]
    kept = np.flatnonzero(is_backward[tables.readers] & ~is_backward[producers])
    kept = kept[np.unique(tables.inputs[kept], return_index=True)[1]]
    saved = np.zeros(count, dtype=np.int64)
    np.add.at(saved, node[tables.readers[kept]], tables.size[tables.inputs[kept]])

    is_external = node[producers] != node[tables.readers]
    tensor, net = np.unique(tables.inputs[is_external], return_inverse=True)
    source, nets = node[tables.producer[tensor]], len(tensor)
    sinks = adjacency_lists(net, node[tables.readers[is_external]], nets, count)
    pairs = np.stack((owners(tables.successor_start), tables.successors))
    pairs = pairs[:, ~is_backward[pairs].any(axis=0)]
    tails, heads = node[pairs if edges is None else np.concatenate((pairs, edges), axis=1)]
    successors = adjacency_lists(tails[tails != heads], heads[tails != heads], count, count)
    return Hypergraph(
        *(node, cost, persistent, working, saved, allowed, tensor, source),
        *sinks,
        *invert_lists(*sinks, count),
        *adjacency_lists(source, np.arange(nets), count, nets),
        *successors,
        *invert_lists(*successors, count),
    )


def adjacency_lists(rows: Ints, columns: Ints, height: int, width: int) -> tuple[Ints, Ints]:
    """Return the CSR offsets and entries of the distinct pairs, with each list sorted."""
    rows, columns = np.divmod(np.unique(rows * width + columns), max(width, 1))
    return starts_of(np.bincount(rows, minlength=height)), columns.astype(np.int64)


def least_memory(tables: Tables, node: Ints, counted: Bools) -> tuple[Ints, Ints]:
    """Return each node's persistent and working memory, which it needs in any order of the ops."""
    inputs = sum_lists(tables.input_start, tables.size[tables.inputs])
    persistent, working = np.zeros((2, node.max() + 1), dtype=np.int64)
    np.add.at(persistent, node, tables.persistent * counted)
    np.maximum.at(working, node, (inputs + tables.output_size + tables.temporary) * counted)
    return persistent, working


def merge_leaves(graph: Hypergraph, may_merge: Bools) -> Ints:
    """Label each node that costs nothing and has one neighbour, such as a weight, as that one.

    Moving such a node to its neighbour's device raises no load and keeps a chain of stages intact.
    The rule is applied repeatedly.

    Args:
        graph: The hypergraph.
        may_merge: `[op]` False for an op whose node must keep its own label.

    Returns:
        `[op]` The number of the node into which the op's node was merged, or else its own.
    """
    is_free: Bools = graph.cost.max(axis=1) == 0
    is_free[graph.node[~may_merge]] = False
    tails = np.concatenate((graph.source[owners(graph.sink_start)], owners(graph.successor_start)))
    heads = np.concatenate((graph.sinks, graph.successors))
    neighbours: dict[int, set[int]] = {node: set() for node in np.flatnonzero(is_free).tolist()}
    for one, other in ((tails, heads), (heads, tails)):
        for node, neighbour in np.stack((one, other), axis=1)[is_free[one]].tolist():
            neighbours[node].add(neighbour)
    pending, merges = list(neighbours), []
    while pending:
        if len(neighbours.get(leaf := pending.pop(), ())) == 1:
            (host,) = neighbours.pop(leaf)
            neighbours.get(host, set()).discard(leaf)
            merges.append((leaf, host))
            pending.append(host)
    label = np.arange(len(is_free), dtype=np.int64)
    for leaf, host in reversed(merges):
        label[leaf] = label[host]
    return label[graph.node]
