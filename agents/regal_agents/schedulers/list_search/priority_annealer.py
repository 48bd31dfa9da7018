"""Simulated annealing over the list scheduler's due dates, preferred devices and weights."""

import math
from functools import partial

import numpy as np

from regal_agents.schedulers.list_search.annealer import (
    Annealer,
    AnnealerState,
    SearchContext,
    choose_move,
    metropolis_accept,
)
from regal_agents.schedulers.list_search.energy import EnergyFunction, energy_of
from regal_agents.schedulers.list_search.list_scheduler import (
    ListSchedulerState,
    list_schedule,
    new_list_scheduler,
)
from regal_agents.schedulers.list_search.priority_rule import AFFINITY, PriorityRule
from regal_agents.schedulers.list_search.subgraphs import SubgraphScratch, grow_subgraph
from regal_agents.schedulers.list_search.topology_moves import (
    CLUSTER_SUBGRAPH,
    mutate_on_topology,
    nearby_device,
    topology_move_probs,
)
from regal_agents.schedulers.list_search.topology_terms import TopologyState, new_topology_state
from regal_agents.schedulers.reduced_graph import ReducedGraph
from regal_env.graph.builders import Tables
from regal_env.toolkit import Bools, Floats
from regal_env.toolkit.jit import (
    RngState,
    compiled,
    inner,
    random_index,
    random_log_uniform,
    random_uniform,
)

SHIFT_DUE, PLACE_OP, PLACE_SUBGRAPH, SHIFT_SUBGRAPH_DUE, PLACE_INTERVAL, SCALE_WEIGHT = range(6)
_MAX_SHIFT_OPS = 6
"""A move shifts a due date by at most this multiple of the mean op time."""


class PriorityAnnealer(Annealer[PriorityRule]):
    """An annealer whose solutions are priority rules, which `list_schedule` turns into plans.

    `members` is `[cluster, device]` the clusters of a topology, and None on other hardware.
    """

    move_probs: tuple[float, ...] = (5, 2, 1, 1, 1, 0.3)

    def __init__(
        self, context: SearchContext, energy_fn: EnergyFunction, members: Bools | None
    ) -> None:
        tables, max_shift = context.tables, context.mean_op_time * _MAX_SHIFT_OPS
        topology = None
        if members is not None:
            topology = new_topology_state(tables, members, energy_fn.capacity)
            self.move_probs += topology_move_probs(members, has_limit=len(topology.capacity) > 0)
        scratch = new_list_scheduler(tables), topology, context.subgraph, np.zeros(len(tables.cost))
        run_moves = partial(_anneal_batch, tables, context.reduced, energy_fn, max_shift, *scratch)
        super().__init__(context, run_moves)


@compiled
def _anneal_batch(
    tables: Tables,
    reduced: ReducedGraph,
    energy_fn: EnergyFunction,
    max_shift: float,
    state: ListSchedulerState,
    topology: TopologyState | None,
    subgraph: SubgraphScratch,
    finish: Floats,
    annealer: AnnealerState,
    current: PriorityRule,
    trial: PriorityRule,
    rows: Floats,
    temperature: float,
) -> None:
    """Run one annealing step for each of `rows`, and fill it with the candidate's random keys.

    `finish` holds the ops' finish times in the current plan. `max_shift` is the largest change that
    one move makes to a due date.
    """
    for row in range(len(rows)):
        move = choose_move(annealer)
        _copy(current, trial)
        if annealer.energy[0] < math.inf:
            rng_state = annealer.rng_state
            _mutate(tables, reduced, topology, subgraph, rng_state, trial, finish, max_shift, move)
        list_schedule(tables, reduced, trial, state, topology, rows[row])
        energy = energy_of(tables, energy_fn, rows[row], energy_fn.capacity)
        if metropolis_accept(annealer, move, energy, temperature):
            _copy(trial, current)
            for op in range(len(finish)):
                finish[op] = state.machine.finish[op]


@inner
def _copy(source: PriorityRule, target: PriorityRule) -> None:
    for op in range(len(source.due)):
        target.due[op], target.device[op] = source.due[op], source.device[op]
    for index in range(len(source.weights)):
        target.weights[index] = source.weights[index]
    for op in range(len(source.cluster)):
        target.cluster[op] = source.cluster[op]


@inner
def _mutate(
    tables: Tables,
    reduced: ReducedGraph,
    topology: TopologyState | None,
    subgraph: SubgraphScratch,
    rng_state: RngState,
    rule: PriorityRule,
    finish: Floats,
    max_shift: float,
    move: int,
) -> None:
    """Apply a random move of the given kind to a rule, in place."""
    active, num_devices = reduced.active, tables.cost.shape[1]
    op = active[random_index(rng_state, len(active))]
    device = random_index(rng_state, num_devices + 1) - 1
    shift = (2 * random_uniform(rng_state) - 1) * max_shift
    if topology is not None:
        members = topology.members
        device = nearby_device(rng_state, members, rule.cluster[op], device)
        if move >= CLUSTER_SUBGRAPH:
            mutate_on_topology(
                tables, reduced, members, subgraph, rng_state, rule, finish, op, move
            )
            return
        if move == PLACE_OP and device != rule.device[op]:
            rule.device[op] = device
            return
    if move == SHIFT_DUE:
        rule.due[op] += shift
        for _ in range(random_index(rng_state, 2 + len(active) // 200)):
            other = active[random_index(rng_state, len(active))]
            rule.due[other] += (2 * random_uniform(rng_state) - 1) * max_shift
    elif move == PLACE_OP:
        offset = 1 + random_index(rng_state, num_devices)
        rule.device[op] = (rule.device[op] + 1 + offset) % (num_devices + 1) - 1
    elif move == SCALE_WEIGHT:
        weight = random_index(rng_state, AFFINITY + 1)
        rule.weights[weight] *= 4 ** (random_uniform(rng_state) - 0.5)
    elif move == PLACE_INTERVAL:
        span = random_log_uniform(rng_state, len(active)) / len(active) * _latest(finish)
        first = finish[op] - span * random_uniform(rng_state)
        for other in active:
            if first <= finish[other] <= first + span:
                rule.device[other] = device
    else:
        max_ops = 1 + random_log_uniform(rng_state, len(active) // 2)
        size = grow_subgraph(tables, subgraph, rng_state, op, max_ops)
        for other in subgraph.ops[:size]:
            if move == PLACE_SUBGRAPH:
                rule.device[other] = device
            else:
                rule.due[other] += shift


@inner
def _latest(times: Floats) -> float:
    latest = 0.0
    for time in times:
        latest = max(latest, time)
    return latest
