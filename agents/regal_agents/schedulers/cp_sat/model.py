"""The complete CP-SAT model of a problem, and the conversion of its solutions to plans."""

import time

import numpy as np
from ortools.sat.python.cp_model import CpModel, CpSolver

from regal_agents.schedulers.cp_sat.hint import SolutionHint, make_hint, new_int
from regal_agents.schedulers.cp_sat.memory import MemoryConstraints
from regal_agents.schedulers.cp_sat.placement import PlacementVariables
from regal_agents.schedulers.cp_sat.scaling import IntegerProblem, needs_pair_times
from regal_agents.schedulers.cp_sat.schedule import ScheduleVariables
from regal_agents.schedulers.cp_sat.symmetry import DeviceSymmetry
from regal_env.graph.builders import Steps, Tables, bounds, max_steps, send_item


def count_terms(tables: Tables) -> int:
    """Estimate the number of constraints in the model."""
    ops, devices = tables.cost.shape
    routes = (
        devices if tables.overlapped and not needs_pair_times(tables) else devices * (devices - 1)
    )
    return int(ops * devices + (len(tables.inputs) + len(tables.size)) * routes)


class PlanModel:
    """A model whose solutions are the feasible plans that are no worse than an initial plan.

    If sizes are counted in blocks, plans that slightly exceed a limit may be solutions too.

    Attributes:
        objective: The variable that is minimised.
        hint_cost: The initial plan's objective value, in the model's unit.
        hint_fits: Whether the initial plan meets the memory limits. If it doesn't, plans with a
            higher cost are solutions too.

    Raises:
        TimeoutError: If `time.monotonic()` passes the deadline while the model is being built.
    """

    def __init__(
        self, scaled: IntegerProblem, initial: Steps, deadline: float, max_pairwise: int
    ) -> None:
        self.model, self._order = CpModel(), scaled.graph.topological_order
        tables, symmetry = scaled.tables, DeviceSymmetry(scaled)
        hint = make_hint(scaled, symmetry, initial)
        self.hint_fits = hint.fits
        self.hint_cost, upper = _objective_range(scaled, hint)
        self.objective = objective = new_int(self.model, scaled.lower_bound, upper, self.hint_cost)
        self.model.minimize(objective)

        slack = scaled.ticks_per_unit - 1
        horizon = upper * scaled.ticks_per_unit + slack if scaled.for_runtime else max_steps(tables)
        placement = PlacementVariables(self.model, tables, symmetry, hint)
        self._schedule = ScheduleVariables(scaled, placement, horizon)
        memory = MemoryConstraints(self._schedule, max_pairwise) if scaled.counts_memory else None
        for tensor in range(len(tables.size)):
            if time.monotonic() > deadline:
                raise TimeoutError
            self._schedule.add_sends(tensor)
            if memory:
                memory.add_copies(tensor)
        # When minimising memory, steps may share a tick, because running them one after another in
        # any order needs no more memory than running them together.
        if scaled.for_runtime:
            self._schedule.add_device_constraints(objective * scaled.ticks_per_unit + slack)
        for device, limit in enumerate(scaled.limits):
            if memory and not scaled.for_runtime:
                memory.add_limit(device, upper if limit is None else min(upper, limit), objective)
            elif memory and limit is not None:
                memory.add_limit(device, limit)

    def steps(self, solver: CpSolver) -> Steps:
        """Return the solver's plan, sorted by start time, then end time, then topological order."""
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
                item = send_item(tables, tensor)
                receivers = {placement[reader] for reader in schedule.consumers(tensor)}
                for receiver in sorted(receivers - {placement[op]}):
                    if tensor not in schedule.sends:
                        timed.append((end, end, item, receiver))
                        continue
                    direction = placement[op], receiver
                    (send,) = (each for each in schedule.sends[tensor] if direction in each.routes)
                    timed.append((solver.value(send.start), solver.value(send.end), item, receiver))
        timed.sort(key=lambda step: step[:2])
        _, _, items, devices = zip(*timed, strict=True)
        return Steps(np.array(items, dtype=np.int64), np.array(devices, dtype=np.int64))


def _objective_range(scaled: IntegerProblem, hint: SolutionHint) -> tuple[int, int]:
    """Return the hint's objective value, and an upper bound for the objective variable."""
    if scaled.for_runtime:
        hinted = max(hint.end) // scaled.ticks_per_unit
        worst = int(bounds.worst_runtime(scaled.tables)) // scaled.ticks_per_unit
    else:
        hinted, worst = max(hint.peaks), bounds.worst_memory(scaled.tables)
    return hinted, max(scaled.lower_bound, hinted if hint.fits else worst)
