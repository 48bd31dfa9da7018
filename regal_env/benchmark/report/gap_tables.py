"""The tables of geometric-mean gaps: for one limit, across limits, and along the runs' traces."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from regal_env.benchmark.report.anytime import Anytime
from regal_env.benchmark.report.comparison import Comparison
from regal_env.benchmark.report.gaps import OVERRUN_FACTOR, PENALTY_FACTOR, ProblemGaps
from regal_env.benchmark.report.tables import (
    MISSING,
    ReportTable,
    format_limits,
    format_number,
    with_interval,
)
from regal_env.benchmark.store.runs import OK
from regal_env.core.errors import pluralize

_TOLERANCE = 1e-9
_PENALTY = (
    "An infeasible or failed run counts as the highest of its own cost, any feasible cost on its "
    f"instance, and {PENALTY_FACTOR} times the lowest feasible cost."
)
_ANYTIME_PENALTY = (
    "A run without a feasible solution counts as the highest of its own cost, any feasible cost in "
    f"a trace on its instance, and {PENALTY_FACTOR} times the lowest feasible cost."
)
_COUNTS = "Parentheses give the number of feasible runs, where that is not all of them."
_STOPPED = (
    "* A budget or time limit had ended some of these runs before this point, so the agent might "
    "do better with more."
)


def gap_table(gaps: ProblemGaps, index: int) -> ReportTable:
    """Build the table of gaps to the best known cost and the tight bound, for one comparison."""
    comparison, table = gaps.comparisons[index], gaps.tables[index]
    costs = gaps.costs.loc[comparison.instances]
    columns = {
        f"{name}_gap": header
        for name, header in (
            ("best_known", "Gap to the best known"),
            ("tight_bound", "Gap to the tight bound"),
        )
        if costs[name].notna().any()
    } or {"bound_gap": "Gap to the bound"}
    if gaps.baseline:
        columns["gain"] = f"Gain over {gaps.baseline}"
    rows = [
        [
            _label(row["agent"], comparison),
            f"{row['feasible']:,} of {row['runs']:,}",
            *(
                MISSING
                if (name, row["agent"]) == ("gain", gaps.baseline)
                else with_interval(row, name)
                for name in columns
            ),
            format_number(row["median_seconds"], 2),
        ]
        for row in table.to_dict("records")
    ]
    headers = ["Agent", "Feasible", *columns.values(), "Seconds"]
    return ReportTable(headers, rows, list(_gap_sentences(gaps, comparison, table)))


def _gap_sentences(gaps: ProblemGaps, comparison: Comparison, table: pd.DataFrame) -> Iterator[str]:
    costs, count = gaps.costs.loc[comparison.instances], len(comparison.instances)
    yield f"Entries are geometric means over {pluralize(count, 'instance')}."
    if table["bound_gap_low"].notna().any():
        yield "Brackets give 95% bootstrap confidence intervals."
    if (table["feasible"] < table["runs"]).any():
        yield _PENALTY
    if not table["in_study"].all():
        yield (
            f"{gaps.baseline} is a heuristic that reads the cost model. It ran once on each "
            "instance, outside the study and its limits."
        )
    elif gaps.baseline:
        yield f"The gain is over the result of {gaps.baseline} without a budget or time limit."
    baseline = gaps.baseline_runs(comparison.instances)
    if not baseline["feasible"].all():
        fits = pluralize(int(baseline["feasible"].sum()), "instance")
        yield f"The gain covers only the {fits} on which {gaps.baseline} is feasible."
    if 0 < (known := int(costs["best_known"].notna().sum())) < count:
        yield f"The gap to the best known cost covers only the {known:,} that have one."
    if table.loc[table["in_study"], "runs"].nunique() > 1:
        yield "The agents did not all make the same runs, so only their gains are comparable."
    if better := _count_below(comparison, costs["best_known"]):
        yield f"The best known cost was beaten by {pluralize(better, 'run')}."
    if below := _count_below(comparison, costs["tight_bound"]):
        yield (
            f"Warning: the cost of {pluralize(below, 'run')} is below the tight lower bound, "
            "which indicates an error."
        )
    for row in table[table["overruns"] > 0].to_dict("records"):
        yield (
            f"{row['agent']} exceeded the time limit by more than {OVERRUN_FACTOR - 1:.0%} in "
            f"{row['overruns']:,} of {pluralize(row['runs'], 'run')}, and took up to "
            f"{format_number(row['max_seconds'], 2)} seconds, including any compilation."
        )
    yield from gaps.references.notes


def failure_sentences(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each agent with failed runs, which gives their most frequent cause."""
    failed = comparison.runs[comparison.runs["status"] != OK]
    for agent, messages in failed.groupby("agent", sort=False)["message"]:
        cause = messages.map(lambda text: text.partition("\n")[0][:200]).mode()[0]
        yield f"{agent} failed in {pluralize(len(messages), 'run')} ({cause})."


