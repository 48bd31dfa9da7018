"""A decomposition of a graph into chains, which tells a policy what follows each op.

An op's *critical input* is the one that would arrive last if every op had a device of its own. A
chain continues from an op to the consumer of the highest priority whose critical input it
produces. Any other chain that ends in one of its ops *joins* it there. A chain usually stays on one
device, so moving its first op is worthwhile if the chain's work outweighs the sends at its ends.
"""

from typing import NamedTuple

import numpy as np

from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.dispatch import GraphData
from regal_env.toolkit.jit import compiled

_ANCHOR_DISCOUNT = 0.85


class Chains(NamedTuple):
    """Arrays over GraphDispatch's numbering of the ops. Work is at speed 1, and -1 means none."""

    head: Ints  # the first op of the op's chain
    previous: Ints
    following: Ints
    joins: Ints  # the first op of the chain that the op's chain joins
    anchor: Ints  # the largest tensor from before the op that the next ops of its chain read
    anchor_time: Floats  # the time to send that tensor, discounted for each op in between
    work: Floats  # of the op and the rest of its chain
    path_after: Floats  # the longest path after the chain's last op
    exit_time: Floats  # the shortest send with which the rest of the chain can return a result
    input_time: Floats  # the sends of what the rest of the chain reads from other chains
    join_slack: Floats  # how long the chain's last op could be delayed without delaying the join
    subtree_work: Floats  # the work that follows, where an op's producers share it equally
    finish: Floats  # the op's earliest finish, without transfers
    producers: Floats  # the number of its inputs that aren't weights or inputs of the graph


def find_chains(graph: GraphData, send_times: Floats, positions: Ints) -> Chains:
    """Decompose a graph.

    Args:
        graph: The graph.
        send_times: `[tensor]` The time of a send, in the units of the ops' costs.
        positions: `[op]` The op's position in a topological order, or -1 if it is deferred.
    """
    indices, values = np.full((5, len(graph.ops)), -1), np.zeros((9, len(graph.ops)))
    chains = Chains(*indices, *values)
    _link(graph, send_times, chains)
    _summarize(graph, send_times, positions, chains)
    return chains


@compiled
def _link(graph: GraphData, send_times: Floats, chains: Chains) -> None:
    """Link the ops in their own order, which is topological and by decreasing priority."""
    for op in range(len(graph.ops)):
        record, critical, latest, start = graph.ops[op], -1, -1.0, 0.0
        for edge in range(record.first_input, record.end_input):
            tensor = graph.edges[edge].tensor
            producer = graph.tensors[tensor].producer
            if not graph.ops[producer].is_deferred:
                start = max(start, chains.finish[producer])
                chains.producers[op] += 1
                if chains.finish[producer] + send_times[tensor] > latest:
                    critical, latest = producer, chains.finish[producer] + send_times[tensor]
        chains.finish[op], chains.head[op] = start + record.cost, op
        if critical >= 0 and chains.following[critical] < 0:
            chains.following[critical], chains.previous[op] = op, critical
            chains.head[op] = chains.head[critical]


@compiled
def _summarize(graph: GraphData, send_times: Floats, positions: Ints, chains: Chains) -> None:
    for op in range(len(graph.ops) - 1, -1, -1):
        record, after, output_time = graph.ops[op], chains.following[op], 0.0
        for tensor in range(record.first_output, record.end_output):
            if graph.tensors[tensor].end_use > graph.tensors[tensor].first_use:
                output_time += send_times[tensor]
        chains.subtree_work[op] += record.cost
        for edge in range(record.first_input, record.end_input):
            producer = graph.tensors[graph.edges[edge].tensor].producer
            chains.subtree_work[producer] += chains.subtree_work[op] / max(chains.producers[op], 1)
        if after < 0:
            chains.work[op], chains.path_after[op] = record.cost, record.path_after
            successor = record.successor
            if successor >= 0:
                start = chains.finish[successor] - graph.ops[successor].cost
                chains.joins[op], chains.exit_time[op] = chains.head[successor], output_time
                chains.join_slack[op] = start - chains.finish[op]
            continue
        chains.work[op] = record.cost + chains.work[after]
        chains.path_after[op], chains.joins[op] = chains.path_after[after], chains.joins[after]
        chains.exit_time[op] = min(output_time, chains.exit_time[after])
        chains.join_slack[op] = chains.join_slack[after]
        chains.input_time[op], anchor = chains.input_time[after], chains.anchor[after]
        if anchor >= 0 and positions[graph.tensors[anchor].producer] < positions[op]:
            chains.anchor[op] = anchor
            chains.anchor_time[op] = _ANCHOR_DISCOUNT * chains.anchor_time[after]
        for edge in range(graph.ops[after].first_input, graph.ops[after].end_input):
            tensor = graph.edges[edge].tensor
            producer = graph.tensors[tensor].producer
            first_reader = graph.edges[graph.uses[graph.tensors[tensor].first_use]].consumer
            if graph.ops[producer].is_deferred and positions[first_reader] >= positions[op]:
                continue
            if chains.head[producer] != chains.head[op]:
                chains.input_time[op] += send_times[tensor]
            if positions[producer] < positions[op] and send_times[tensor] > chains.anchor_time[op]:
                chains.anchor[op], chains.anchor_time[op] = tensor, send_times[tensor]
