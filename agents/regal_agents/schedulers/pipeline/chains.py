"""The search for the best chain of stages, and the proof that it is the best.

The proof doesn't rely on the estimates that find good chains. It is a run of the dynamic program
over all ideals with an optimistic model, whose value is a lower bound for every chain of stages.
The result is exact if the problem's own evaluation of the best plan meets that bound.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regal_agents.schedulers.pipeline.device_orders import DeviceOrders
from regal_agents.schedulers.pipeline.dynamic_program import Unfinished, best_chain
from regal_agents.schedulers.pipeline.hypergraph import Hypergraph, build_hypergraph, merge_leaves
from regal_agents.schedulers.pipeline.ideals import Lattice, all_ideals, depth_first_order, prefixes
from regal_agents.schedulers.pipeline.incumbent import CHAINS, NO_CHAIN, TOLERANCE, Incumbent
from regal_agents.schedulers.pipeline.stage_models import (
    StageModel,
    optimistic_model,
    ordered_model,
)
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import owners

_MAX_CORRECTIONS, _RANDOM_ORDERS = 8, 3


class Effort(NamedTuple):
    """The limits of the search for chains.

    Attributes:
        ideals: The most ideals to enumerate.
        stages: The most candidate stages to examine in each phase of the search.
        time_share: The fraction of the time limit after which the search gives up.
    """

    ideals: int
    stages: int
    time_share: float


class ChainSearch:
    """One run of `pipeline-dp`, which reports its plans and its notes to the incumbent.

    Args:
        incumbent: The run's best placement.
        rng: The source of random topological orders.
        effort: The limits of the search.
    """

    def __init__(self, incumbent: Incumbent, rng: np.random.Generator, effort: Effort) -> None:
        self._incumbent, self._problem, self._rng = incumbent, incumbent.problem, rng
        self._effort, self._stages_examined = effort, 0
        self._lattices: dict[bytes, Lattice | None] = {}
        self._contracted = incumbent.pipeline.contracted

    def run(self) -> None:
        """Cut the graph's own order, try to prove or improve the result, and then try estimates."""
        incumbent = self._incumbent
        incumbent.evaluate_baselines()
        if incumbent.meets(self._problem.lower_bound):
            return
        graph = self._merged(np.ones(len(self._pins), dtype=np.bool_), is_optimistic=False)
        with suppress(Unfinished):
            self._estimate(graph, prefixes(np.arange(len(graph.cost), dtype=np.int64)))
        self._stages_examined = 0
        try:
            bound = incumbent.chain_bound = self._lower_bound()
            if bound < math.inf:
                incumbent.evaluator.notes["chain_bound"] = bound
            incumbent.note_inexact(self._why_above(bound))
        except Unfinished as error:
            bound = -math.inf
            incumbent.note_inexact(str(error))
        if bound < math.inf and not incumbent.meets(bound):
            self._estimate_more_widely(graph)
        if incumbent.meets(bound):
            incumbent.note_exact(CHAINS)

    def _estimate_more_widely(self, graph: Hypergraph) -> None:
        """Search all ideals or, if that takes too much work, a few more topological orders."""
        with suppress(Unfinished):
            self._charge(0)
            if lattice := self._ideals(graph):
                self._estimate(graph, lattice)
                return
        self._stages_examined = 0
        with suppress(Unfinished):
            for _ in range(_RANDOM_ORDERS):
                self._charge(0)
                self._estimate(graph, prefixes(depth_first_order(graph, self._rng)))

    def _charge(self, stages: int) -> None:
        """Count examined stages, and raise `Unfinished` if the phase must end."""
        self._stages_examined += stages
        if self._incumbent.evaluator.fraction_of_time_spent >= self._effort.time_share:
            raise Unfinished("the time ran out first")
        if self._stages_examined > self._effort.stages:
            raise Unfinished(
                f"the dynamic program stopped after trying {self._effort.stages:,} sets of ops as "
                "a stage, because the graph can be cut in too many ways"
            )

    @cached_property
    def _pins(self) -> Ints:
        """`[op]` The pins that a node can follow. The other pinned ops are moved afterwards."""
        node, pinned = self._contracted.node, self._problem.tables.pinned
        pinned = np.where(self._contracted.is_member, pinned, -1)
        node_pin = np.full(node.max() + 1, -1)
        np.maximum.at(node_pin, node, pinned)
        return np.where(pinned == node_pin[node], pinned, -1)

    @cached_property
    def _unmerged(self) -> Hypergraph:
        return build_hypergraph(self._problem, *self._incumbent.rules, self._pins)

    def _merged(self, may_merge: Bools, is_optimistic: bool) -> Hypergraph:
        """Merge leaves. An optimistic graph omits their memory, since they could be elsewhere."""
        label = merge_leaves(self._unmerged, may_merge & (self._pins < 0))
        has_memory = label == self._unmerged.node if is_optimistic else None
        return build_hypergraph(
            self._problem, label, self._incumbent.rules.edges, self._pins, has_memory
        )

    def _ideals(self, graph: Hypergraph) -> Lattice | None:
        if (key := graph.node.tobytes()) not in self._lattices:
            self._lattices[key] = all_ideals(graph, self._effort.ideals, lambda: self._charge(0))
        return self._lattices[key]

    def _lower_bound(self) -> float:
        """Return a time per sample that no chain beats, or raise `Unfinished` with the obstacle."""
        incumbent, tables = self._incumbent, self._problem.tables
        if not self._contracted.is_member.all():
            raise Unfinished(
                "some backward ops are in no group with a forward op. They may run on any stage, "
                "and the dynamic program keeps them with the forward ops that they differentiate"
            )
        if not np.array_equal(self._pins, tables.pinned):
            raise Unfinished("the pins and groups rule out every chain of stages")
        self._charge(0)
        anything = np.ones(len(tables.cost), dtype=np.bool_)
        for may_merge in [tables.persistent == 0] * incumbent.can_overflow + [anything]:
            graph = self._merged(may_merge, is_optimistic=True)
            if lattice := self._ideals(graph):
                break
        else:
            raise Unfinished(
                f"the graph has more than {self._effort.ideals:,} ideals (sets of ops that the "
                "first stages could hold), so it was only cut along a few topological orders"
            )
        if (model := optimistic_model(self._problem, graph)) is None:
            raise Unfinished(
                "too many devices differ from each other in op costs, memory limit or pins for "
                "the dynamic program to try them in every order"
            )
        incumbent.evaluator.notes["ideals"] = len(lattice.is_cut)
        found = self._solve(graph, lattice, model)
        return incumbent.cost if found is None else found[1]

    def _why_above(self, bound: float) -> str:
        """Say what the optimistic model leaves out, for the case that no plan meets its bound."""
        tables = self._problem.tables
        if bound == math.inf:
            return NO_CHAIN
        omissions = {
            "memory that depends on the order of ops or on the microbatches in flight": (
                self._incumbent.can_overflow
            ),
            "the cost of sending a tensor to several stages": not (
                tables.overlapped or tables.staged
            ),
            "the differences between links": len(tables.pair_costs),
            "how sends share links": tables.queued,
        }
        listed = "; ".join(text for text, applies in omissions.items() if applies)
        return f"no plan met the dynamic program's bound, which ignores {listed or 'rounding'}"

    def _solve(
        self, graph: Hypergraph, lattice: Lattice, model: StageModel
    ) -> tuple[Ints, float] | None:
        """Evaluate the model's best chain, if it seems to beat the incumbent, and return it."""
        cutoff = self._incumbent.cost * (1 - TOLERANCE / 2)
        if chain := best_chain(graph, lattice, model, cutoff, self._charge):
            self._incumbent.evaluate(self._placement(graph, chain.device))
        return chain

    def _placement(self, graph: Hypergraph, device: Ints) -> Ints:
        pinned = self._problem.tables.pinned
        return np.where(pinned < 0, device[graph.node], pinned)

    def _estimate(self, graph: Hypergraph, lattice: Lattice) -> None:
        """Search with the devices in every order, and then with better estimates in a few."""
        orders = [self._contracted.device_order.tolist()]
        if model := optimistic_model(self._problem, graph):
            if not (found := self._solve(graph, lattice, model)):
                return
            if self._incumbent.meets(found[1]):
                return
            orders.append(list(dict.fromkeys(found[0].tolist() + orders[0])))
        links = DeviceOrders(self._problem.tables, graph.tensor)
        orders.append(links.by_nearest_neighbour(orders[0]))
        parts = [tuple(part) for order in orders for part in links.parts(order)]
        for part in dict.fromkeys(parts):
            self._correct_estimates(graph, lattice, part)
        if (used := self._useful_devices(graph, lattice, orders[-1])) and used not in parts:
            self._correct_estimates(graph, lattice, used)

    def _useful_devices(
        self, graph: Hypergraph, lattice: Lattice, order: list[int]
    ) -> tuple[int, ...]:
        """Return the devices that a chain uses if it may skip any, such as a slow or small one."""
        copies = np.ones_like(graph.source)
        model = ordered_model(self._problem, graph, order, self._problem.limits, copies)
        if model.may_skip.all():
            return ()
        found = self._solve(graph, lattice, model._replace(may_skip=np.ones_like(model.may_skip)))
        return tuple(device for device in order if device in found[0]) if found else ()

    def _correct_estimates(
        self, graph: Hypergraph, lattice: Lattice, order: tuple[int, ...]
    ) -> None:
        """Solve repeatedly, tightening limits that a plan exceeds and counting repeated sends."""
        problem, tables = self._problem, self._problem.tables
        capacity, copies = problem.limits.copy(), np.ones_like(graph.source)
        for _ in range(_MAX_CORRECTIONS):
            model = ordered_model(problem, graph, order, capacity, copies)
            if not (found := self._solve(graph, lattice, model)):
                return
            device = found[0]
            peaks = self._incumbent.memory_of(self._placement(graph, device))[0]
            is_over = peaks > problem.limits
            estimates = _estimated_memory(graph, model, device, len(peaks))[is_over]
            capacity[is_over] = estimates * problem.limits[is_over] / peaks[is_over]
            before = copies
            if not (tables.staged or tables.overlapped):
                copies = np.maximum(copies, _count_receivers(graph, device))
            if not is_over.any() and np.array_equal(before, copies):
                return


def _estimated_memory(graph: Hypergraph, model: StageModel, device: Ints, devices: int) -> Floats:
    """Return the memory that the dynamic program expects on each device of an ordered model."""
    persistent, saved, working, held = np.zeros((4, devices))
    np.add.at(persistent, device, graph.persistent)
    np.add.at(saved, device, graph.saved)
    np.maximum.at(working, device, graph.working)
    held[model.chosen] = model.in_flight
    estimates: Floats = persistent + saved * (held - 1) + np.maximum(saved, working)
    return estimates


def _count_receivers(graph: Hypergraph, device: Ints) -> Ints:
    """Return the number of devices to which each net is sent."""
    nets, targets = owners(graph.sink_start), device[graph.sinks]
    sends = np.stack((nets, targets))[:, targets != device[graph.source[nets]]]
    return np.bincount(np.unique(sends, axis=1)[0], minlength=len(graph.source))