def _count_below(comparison: Comparison, costs: pd.Series) -> int:
    runs = comparison.runs
    return int((runs["feasible_cost"] < runs["instance"].map(costs) * (1 - _TOLERANCE)).sum())


def limits_table(gaps: ProblemGaps) -> ReportTable:
    """Build the table of each agent's final gap under each of a problem's limits."""
    order = sorted(range(len(gaps.comparisons)), key=lambda at: _limit_key(gaps.comparisons[at]))
    cells: dict[str, list[str]] = {}
    labels: dict[str, str] = {}
    for column, index in enumerate(order):
        for row in gaps.tables[index].to_dict("records"):
            entries = cells.setdefault(row["agent"], [MISSING] * len(order))
            entries[column] = _cell(row, f"{gaps.target}_gap")
            labels.setdefault(row["agent"], _label(row["agent"], gaps.comparisons[index]))
    everything = pd.concat(gaps.tables)
    notes = [
        f"Each entry is the geometric-mean gap to {gaps.target_name} at the end of the runs that "
        "had that limit.",
        *_shared_sentences(everything, everything.loc[everything["in_study"], "runs"], _PENALTY),
    ]
    if everything["overruns"].any():
        notes.append("Some runs exceeded their time limit, as that limit's own table shows.")
    headers = ["Agent", *(format_limits(gaps.comparisons[index]) for index in order)]
    return ReportTable(headers, [[labels[agent], *each] for agent, each in cells.items()], notes)


def _limit_key(comparison: Comparison) -> tuple[float, int]:
    return comparison.max_seconds or 0, comparison.budget or 0


def anytime_table(gaps: ProblemGaps, anytime: Anytime) -> ReportTable:
    """Build the table of each agent's gap after equal evaluations, or after equal seconds."""
    points, is_time = anytime.points, anytime.against == "seconds"
    unit = "second" if is_time else "evaluation"
    headers = [
        "Agent",
        *(f"{at:,.12g} {unit}{'s' * (at != 1)}" for at in points["at"].unique().tolist()),
    ]
    rows = [
        [
            _label(str(agent), anytime.sources.get(str(agent))),
            *(_cell(row, "gap") + " *" * bool(row["stopped"]) for row in group.to_dict("records")),
        ]
        for agent, group in points.groupby("agent", sort=False)
    ]
    is_run = points["agent"].isin(anytime.sources)
    notes = [
        f"Each entry is the geometric-mean gap to {gaps.target_name} of the best solutions that "
        "the runs had found by then. A run that had ended keeps its result.",
        *_shared_sentences(points, points.loc[is_run, "runs"], _ANYTIME_PENALTY),
    ]
    if len(gaps.comparisons) > 1:
        notes.append("Each agent is represented by its runs with the highest limit.")
    if not is_run.all():
        took = gaps.references.table[anytime.against].median()
        amount = f"{format_number(took, 2)} seconds" if is_time else pluralize(round(took), unit)
        notes.append(
            f"Every column shows the final result of {gaps.baseline}, which took a median of "
            f"{amount}."
        )
    if is_time and all(each.max_seconds for each in anytime.sources.values()):
        notes.append("Times exclude compilation.")
    elif is_time:
        notes.append("In runs without a time limit, times include any compilation after warm-up.")
    return ReportTable(headers, rows, notes, footnotes=[_STOPPED] * bool(points["stopped"].any()))


def _shared_sentences(table: pd.DataFrame, run_counts: pd.Series, penalty: str) -> Iterator[str]:
    if (table["feasible"] < table["runs"]).any():
        yield from (_COUNTS, penalty)
    if run_counts.nunique() > 1:
        yield "The entries do not all cover the same runs, so they are not all comparable."


def _cell(row: Mapping[Any, Any], name: str) -> str:
    return with_interval(row, name) + f" ({row['feasible']:,})" * bool(
        row["feasible"] < row["runs"]
    )


def _label(agent: str, comparison: Comparison | None) -> str:
    return comparison.marked_label(agent) if comparison and agent in comparison.agents else agent
