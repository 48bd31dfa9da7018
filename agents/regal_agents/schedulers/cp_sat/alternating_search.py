"""Alternation between complete tree search, for proofs, and large neighbourhood search.

They run in separate solver calls, because within one call the tree search would starve the
neighbourhood search for up to a minute at a time.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np
from ortools.sat.python.cp_model import CpSolver

from regal_agents.schedulers.cp_sat.model import PlanModel
from regal_agents.schedulers.cp_sat.scaling import to_integers
from regal_agents.schedulers.cp_sat.solver import neighbourhood_search, run_solver, tree_search
from regal_env import GraphProblem, Outcome, Plan
from regal_env.graph.builders import Profile, Steps

_SOLVED = ("OPTIMAL", "FEASIBLE")
# Neither pairwise nor cumulative memory constraints are always faster, so the tree search
# alternates between these thresholds and tries both on small graphs.
_PAIRWISE_THRESHOLDS = (16, 48)


class AlternatingSearch:
    """A series of solver calls, each on a new model tightened by the best plan and bound so far.

    Attributes:
        status: The solver's status over all calls. It describes the model, which may be rounded.
    """

    def __init__(self, problem: GraphProblem, initial: Outcome[Plan], deadline: float) -> None:
        self.status = "UNKNOWN"
        self._problem, self._deadline = problem, deadline
        self._scaled = to_integers(problem, initial)
        self._steps = self._found = problem.steps_of(initial.solution)
        self._earlier_bound = Fraction(problem.lower_bound)

    @property
    def bound(self) -> Fraction:
        """A lower bound on the cost of any plan that meets the model's memory limits."""
        return max(self._scaled.lower_bound * self._scaled.unit, self._earlier_bound)

    def plans(self, rng: np.random.Generator, workers: int) -> Iterator[Steps]:
        """Yield the solver's plan after each call, until there is a proof or time runs out."""
        stalls, effort = 0, 1
        with contextlib.suppress(TimeoutError):
            while True:
                seed = int(rng.integers(2**31))
                is_valid = self._run_tree_search(seed, stalls)
                yield self._found
                if self.status == "INFEASIBLE":
                    return
                if self.status == "OPTIMAL":
                    if is_valid and not self._refine_times():
                        return
                    self.status = "FEASIBLE"  # The model has changed, and has to be solved again.
                elif self._run_neighbourhood_search(seed, effort, workers):
                    effort *= 2
                    yield self._found
                else:
                    stalls += 1

    def _model(self, max_pairwise: int = 0) -> PlanModel:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return PlanModel(self._scaled, self._steps, self._deadline, max_pairwise)

    def _run_tree_search(self, seed: int, stalls: int) -> bool:
        """Run the tree search, and return whether it found a plan that passes `_check_memory`.

        `stalls` counts the neighbourhood searches that failed to improve. Each triples the effort.
        """
        model, solver = self._model(_PAIRWISE_THRESHOLDS[stalls % 2]), tree_search(seed, 3**stalls)
        status = run_solver(solver, model.model, self._deadline)
        if status != "UNKNOWN":
            self.status = status
        if status not in _SOLVED:
            return False
        # Unlike `best_objective_bound`, this is an integer, and so is exact above 2**53.
        bound = max(solver.response_proto.inner_objective_lower_bound, self._scaled.lower_bound)
        self._scaled = replace(self._scaled, lower_bound=bound)
        return self._check_memory(model, solver)

    def _check_memory(self, model: PlanModel, solver: CpSolver) -> bool:
        """Simulate the solver's plan, and return whether it uses no more memory than modelled.

        If it uses more, later models count memory exactly at the steps where it peaks. The plan
        becomes the next hint, unless it exceeds a limit or peaks higher than the current hint.
        """
        scaled, self._found = self._scaled, model.steps(solver)
        profile = Profile(scaled.graph, scaled.tables, self._found, self._problem.limits)
        peaks = profile.peaks.tolist()
        over = scaled.devices_over_limit(peaks)
        is_worse = not scaled.for_runtime and model.hint_fits and max(peaks) > model.hint_cost
        if not (over or is_worse):
            self._steps = self._found
        if not scaled.for_runtime:
            over |= {d for d, peak in enumerate(peaks) if peak > solver.value(model.objective)}
        exact_steps = set(scaled.exact_steps)
        for device in over:
            # Every step takes at least a tick, so a time and a device identify one.
            at_peak = (profile.starts == profile.peak(device).time) & (self._found.device == device)
            exact_steps.update(self._found.item[at_peak].tolist())
        self._scaled = replace(scaled, exact_steps=frozenset(exact_steps))
        return not over

    def _refine_times(self) -> bool:
        """Use a finer unit of time if the plan is now short enough, and return whether it is."""
        finer = to_integers(self._problem, self._problem.evaluate_steps(self._steps))
        if not finer.for_runtime or finer.unit >= self._scaled.unit:
            return False
        self._earlier_bound = self.bound
        least = max(finer.lower_bound, self.bound // finer.unit)
        self._scaled = replace(finer, lower_bound=least, exact_steps=self._scaled.exact_steps)
        return True

    def _run_neighbourhood_search(self, seed: int, effort: int, workers: int) -> bool:
        """Run large neighbourhood search, and return whether it found a better plan."""
        model, solver = self._model(), neighbourhood_search(seed, effort, max(2, workers))
        if not model.hint_fits:
            return False
        status = run_solver(solver, model.model, self._deadline)
        if status not in _SOLVED or solver.value(model.objective) >= model.hint_cost:
            return False
        if status == "OPTIMAL":
            # Threads may have raced to finish with different plans, so repeat on one thread.
            single_threaded = neighbourhood_search(seed, effort, 1)
            if run_solver(single_threaded, model.model, self._deadline) == "OPTIMAL":
                solver = single_threaded
        self.status = "FEASIBLE"
        self._check_memory(model, solver)
        return True
