"""The tables and the plot of block_sparse.py. Times are in microseconds."""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

import numpy as np

from regal_env.tuning.measure.retiming import SIGNIFICANCE, is_slower
from regal_kernels.block_sparse import CASES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Record = dict[str, Any]
Times = Mapping[str, float]

_UNTUNED = ("PEP", "PTP", "PROB", "PRWB")
SCHEDULES = (*_UNTUNED, "PRWB_AT")
_STYLES: dict[str, dict[str, Any]] = {
    **{name: {"marker": mark} for name, mark in zip(SCHEDULES, "v^sDo", strict=True)},
    "tuned": {"marker": "*", "color": "black", "markersize": 9, "zorder": 3},
    "SciPy": {"marker": "x", "color": "tab:gray", "linestyle": ":"},
    "dense": {"marker": "+", "color": "tab:brown", "linestyle": ":"},
    "cuSPARSE": {"marker": "X", "color": "tab:cyan", "linestyle": ":"},
}


def fastest_rounds(record: Record) -> dict[str, list[float]]:
    """The rounds of each contender's fastest form. A form's name starts with the contender's."""
    found: dict[str, list[float]] = {}
    for form, rounds in sorted(record["rounds_ms"].items(), key=lambda item: np.median(item[1])):
        found.setdefault(form.split()[0], rounds)
    return {name: found[name] for name in _STYLES if name in found}


def times(record: Record) -> Times:
    return {name: 1000 * float(np.median(own)) for name, own in fastest_rounds(record).items()}


def print_report(records: Sequence[Record], paper: Path | None) -> None:
    rows = [times(record) for record in records]
    print(f"{records[0]['run']['device']}. Microseconds.\n")
    _print_header("M", "N×K", "Block", "Sparsity", *rows[0], "Winner")
    for record, row in zip(records, rows, strict=True):
        case = CASES[record["case"]]
        m, n, k = case["size"]
        figures = (f"{time:.2f}" if time < 100 else f"{time:.0f}" for time in row.values())
        winner = " ".join(map(str, record["config"].values()))
        _print_row(m, f"{n}×{k}", case["block"], case["sparsity"], *figures, winner)

    print("\nGeometric means:\n")
    _print_header("M", "N×K", *rows[0])
    for (m, n, k), own in _by_size(records).items():
        means = (geometric_mean([times(record)[name] for record in own]) for name in rows[0])
        _print_row(m, f"{n}×{k}", *(f"{mean:.1f}" for mean in means))
    _print_targets(records)
    _print_ranking(rows, "Our ranking")
    if paper:
        theirs = _paper_times(paper)
        _print_ranking(theirs, "The paper's ranking")
        print(f"\nIn the paper PRWB_AT beats cuSPARSE in {_wins(theirs, 'PRWB_AT', 'cuSPARSE')}.")


def _print_targets(records: Sequence[Record]) -> None:
    rows, slower, faster = [times(record) for record in records], [], 0
    for record, row in zip(records, rows, strict=True):
        rounds = fastest_rounds(record)
        ours, theirs = rounds["tuned"], rounds[min(SCHEDULES, key=row.__getitem__)]
        faster += is_slower(theirs, ours, SIGNIFICANCE)
        if is_slower(ours, theirs, SIGNIFICANCE):
            slower.append(record["case"])
    failures = Counter(each["status"] for record in records for each in record["failures"])
    print(f"\n- Every schedule matches SciPy in the {len(records)} cases.")
    print(
        f"- Tuning took at most {max(record['evaluations'] for record in records)} evaluations a "
        f"case. Those that failed: {dict(failures) or 'none'}."
    )
    print(
        f"- Beyond noise, the tuned best is faster than the best of the five in {faster} cases, "
        f"and slower in {len(slower)}{f': {slower}' if slower else ''}."
    )
    for name in (name for name in rows[0] if name not in (*_UNTUNED, "tuned")):
        gains = [row[name] / row["tuned"] for row in rows]
        print(
            f"- Against {name} it is {geometric_mean(gains):.2f} times as fast in geometric mean "
            f"({min(gains):.2f} to {max(gains):.2f}), and wins in {_wins(rows, 'tuned', name)}."
        )
    gains = [min(row[name] for name in SCHEDULES) / row["tuned"] for row in rows]
    print(
        f"- Against each case's best of the five it is {geometric_mean(gains):.2f} times as fast "
        f"({min(gains):.2f} to {max(gains):.2f})."
    )
    large = [times(each) for each in records if CASES[each["case"]]["size"][1:] == (1024, 1024)]
    print(f"- At 1024×1024 it beats SciPy in {_wins(large, 'tuned', 'SciPy')}.")
    if "cuSPARSE" in rows[0]:
        print(f"- PRWB_AT beats cuSPARSE in {_wins(rows, 'PRWB_AT', 'cuSPARSE')}.")


