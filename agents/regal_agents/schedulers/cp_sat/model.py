"""A whole problem as a CP-SAT model, and a solution of it as steps."""

import time

import numpy as np
from ortools.sat.python.cp_model import CpModel, CpSolver

from regal_agents.schedulers.cp_sat.hint import Hint, make_hint, new_int
from regal_agents.schedulers.cp_sat.memory import Memory
from regal_agents.schedulers.cp_sat.placement import Placement
from regal_agents.schedulers.cp_sat.scaling import Scaled
from regal_agents.schedulers.cp_sat.schedule import Schedule
from regal_agents.schedulers.cp_sat.symmetry import Symmetry
from regal_env.graph.builders import Steps, Tables, bounds, max_steps


def count_terms(tables: Tables) -> int:
    """About how many constraints the model has."""
    ops, devices = tables.cost.shape
    routes = devices if tables.overlapped else devices * (devices - 1)
    return int(ops * devices + (len(tables.inputs) + len(tables.size)) * routes)


class PlanModel:
    """Its solutions are the plans that meet the limits and are no worse than a first one.

    Where sizes are counted in blocks, plans that are slightly over a limit may be solutions too.

    Attributes:
        objective: the variable that is minimised.
        hinted: that plan's objective, in the model's unit.
        hint_fits: whether that plan meets the limits. If not, worse plans are solutions too.

    Raises:
        TimeoutError: if `time.monotonic()` passes the deadline while it is built.
    """

    def __init__(self, scaled: Scaled, first: Steps, deadline: float, max_in_pairs: int) -> None:
        self.model, self._order = CpModel(), scaled.graph.topological_order
        tables, symmetry = scaled.tables, Symmetry(scaled)
        hint = make_hint(scaled, symmetry, first)
        self.hint_fits = hint.fits
        self.hinted, most = _objective_range(scaled, hint)
        objective = new_int(self.model, scaled.lower_bound, most, self.hinted)
        self.model.minimize(objective)
        self.objective = objective

        spare = scaled.ticks_per_unit - 1
        horizon = most * scaled.ticks_per_unit + spare if scaled.for_runtime else max_steps(tables)
        placement = Placement(self.model, tables, symmetry, hint)
        self._schedule = Schedule(self.model, scaled, placement, hint, horizon)
        memory = Memory(self._schedule, scaled, max_in_pairs) if scaled.counts_memory else None
        for tensor in range(len(tables.size)):
            if time.monotonic() > deadline:
                raise TimeoutError
            self._schedule.add_sends(tensor)
            if memory:
                memory.add_copies(tensor)
        # For memory alone, steps may share a tick: in any order, they hold no more than together.
        if scaled.for_runtime:
            self._schedule.take_turns(objective * scaled.ticks_per_unit + spare)
        for device, limit in enumerate(scaled.limits):
            if memory and not scaled.for_runtime:
                memory.limit(device, most if limit is None else min(most, limit), objective)
            elif memory and limit is not None:
                memory.limit(device, limit)

    def steps(self, solver: CpSolver) -> Steps:
        """The solver's solution, by start and then by end. Ties follow the edges."""
        schedule, tables = self._schedule, self._schedule.tables
        placement = [
            next(device for device, here in on.items() if solver.boolean_value(here))
            for on in schedule.placement.on
        ]
        timed = []
        for op in self._order:
            end = solver.value(schedule.end[op])
            timed.append((solver.value(schedule.start[op]), end, op, placement[op]))
            for tensor in range(tables.output_start[op], tables.output_start[op + 1]):
                item, length = len(placement) + tensor, int(tables.send_time[tensor])
                receivers = {placement[reader] for reader in schedule.consumers(tensor)}
                for receiver in sorted(receivers - {placement[op]}):
                    if tables.overlapped:
                        timed.append((end, end, item, receiver))
                        continue
                    way = placement[op], receiver
                    (crossing,) = (c for c in schedule.crossings[tensor] if way in c.routes)
                    start = solver.value(crossing.start)
                    timed.append((start, start + length, item, receiver))
        timed.sort(key=lambda step: step[:2])
        _, _, items, devices = zip(*timed, strict=True)
        return Steps(np.array(items, dtype=np.int64), np.array(devices, dtype=np.int64))


def _objective_range(scaled: Scaled, hint: Hint) -> tuple[int, int]:
    """The hint's objective, and the most that is worth allowing."""
    if scaled.for_runtime:
        hinted = max(hint.end) // scaled.ticks_per_unit
        worst = int(bounds.worst_runtime(scaled.tables)) // scaled.ticks_per_unit
    else:
        hinted, worst = max(hint.peaks), bounds.worst_memory(scaled.tables)
    return hinted, max(scaled.lower_bound, hinted if hint.fits else worst)
