"""From runtimes and peaks to the scores that agents minimise."""

from collections.abc import Sequence
from operator import le
from typing import Any

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env.core.problem import Batch
from regal_env.graph.hardware import Hardware
from regal_env.graph.sim import bounds
from regal_env.graph.sim.tables import Tables

OBJECTIVES = ("runtime", "peak_memory")


class Scoring:
    """A score is the cost over its bound. An infeasible plan's is above every feasible plan's.

    Attributes:
        limits: [device] bytes, infinite for no limit.
    """

    def __init__(self, tables: Tables, hardware: Hardware, objective: str, bound: float) -> None:
        self._for_runtime, self._bound = objective == "runtime", bound
        self.limits: Floats = np.array([limit or np.inf for limit in hardware.limits], np.float64)
        self._exact_limits = np.array([limit or 2**63 - 1 for limit in hardware.limits])
        self._has_limit = hardware.memory_limit is not None
        # What no feasible plan's cost exceeds. Under one limit, peaks rank themselves rightly.
        self._ceiling: float | None = None
        if self._for_runtime:
            self._ceiling = bounds.worst_runtime(tables)
        elif isinstance(hardware.memory_limit, tuple):
            self._ceiling = min(self.limits.max(), bounds.worst_memory(tables))

    def __call__(self, runtimes: Floats, peaks: Ints) -> Batch:
        """Of plans' runtimes [plan] and peak memories [plan, device]."""
        feasible = self.fits(peaks) if self._has_limit else np.ones(len(peaks), dtype=np.bool_)
        costs = runtimes if self._for_runtime else peaks.max(axis=1).astype(np.float64)
        scores = self._over_bound(costs)
        if self._has_limit and self._ceiling is not None and not feasible.all():
            scores = np.where(feasible, scores, self._penalty(peaks, self.limits).max(axis=1))
        return Batch(scores, costs, feasible)

    def of_one(self, runtime: float, peaks: Sequence[int]) -> tuple[float, bool]:
        """A plan's score and whether it is feasible, in a tenth of the time of a batch of one."""
        feasible = all(map(le, peaks, self._exact_limits.tolist()))
        if feasible or self._ceiling is None:
            return self._over_bound(runtime if self._for_runtime else float(max(peaks))), feasible
        return float(max(map(self._penalty, peaks, self.limits.tolist()))), False

    def _penalty(self, peak: Any, limit: Any) -> Any:
        return self._over_bound(self._ceiling) * peak / limit

    def fits(self, peaks: Ints) -> Any:
        """Whether peaks [..., device] are within the limits."""
        return (peaks <= self._exact_limits).all(axis=-1)

    def _over_bound(self, cost: Any) -> Any:
        """Where the bound is zero, 1 + cost keeps 1 the best."""
        return cost / self._bound if self._bound else 1.0 + cost
