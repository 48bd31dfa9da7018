"""The contracted graph of forward ops, whose topological orders can be cut into pipeline stages."""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import group_by, owners
from regal_env._jit.decorators import building_block, unchecked
from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.sim.tables import Tables


class ContractedGraph(NamedTuple):
    """The forward pass with each set of ops that must share a stage contracted into one node.

    Ops must share a stage if they are colocated or pinned to the same device, or if contracting
    those puts them on a cycle. Nodes are numbered in a topological order that follows the graph's
    own, with each weight or input just before its first consumer.

    Attributes:
        node: `[op]` The op's node. An op that isn't `is_member` has the node of the forward ops
            that it most likely differentiates, which is a good stage for it but isn't required.
        is_member: `[op]` Whether the op is a forward op, or is colocated with one.
        successor_start: `[node + 1]` CSR offsets into `successors`.
        successors: The nodes that depend on each node through forward ops, each listed once.
        pinned: `[node]` The device on which the node must run, or -1 for any.
        device_order: `[stage]` An order of the devices that is consistent with the pins.
        midpoint: `[node]` The fraction of the total work that precedes the middle of the node.
        speed: `[device]` The graph's total cost on the fastest device, over that on this one.
        first_stage: `[node]` The earliest position in `device_order` that the pins leave for the
            node, if the nodes are cut into stages in their own order.
        last_stage: `[node]` The latest such position.
    """

    node: Ints
    is_member: Bools
    successor_start: Ints
    successors: Ints
    pinned: Ints
    device_order: Ints
    midpoint: Floats
    speed: Floats
    first_stage: Ints
    last_stage: Ints


