"""The constant data of a local search: which ops take part, their edges, and the resources."""

from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.list_search.layer_splits import layer_depths
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env import GraphProblem
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Ints
from regal_env.toolkit.jit import invert_lists, owners

_MAX_DEVICES = 62
"""A set of devices is a bit mask in a signed 64-bit integer."""


class SearchModel(NamedTuple):
    """The arrays that the local search reads besides the problem's `Tables`.

    A resource is something that one step occupies at a time. The devices come first, then the links
    of queued transfers, and last a placeholder that is always free.

    Attributes:
        is_static: `[op]` Whether the op takes no time and depends on nothing, as a weight does.
            Such ops run before all others, so they have a device but no position.
        follows_consumers: `[op]` Whether the op is static, and neither pinned nor in a group.
        predecessor_start: `[op + 1]` CSR offsets into `predecessors`.
        predecessors: The predecessors of each op that aren't static.
        successor_start: `[op + 1]` CSR offsets into `successors`.
        successors: The successors of each op that isn't static.
        controlled_start: `[op + 1]` CSR offsets into `controlled`.
        controlled: The ops that have each op as a control input.
        sole_predecessor: `[op]` The op's only predecessor in the same pass (forward or backward),
            or -1.
        sole_successor: `[op]` The op's only successor in the same pass, or -1.
        by_layer: The ops that aren't static, ordered so that a backward op is next to the forward
            op that it reads.
        layer_rank: `[op]` The op's index in `by_layer`.
        send_resources: `[source, target, 2]` The resources that a send occupies.
        num_resources: The number of resources, including the placeholder.
    """

    is_static: Bools
    follows_consumers: Bools
    predecessor_start: Ints
    predecessors: Ints
    successor_start: Ints
    successors: Ints
    controlled_start: Ints
    controlled: Ints
    sole_predecessor: Ints
    sole_successor: Ints
    by_layer: Ints
    layer_rank: Ints
    send_resources: Ints
    num_resources: int


def is_supported(tables: Tables) -> bool:
    """Return whether each send is one step on at most two resources, as the search requires."""
    is_simple = not tables.staged and tables.routes.shape[2] <= 2
    return is_simple and tables.cost.shape[1] <= _MAX_DEVICES


def build_model(problem: GraphProblem, reduced: ReducedGraph) -> SearchModel:
    """Derive the search's constant data from a problem."""
    tables, count = problem.tables, len(problem.tables.cost)
    is_static = reduced.is_lazy & ~tables.cost.any(axis=1)
    is_static &= (tables.output_size + tables.temporary == 0) & (np.diff(tables.output_start) == 1)
    is_static[reduced.roots] = True
    is_free = (tables.pinned < 0) & (tables.next_member == np.arange(count))

    sources = owners(tables.successor_start)
    sources, targets = np.divmod(
        np.unique((sources * count + tables.successors)[~is_static[sources]]), count
    )
    successor_start = np.searchsorted(sources, np.arange(count + 1))
    is_backward = problem.graph.is_backward
    in_pass = is_backward[sources] == is_backward[targets]

    in_program = np.array(problem.graph.program_order, dtype=np.int64)
    depth = layer_depths(problem, reduced, in_program[np.isin(in_program, reduced.active)])
    ordered = in_program[~is_static[in_program]]
    by_layer, layer_rank = ordered[depth[ordered].argsort(kind="stable")], np.zeros(count, np.int64)
    layer_rank[by_layer] = np.arange(len(by_layer))
    return SearchModel(
        is_static,
        is_static & is_free & (np.diff(tables.output_start) == 1),
        *invert_lists(successor_start, targets, count),
        successor_start,
        targets,
        *invert_lists(tables.control_start, tables.controls, count),
        _sole_neighbours(targets[in_pass], sources[in_pass], count),
        _sole_neighbours(sources[in_pass], targets[in_pass], count),
        by_layer,
        layer_rank,
        *_send_resources(tables),
    )


def _sole_neighbours(ops: Ints, neighbours: Ints, count: int) -> Ints:
    """Return the neighbour of each op that occurs once in `ops`, and -1 for the other ops."""
    sole = np.full(count, -1, dtype=np.int64)
    sole[ops] = neighbours
    sole[np.bincount(ops, minlength=count) != 1] = -1
    return sole


def _send_resources(tables: Tables) -> tuple[Ints, int]:
    devices = tables.cost.shape[1]
    if not tables.overlapped:
        return np.indices((devices, devices), np.int64).transpose(1, 2, 0).copy(), devices + 1
    if not tables.queued:
        return np.full((devices, devices, 2), devices, dtype=np.int64), devices + 1
    routes = tables.routes[..., [0, -1]]
    links = np.unique(routes[routes >= 0])
    resources = devices + np.where(routes < 0, len(links), links.searchsorted(routes))
    return np.ascontiguousarray(resources, dtype=np.int64), devices + len(links) + 1
