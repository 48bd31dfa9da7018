"""The agents of one problem and one budget, side by side."""

import math
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from regal_env.benchmark.config.problems import StudyProblem
from regal_env.benchmark.execution.audit import UNCHARGED
from regal_env.benchmark.report.intervals import Estimate, estimate_mean
from regal_env.benchmark.report.marks import Marks
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.results import ratio

PAIR = ["instance", "seed"]
"""Runs of two agents are a pair when these are the same."""

_MIN_INSTANCES = 5
_TIE = 1e-9
_POINTS = 100


class Comparison:
    """Statistics of the runs in `table`.

    Attributes:
        runs: with `bound` filled in for a live kernel, by the best time that any run found.
        reference: the agent that the others are compared with.
        source: the problem's definition, which says what its costs and its bound are.
        marks: each agent's, by its label.
    """

    def __init__(self, table: pd.DataFrame, reference: str | None, source: StudyProblem) -> None:
        self.source = source
        self.problem, self.budget = str(table["problem"].iloc[0]), int(table["budget"].iloc[0])
        # A scaling study makes the same run many times, which is no further evidence.
        table = table.drop_duplicates([*PAIR, "agent"])
        self.has_bound = bool(table["bound"].notna().any())
        costs = table["cost"].where(table["feasible"])
        bounds = (
            table["bound"] if self.has_bound else costs.groupby(table["instance"]).transform("min")
        )
        gaps = ratio(costs.to_numpy(), bounds.to_numpy()) - 1
        self.runs = table.assign(bound=bounds, gap=gaps, feasible_cost=costs)
        self.agents: list[str] = list(table["agent"].unique())
        self.instances: list[str] = list(table["instance"].unique())
        self.seeds = int(table["seed"].nunique())
        self.reference = next(a for a in (reference, "brkga", self.agents[0]) if a in self.agents)
        self.marks = {agent: Marks.of(agent, self.of(agent)) for agent in self.agents}

    def marked(self, agent: str) -> str:
        """An agent's label, followed by its marks."""
        return agent + self.marks[agent].symbols

    @property
    def resamples_instances(self) -> bool:
        """An instance's runs aren't independent, so intervals resample instances if they can."""
        return len(self.instances) >= _MIN_INSTANCES

    @property
    def below_bound(self) -> int:
        return int((self.runs["cost"] < self.runs["bound"] * (1 - _TIE)).sum())

    def of(self, agent: str) -> pd.DataFrame:
        return self.runs[self.runs["agent"] == agent]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each agent."""
        return pd.DataFrame([self._summarise(agent) for agent in self.agents])

    def _summarise(self, agent: str) -> dict[str, Any]:
        own = self.of(agent)
        others = self.of(self.reference) if agent != self.reference else own[:0]
        pairs = own.merge(others, on=PAIR, suffixes=("", "_theirs"))
        costs = [pairs[column].to_numpy() for column in ("feasible_cost", "feasible_cost_theirs")]
        # Scores rank feasible plans above the others. A failure ranks below them all.
        ours, theirs = (pairs[c].fillna(math.inf).to_numpy() for c in ("score", "score_theirs"))
        ties = np.isclose(ours, theirs, rtol=_TIE, atol=0)
        gap = self._estimate(own["gap"].to_numpy(), own)
        if gap.low < 0 <= own["gap"].min():
            gap = gap._replace(low=0.0)
        return {
            "problem": self.problem,
            "budget": self.budget,
            "agent": agent,
            "reference": self.reference,
            "runs": len(own),
            "failed": int((own["status"] != runs.OK).sum()),
            "feasible": int(own["feasible"].sum()),
            "feasible_share": own["feasible"].mean(),
            **_columns("gap", gap),
            **_columns("improvement", self._estimate(1 - ratio(*costs), pairs)),
            "wins": int(((ours < theirs) & ~ties).sum()),
            "ties": int(ties.sum()),
            "losses": int(((ours > theirs) & ~ties).sum()),
            "mean_evaluations": own["evaluations"].astype(float).mean(),
            "median_seconds": own["seconds"].dropna().median(),
            "max_seconds": own["seconds"].max(),
            "reads_costs": self.marks[agent].reads_costs,
            "prior_knowledge": bool(self.marks[agent].prior_knowledge),
            UNCHARGED: self.marks[agent].uncharged,
        }

    def _estimate(self, values: Any, table: pd.DataFrame) -> Estimate:
        known = pd.Series(values, index=table["instance"].to_numpy(), dtype=float).dropna()
        if self.resamples_instances:
            known = known.groupby(level=0).mean()
        return estimate_mean(known.to_numpy())

    def curves(self, db: sqlite3.Connection) -> pd.DataFrame:
        """The mean of bound / best so far, which is 0 for a run that has nothing feasible yet."""
        times = self.runs["seconds"].dropna()
        longest, shortest = (times.max(), times.min()) if len(times) else (1.0, 1.0)
        grids = {
            "evaluation": np.unique(np.geomspace(1, self.budget, _POINTS).round()),
            "seconds": np.geomspace(min(shortest / 2, longest / 100), longest * 1.001, _POINTS),
        }
        parts = []
        for agent in self.agents:
            own = self.of(agent)
            totals = {axis: np.zeros(len(grid)) for axis, grid in grids.items()}
            for trace, bound in _traces(db, own):
                shares = np.where(trace["feasible"], ratio(np.array(bound), trace["cost"]), 0.0)
                shares = np.concatenate(([0.0], shares))
                for axis, grid in grids.items():
                    totals[axis] += shares[np.searchsorted(trace[axis], grid, side="right")]
            parts += [
                self._table(agent, against=axis, at=grid, bound_over_best=totals[axis] / len(own))
                for axis, grid in grids.items()
            ]
        return pd.concat(parts, ignore_index=True)

    def profiles(self) -> pd.DataFrame:
        """Dolan and Moré's: the share of an agent's runs within a factor of any agent's best."""
        best = self.runs.groupby(PAIR)["feasible_cost"].transform("min")
        factors = ratio(self.runs["feasible_cost"].to_numpy(), best.to_numpy())
        largest = factors[np.isfinite(factors)].max(initial=1.01)
        grid = np.geomspace(1, largest * 1.01, 2 * _POINTS)
        parts = []
        for agent in self.agents:
            own = np.sort(factors[(self.runs["agent"] == agent).to_numpy()])  # NaN sorts last.
            within = np.searchsorted(own, grid * (1 + _TIE), side="right")
            parts.append(self._table(agent, factor=grid, share=within / len(own)))
        return pd.concat(parts, ignore_index=True)

    def _table(self, agent: str, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {"problem": self.problem, "budget": self.budget, "agent": agent, **columns}
        )


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _traces(db: sqlite3.Connection, table: pd.DataFrame) -> Iterator[tuple[Any, float]]:
    """One at a time: together they can be larger than memory."""
    worked = table[table["feasible"]]
    for run, bound in zip(worked["run"].tolist(), worked["bound"].tolist(), strict=True):
        for (packed,) in db.execute("SELECT trace FROM runs WHERE id = ?", (run,)).fetchall():
            yield runs.unpack_trace(packed), bound
