"""Geometric-mean gaps of one problem's runs, in which infeasible runs count with a penalty."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from regal_env._jit.arrays import Bools, Floats
from regal_env.benchmark.report.comparison import Comparison, estimate_columns
from regal_env.benchmark.report.intervals import Estimate, estimate_over_instances
from regal_env.benchmark.report.references import References
from regal_env.benchmark.store.results import ratio

PENALTY_FACTOR = 2
"""An infeasible run counts as at least this multiple of the lowest feasible cost that is known."""
OVERRUN_FACTOR = 1.25
"""A run that takes more than this multiple of its time limit has overrun it."""

_UNKNOWN = Estimate(math.nan, math.nan, math.nan)


class ProblemGaps:
    """The gaps of all the runs on one problem, under all its budgets and time limits.

    Attributes:
        comparisons: The problem's runs, with one `Comparison` for each budget and time limit.
        references: What the runs are compared with.
        costs: A row for each instance, with its `best_known` cost, its `tight_bound`, its `bound`,
            and the `penalty` that an infeasible run counts as at least.
        target: The first of those three columns that every instance has. Runs under different
            limits are compared by their gap to it.
        baseline: The baseline agent's label, or None if it has no result.
    """

    def __init__(
        self, comparisons: Sequence[Comparison], references: References, own_label: str | None
    ) -> None:
        """`own_label` is the label of the baseline agent, if the store has runs of it."""
        self.comparisons, self.references = comparisons, references
        runs, known = pd.concat([each.runs for each in comparisons]), references.table
        by_instance = runs.groupby("instance", sort=False)
        feasible = by_instance["feasible_cost"].agg(["min", "max"])
        feasible["baseline"] = known["cost"].where(known["feasible"])
        costs = known[["best_known", "tight_bound"]].assign(bound=by_instance["bound"].min())
        lowest = pd.concat([feasible, costs["best_known"]], axis=1).min(axis=1)
        lowest = lowest.fillna(costs.max(axis=1))
        self.costs = costs.assign(penalty=np.fmax(PENALTY_FACTOR * lowest, feasible.max(axis=1)))
        complete = [name for name in ("best_known", "tight_bound") if costs[name].notna().all()]
        self.target = next(iter(complete), "bound")
        is_taken = references.agent in set(runs["agent"])
        label = own_label or f"{references.agent}{' (baseline)' * is_taken}"
        self.baseline = label if known["cost"].notna().any() else None

    @property
    def target_name(self) -> str:
        """What `target` is, in the middle of a sentence."""
        names = {"best_known": "the best known cost", "tight_bound": "the tight lower bound"}
        return names.get(self.target, self.comparisons[0].bound_name)

    def baseline_runs(self, instances: Sequence[str]) -> pd.DataFrame:
        """Return the baseline's results on some instances, with the columns of runs."""
        known = self.references.table.loc[list(instances)].dropna(subset="cost")
        return known.rename_axis("instance").reset_index()

    def charged(self, runs: pd.DataFrame, costs: Floats, feasible: Bools) -> Floats:
        """Raise the infeasible ones of some runs' costs, `[run, ...]`, to their penalties."""
        penalties = self.costs["penalty"].loc[runs["instance"]].to_numpy()
        raised = np.fmax(np.where(np.isfinite(costs), costs, math.nan).T, penalties).T
        return np.where(feasible, costs, raised)

    def log_ratios(self, runs: pd.DataFrame, costs: Floats, column: pd.Series) -> Floats:
        """Divide some runs' costs, `[run, ...]`, by their instances' values, and take the log."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(ratio(costs.T, column.loc[runs["instance"]].to_numpy())).T

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        """For each of `comparisons`, a row for each agent and for the baseline."""
        return [self._table(each) for each in self.comparisons]

    def _table(self, comparison: Comparison) -> pd.DataFrame:
        groups = {agent: comparison.runs_for(agent) for agent in comparison.agents}
        if self.baseline and self.baseline not in groups:
            groups = {self.baseline: self.baseline_runs(comparison.instances)} | groups
        rows = [self._row(comparison, agent, runs) for agent, runs in groups.items() if len(runs)]
        return comparison.with_limits(pd.DataFrame(rows))

    def _row(self, comparison: Comparison, agent: str, runs: pd.DataFrame) -> dict[str, Any]:
        feasible, is_in_study = runs["feasible"].to_numpy(), agent in comparison.agents
        costs = self.charged(runs, runs["cost"].to_numpy(), feasible)

        def gap_to(column: pd.Series) -> Estimate:
            return estimate_gap(self.log_ratios(runs, costs, column), runs, feasible)

        row: dict[str, Any] = {
            "problem": comparison.problem,
            "budget": comparison.budget,
            "agent": agent,
        }
        row |= {"in_study": is_in_study, "runs": len(runs), "feasible": int(feasible.sum())}
        for name in ("best_known", "tight_bound", "bound"):
            row |= estimate_columns(f"{name}_gap", gap_to(self.costs[name]))
        known = self.references.table
        loss = gap_to(known["cost"].where(known["feasible"])) if is_in_study else _UNKNOWN
        limit = OVERRUN_FACTOR * (comparison.max_seconds or math.inf)
        return row | {
            **estimate_columns("gain", Estimate(-loss.mean, -loss.high, -loss.low)),
            "median_seconds": runs["seconds"].dropna().median(),
            "max_seconds": runs["seconds"].max(),
            "overruns": int((runs["seconds"] > limit).sum()) * is_in_study,
        }


def estimate_gap(log_ratios: Floats, runs: pd.DataFrame, feasible: Bools) -> Estimate:
    """Estimate the geometric mean of some runs' ratios, less 1. It needs one feasible run."""
    if not feasible.any():
        return _UNKNOWN
    gap = Estimate(*np.expm1(estimate_over_instances(log_ratios, runs["instance"])).tolist())
    # Widening an interval can take it past 0 although no run is on the other side.
    if gap.low < 0 and not (log_ratios < 0).any():
        return gap._replace(low=0.0)
    return gap._replace(high=0.0) if gap.high > 0 and not (log_ratios > 0).any() else gap
