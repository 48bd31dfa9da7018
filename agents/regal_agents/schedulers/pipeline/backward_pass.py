"""The rules that keep the backward pass a pipeline too, for backward ops that no group places.

Contiguity is asked of forward ops only, but a schedule such as 1F1B also needs gradients to flow
towards earlier stages, and a backward op to run where its forward inputs already are.
"""

from typing import NamedTuple

import numpy as np

from regal_env import GraphProblem
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import owners


class BackwardRules(NamedTuple):
    """An order between the stages of pairs of ops, and an assignment to nodes that respects it.

    Attributes:
        node: `[op]` The op's node in the contracted forward graph.
        edges: `[2, edge]` Pairs of ops, of which the first may not have a later stage than the
            second. Nor does it have a higher node.
    """

    node: Ints
    edges: Ints


def backward_rules(problem: GraphProblem) -> BackwardRules:
    """Derive the rules, leaving out any that the pins, the groups or the other rules contradict."""
    assert problem.pipeline is not None
    tables, contracted = problem.tables, problem.pipeline.contracted
    is_backward, is_loose = problem.graph.is_backward, ~contracted.is_member
    edges = np.stack((owners(tables.successor_start), tables.successors))
    edges = edges[:, is_loose[edges].any(axis=0) & is_backward[edges[1]]]
    edges = np.where(is_backward[edges[0]], edges[::-1], edges)
    node = contracted.node
    edges = np.concatenate((edges, _latest_stages(problem, node, is_loose)), axis=1)
    is_pinned = (is_loose & (tables.pinned >= 0))[edges].any(axis=0)
    return BackwardRules(node, edges[:, (node[edges[0]] <= node[edges[1]]) & ~is_pinned])


def _latest_stages(problem: GraphProblem, node: Ints, is_loose: Bools) -> Ints:
    """Pair each reader of a forward tensor with the next forward op that has the tensor."""
    tables, is_backward, edges = problem.tables, problem.graph.is_backward, []
    producers = tables.producer[tables.inputs]
    for entry in np.flatnonzero(is_loose[tables.readers] & ~is_backward[producers]).tolist():
        reader, tensor, producer = tables.readers[entry], tables.inputs[entry], producers[entry]
        users = tables.consumers[tables.consumer_start[tensor] : tables.consumer_start[tensor + 1]]
        users = users[~is_backward[users] & (node[users] >= node[reader])]
        edges.append((reader, users[node[users].argmin()] if len(users) else producer))
    return np.array(edges, dtype=np.int64).reshape(-1, 2).T
