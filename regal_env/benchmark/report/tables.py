"""A report's tables as plain text, before any format's escaping."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from regal_env.benchmark import runs
from regal_env.benchmark.report.comparison import Comparison
from regal_env.core.errors import counted

NOTHING = "–"

_MAX_INSTANCES = 30
_MAX_CAUSES = 50
_HEAD_STARTS = {
    "trained_on_this": "was trained on the very recording that it is scored on",
    "trained_beforehand": "was trained beforehand",
    "started_from": "started from",
}


@dataclass(frozen=True)
class Table:
    """The first `names` columns hold words, and the rest numbers."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)
    names: int = 1


def title(comparison: Comparison) -> str:
    return f"{comparison.problem}, {counted(comparison.budget, 'evaluation')}"


def summary_table(comparison: Comparison) -> Table:
    summary, reference = comparison.summary, comparison.reference
    has_failures = bool(summary["failed"].any())
    headers = [
        "Agent",
        "Feasible",
        *["Failed"] * has_failures,
        "Gap to the bound" if comparison.has_bound else "Gap to the best found",
        f"Improvement over {reference}",
        "Wins / ties / losses",
        "Seconds",
    ]
    rows = [
        [
            _marked(comparison, row["agent"]),
            f"{row['feasible']:,} of {row['runs']:,}",
            *[f"{row['failed']:,}"] * has_failures,
            _with_interval(row, "gap"),
            _with_interval(row, "improvement"),
            "{wins:,} / {ties:,} / {losses:,}".format_map(row)
            if row["agent"] != reference
            else NOTHING,
            _number(row["median_seconds"], 2),
        ]
        for row in summary.to_dict("records")
    ]
    return Table(headers, rows, list(_notes(comparison)))


def _notes(comparison: Comparison) -> Iterable[str]:
    sizes = f"{counted(len(comparison.instances), 'instance')}, {counted(comparison.seeds, 'seed')}"
    unit = "instances" if comparison.resamples_instances else "runs"
    yield f"{sizes}. Means, with 95% intervals over {unit}; median seconds."
    if comparison.has_bound:
        below = comparison.below_bound
        yield (
            f"BELOW THE BOUND: {counted(below, 'run')}." if below else "No run is below its bound."
        )
    if comparison.summary["runs"].nunique() > 1:
        yield "The agents made different runs, so compare improvements, which are paired, not gaps."
    if comparison.runs["reads_costs"].any():
        yield "† Reads the cost model."
    for agent in comparison.agents:
        if head_start := _head_start(comparison, agent):
            yield f"‡ {agent} {head_start}."


def _marked(comparison: Comparison, agent: str) -> str:
    reads_costs = bool(comparison.of(agent)["reads_costs"].any())
    return agent + " †" * reads_costs + " ‡" * bool(_head_start(comparison, agent))


def _head_start(comparison: Comparison, agent: str) -> str:
    for notes in comparison.of(agent)["notes"]:
        if stated := [
            f"{s} ({_words(notes[key])})" for key, s in _HEAD_STARTS.items() if key in notes
        ]:
            return " and ".join(stated)
    return ""


def _words(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{key}: {entry}" for key, entry in value.items() if entry not in (None, {})
        )
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def instance_table(comparison: Comparison) -> Table | None:
    """Each instance's costs, if there are few enough to read."""
    if len(comparison.instances) > _MAX_INSTANCES:
        return None
    rows = []
    for name, own in comparison.runs.groupby("instance", sort=False):
        cells = [_cost(own[own["agent"] == agent]) for agent in comparison.agents]
        rows.append([str(name), _number(own["bound"].min(), 4), *cells])
    headers = ["Instance", "Bound" if comparison.has_bound else "Best found", *comparison.agents]
    brackets = " In brackets, not every run was feasible." * (not comparison.runs["feasible"].all())
    return Table(headers, rows, [f"Each instance's mean cost.{brackets}"])


def _cost(own: pd.DataFrame) -> str:
    if not len(own):
        return NOTHING
    costs = own.loc[own["feasible"], "cost"] if own["feasible"].any() else own["cost"]
    text = _number(costs.mean(), 4) if math.isfinite(costs.mean()) else "failed"
    return text if own["feasible"].all() else f"({text})"


def failure_table(results: pd.DataFrame) -> Table | None:
    failed = results[results["status"] != runs.OK]
    if not len(failed):
        return None
    causes = [message.partition("\n")[0][:200] for message in failed["message"]]
    groups = list(
        failed.assign(cause=causes).groupby(["problem", "agent", "status", "cause"], sort=False)
    )
    rows = [
        [*map(str, keys), "{instance}, seed {seed}".format_map(own.iloc[0]), f"{len(own):,}"]
        for keys, own in groups[:_MAX_CAUSES]
    ]
    note = f"The first {_MAX_CAUSES} of {len(groups):,} causes. " * (len(groups) > _MAX_CAUSES)
    headers = ["Problem", "Agent", "Status", "Cause", "First on", "Runs"]
    return Table(headers, rows, [f"{note}runs.csv has each message in full."], names=5)


def scaling_tables(scaling: pd.DataFrame) -> Iterable[tuple[str, Table]]:
    for _, own in scaling.groupby("series"):
        first = own.iloc[0]
        rows = [
            [
                f"{row['ranks']:,}",
                f"{row['runs']:,}",
                _number(row["seconds"], 3) + " *" * (row["sittings"] > 1),
                f"{row['speedup']:.2f}",
                f"{row['efficiency']:.0%}",
            ]
            for row in own.to_dict("records")
        ]
        notes = [f"Speed-up is in runs a second, over {counted(first['ranks'], 'rank')}."]
        if (own["sittings"] > 1).any():
            notes.append("* Resumed, so this has the start-up, and any unfinished runs, twice.")
        table = Table(["Ranks", "Runs", "Seconds", "Speed-up", "Efficiency"], rows, notes, names=0)
        yield f"{first['scaling'].capitalize()} scaling ({first['split']})", table


def versions_table(results: pd.DataFrame) -> Table:
    found: dict[str, set[str]] = {}
    for versions in {id(each): each for each in results["versions"]}.values():
        for name, version in versions.items():
            found.setdefault(name, set()).add(version)
    hosts = found.pop("host", set())
    rows = [[name, ", ".join(sorted(each))] for name, each in found.items()]
    return Table(["Software", "Version"], rows, [f"On {counted(len(hosts), 'machine')}."], names=2)


def _with_interval(row: dict[Any, Any], name: str) -> str:
    mean, low, high = (100 * row[name + end] for end in ("", "_low", "_high"))
    if math.isnan(mean):
        return NOTHING
    return f"{mean:z.1f}%" + ("" if math.isnan(low) else f" [{low:z.1f}, {high:z.1f}]")


def _number(value: float, digits: int) -> str:
    """With at least so many digits, and no exponent."""
    if not math.isfinite(value):
        return NOTHING
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0) if value else 0
    return f"{value:,.{decimals}f}"
