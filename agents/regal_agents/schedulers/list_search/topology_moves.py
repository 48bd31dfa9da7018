"""The moves on priority rules that exploit a topology."""

from regal_agents.schedulers.list_search.priority_rule import FILL, MEMORY, PriorityRule
from regal_agents.schedulers.list_search.subgraphs import SubgraphScratch, grow_subgraph
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Floats
from regal_env.toolkit.jit import RngState, inner, random_index, random_log_uniform, random_uniform

# These follow the moves of `priority_annealer`.
CLUSTER_SUBGRAPH, CLUSTER_INTERVAL, MOVE_BOUNDARY, SWAP_DEVICES, SCALE_MEMORY = range(6, 11)
_MAX_ATTEMPTS = 40
_STAY_IN_CLUSTER = 0.85


def topology_move_probs(members: Bools, *, has_limit: bool) -> tuple[float, ...]:
    """Return the relative prior probabilities of these moves, which are 0 for useless ones."""
    has_clusters = float(len(members) > 1)
    return 0.6 * has_clusters, 0.3 * has_clusters, 1.5, 0.2 * has_clusters, 0.5 * has_limit


@inner
def nearby_device(rng_state: RngState, members: Bools, cluster: int, device: int) -> int:
    """Return a proposed device or, most of the time if it is outside a cluster, one inside."""
    if device >= 0 and random_uniform(rng_state) < _STAY_IN_CLUSTER:
        while not members[cluster, device]:
            device = random_index(rng_state, members.shape[1])
    return device


@inner
def mutate_on_topology(
    tables: Tables,
    reduced: ReducedGraph,
    members: Bools,
    subgraph: SubgraphScratch,
    rng_state: RngState,
    rule: PriorityRule,
    finish: Floats,
    op: int,
    move: int,
) -> None:
    """Apply a random move of the given kind around an op, in place."""
    active = reduced.active
    if move == SCALE_MEMORY:
        rule.weights[MEMORY] *= 4 ** (random_uniform(rng_state) - 0.5)
        rule.weights[FILL] += 0.1 * (random_uniform(rng_state) - 0.5)
        return
    if move == SWAP_DEVICES:
        one, other = max(rule.device[op], 0), random_index(rng_state, members.shape[1])
        for each in active:
            if rule.device[each] in (one, other):
                rule.device[each] = one + other - rule.device[each]
        return
    offset = 1 + random_index(rng_state, max(len(members) - 1, 1))
    cluster, device = (rule.cluster[op] + offset) % len(members), -1
    if move == MOVE_BOUNDARY:
        op, neighbour = _boundary_edge(reduced, rng_state, rule, op)
        cluster, device = rule.cluster[neighbour], rule.device[neighbour]
    if move == CLUSTER_INTERVAL:
        last = finish[active[random_index(rng_state, len(active))]]
        span = abs(last - finish[op]) * random_uniform(rng_state)
        for each in active:
            if abs(finish[each] - finish[op]) <= span:
                rule.cluster[each], rule.device[each] = cluster, device
        return
    max_ops = random_log_uniform(rng_state, len(active) // (8 if move == MOVE_BOUNDARY else 2))
    for each in subgraph.ops[: grow_subgraph(tables, subgraph, rng_state, op, max_ops)]:
        rule.cluster[each], rule.device[each] = cluster, device


@inner
def _boundary_edge(
    reduced: ReducedGraph, rng_state: RngState, rule: PriorityRule, op: int
) -> tuple[int, int]:
    """Sample the ends of an edge, in either order, until they differ in cluster or device."""
    other = op
    for _ in range(_MAX_ATTEMPTS):
        first, end = reduced.successor_start[op], reduced.successor_start[op + 1]
        if first < end:
            other = reduced.successors[first + random_index(rng_state, end - first)]
            if rule.cluster[op] != rule.cluster[other] or rule.device[op] != rule.device[other]:
                break
        op = reduced.active[random_index(rng_state, len(reduced.active))]
    return (op, other) if random_index(rng_state, 2) else (other, op)