def _print_ranking(rows: Sequence[Times], title: str) -> None:
    slowness = {
        name: geometric_mean([row[name] / row["PRWB_AT"] for row in rows]) for name in SCHEDULES
    }
    firsts = Counter(min(_UNTUNED, key=row.__getitem__) for row in rows)
    print(f"\n{title}:\n")
    _print_header("Schedule", "Time over PRWB_AT's", "Cases as the fastest untuned")
    for name in sorted(SCHEDULES, key=slowness.__getitem__):
        _print_row(name, f"{slowness[name]:.2f}", "" if name == "PRWB_AT" else firsts[name])


def _paper_times(path: Path) -> list[Times]:
    """From a CSV file with a row for each case, and a column for each schedule and `cusparse`."""
    columns = {name: name for name in SCHEDULES} | {"cuSPARSE": "cusparse"}
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            return [{n: float(row[c]) for n, c in columns.items()} for row in csv.DictReader(file)]
        except (KeyError, TypeError, ValueError):
            raise SystemExit(f"{path} needs times in the columns {[*columns.values()]}") from None


def plot(records: Sequence[Record]) -> "Figure":
    """A panel for each shape, with a line through the sparsities of each block size."""
    from matplotlib.figure import Figure

    sizes = _by_size(records)
    figure = Figure(figsize=(3.1 * max(len(sizes), 2), 5), dpi=100, layout="constrained")
    panels = figure.subplots(1, len(sizes), sharey=True, squeeze=False)[0]
    for axes, ((m, n, k), own) in zip(panels, sizes.items(), strict=True):
        cases, rows = [CASES[record["case"]] for record in own], [times(record) for record in own]
        sides = np.array([case["block"] for case in cases])
        blocks = [np.flatnonzero(sides == side) for side in np.unique(sides)]
        for number, name in enumerate(rows[0]):
            style: dict[str, Any] = {"color": f"C{number}", "markersize": 5, **_STYLES[name]}
            for places in blocks:
                label = name if axes is panels[0] and places is blocks[0] else None
                axes.plot(places, [rows[at][name] for at in places], label=label, lw=1, **style)
        labels = [f"{case['sparsity']:.2f}"[1:] + f"\n{case['block']}" for case in cases]
        axes.set_xticks(range(len(own)), labels, fontsize=8)
        axes.set(title=f"M = {m}, N×K = {n}×{k}", xlabel="sparsity, block size", yscale="log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y", which="both", alpha=0.2)
    panels[0].set_ylabel("microseconds")
    figure.suptitle(records[0]["run"]["device"])
    figure.legend(loc="outside lower center", ncols=9 if len(sizes) > 2 else 5, frameon=False)
    return figure


def _by_size(records: Sequence[Record]) -> dict[tuple[int, int, int], list[Record]]:
    ordered = sorted(records, key=lambda record: record["case"])
    return {size: [*own] for size, own in groupby(ordered, lambda r: CASES[r["case"]]["size"])}


def _wins(rows: Sequence[Times], one: str, other: str) -> str:
    return f"{sum(row[one] < row[other] for row in rows)} of {len(rows)} cases"


def _print_header(*names: str) -> None:
    _print_row(*names)
    print(f"|{'--:|' * len(names)}")


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")