def contract(
    graph: Graph, tables: Tables, is_backward: Bools, *, with_pins: bool
) -> ContractedGraph:
    """Contract the forward pass. An `InputError` says if pins rule out every chain of stages."""
    is_member = np.isin(tables.leader, tables.leader[~is_backward])
    is_pinned = (tables.pinned >= 0) & is_member & with_pins
    label = np.where(is_pinned, len(tables.cost) + tables.pinned, tables.leader)
    sources, targets = owners(tables.successor_start), tables.successors
    is_forward = ~(is_backward[sources] | is_backward[targets])
    sources, targets = sources[is_forward], targets[is_forward]
    node = _number_nodes(graph, label, is_backward, (sources, targets))
    count, devices = max(int(node.max()) + 1, 1), tables.cost.shape[1]
    pinned = _pinned_nodes(graph, tables, node, np.flatnonzero(is_pinned), count)
    edges = np.unique(node[sources] * count + node[targets])
    tails, heads = np.divmod(edges[edges // count != edges % count], count)
    _attach_backward_ops(graph, tables, node, is_backward)
    node = _delay_backward_ops(tables, node, is_backward, is_member)

    device_order, pinned_devices = np.arange(devices, dtype=np.int64), pinned[pinned >= 0]
    device_order[np.sort(pinned_devices)] = pinned_devices
    stage = device_order.argsort()[pinned]
    work: Floats = np.bincount(node, tables.cost.min(axis=1), count).astype(np.float64)
    work = work if work.any() else np.ones(count)
    totals = tables.cost.sum(axis=0)
    return ContractedGraph(
        node=node,
        is_member=is_member,
        successor_start=group_by(tails, count)[0],
        successors=heads,
        pinned=pinned,
        device_order=device_order,
        midpoint=(work.cumsum() - work / 2) / work.sum(),
        speed=totals.min() / totals if totals.all() else (totals == 0).astype(np.float64),
        first_stage=np.maximum.accumulate(np.where(pinned < 0, 0, stage)),
        last_stage=np.minimum.accumulate(np.where(pinned < 0, devices - 1, stage)[::-1])[
            ::-1
        ].copy(),
    )


def _number_nodes(graph: Graph, label: Ints, is_backward: Bools, edges: tuple[Ints, Ints]) -> Ints:
    """Contract equal labels and then cycles. Return each op's node, or -1 if it is in none."""
    import networkx as nx  # Importing it is slow, and only pipelines need it here.

    forward = [op for op in graph.program_order if not is_backward[op]]
    merged: nx.DiGraph[int] = nx.DiGraph()
    merged.add_nodes_from(label[forward].tolist())
    merged.add_edges_from(zip(label[edges[0]].tolist(), label[edges[1]].tolist(), strict=True))
    dag = nx.condensation(merged)
    component, has_inputs = dag.graph["mapping"], set(edges[1].tolist())
    # A node is ranked by its first op that has inputs, because files list all weights first.
    rank: dict[int, int] = {}
    for op in sorted(forward, key=lambda op: op not in has_inputs):
        rank.setdefault(component[label[op]], len(rank))
    roots = {each for each in dag if not dag.in_degree(each)}
    number: dict[int, int] = {}
    for each in nx.lexicographical_topological_sort(
        dag, lambda at: -1 if at in roots else rank[at]
    ):
        if each not in roots or not dag.out_degree(each):
            for earlier in (*sorted(dag.predecessors(each), key=rank.__getitem__), each):
                number.setdefault(earlier, len(number))
    nodes = [number[component[each]] if each in component else -1 for each in label.tolist()]
    return np.array(nodes, dtype=np.int64)


def _pinned_nodes(graph: Graph, tables: Tables, node: Ints, pinned_ops: Ints, count: int) -> Ints:
    pinned, first_op = np.full(count, -1, dtype=np.int64), dict[int, int]()
    for op in pinned_ops.tolist():
        other = first_op.setdefault(node[op], op)
        if tables.pinned[op] != tables.pinned[other]:
            raise InputError(
                f"no contiguous split into stages is possible: {graph.ops[other]} is pinned to "
                f"device {tables.pinned[other]} and {graph.ops[op]} to device {tables.pinned[op]}, "
                "but given all pins and groups, each of those stages must precede the other"
            )
        pinned[node[op]] = tables.pinned[op]
    return pinned


def _attach_backward_ops(graph: Graph, tables: Tables, node: Ints, is_backward: Bools) -> None:
    """Give each remaining op the node of its largest forward input, or else of a predecessor.

    The backward pass visits the nodes in reverse, so the earliest predecessor's node wins.
    """
    group_node: dict[int, int] = {}
    for index in graph.program_order:
        if node[index] >= 0:
            continue
        inputs = tables.inputs[tables.input_start[index] : tables.input_start[index + 1]]
        saved = inputs[~is_backward[tables.producer[inputs]]]
        if len(saved):
            found = node[tables.producer[saved[tables.sent_size[saved].argmax()]]]
        else:
            earlier = [node[graph.index_of[each]] for each in graph.ops[index].predecessors]
            found = min(earlier) if earlier else max(node.max(), 0)
        node[index] = group_node.setdefault(tables.leader[index], found)


def _delay_backward_ops(tables: Tables, node: Ints, is_backward: Bools, is_member: Bools) -> Ints:
    """Move attached ops to later nodes, until none precedes a forward input or a gradient's reader.

    Activations then flow only towards later stages, and gradients only towards earlier ones.
    """
    edges = np.stack((owners(tables.successor_start), tables.successors))
    edges = edges[:, is_backward[edges[1]]]
    edges = np.where(is_backward[edges[0]], edges[::-1], edges)
    followers: dict[int, list[int]] = {}
    for earlier, later in tables.leader[edges[:, ~is_member[edges[1]]]].T.tolist():
        followers.setdefault(earlier, []).append(later)
    delayed = node.tolist()
    # The latest nodes are propagated first, so that each group is moved at most once.
    for start in sorted(followers, key=delayed.__getitem__, reverse=True):
        pending = [start]
        while pending:
            for later in followers.get(pending.pop(), ()):
                if delayed[later] < delayed[start]:
                    delayed[later] = delayed[start]
                    pending.append(later)
    return np.array(delayed, dtype=np.int64)[tables.leader]


@building_block
def cut_into_stages(
    tables: Tables, contracted: ContractedGraph, shares: Floats, node_device: Ints, placement: Ints
) -> None:
    """Cut the nodes, in their order, into one stage for each device.

    Args:
        tables: The problem's arrays.
        contracted: The problem's `pipeline.contracted`.
        shares: `[device]` Non-negative weights. A stage's time is about proportional to its weight.
        node_device: `[node]` Receives each node's device.
        placement: `[op]` Receives each op's device, which respects the pins and the groups.
    """
    order, total = contracted.device_order, 0.0
    for device in order:
        total += shares[device] * contracted.speed[device]
    stage, end = 0, shares[order[0]] * contracted.speed[order[0]]
    for node in range(len(node_device)):
        while stage + 1 < len(order) and contracted.midpoint[node] * total > end:
            stage += 1
            end += shares[order[stage]] * contracted.speed[order[stage]]
        allowed = min(max(stage, contracted.first_stage[node]), contracted.last_stage[node])
        node_device[node] = order[allowed]
    for op in range(len(tables.cost)):
        pinned = tables.pinned[op]
        placement[op] = pinned if pinned >= 0 else node_device[contracted.node[op]]


cut_into_stages_unchecked = unchecked(cut_into_stages)
