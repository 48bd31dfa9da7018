"""Compare `dispatch-policy` with `one-pass`, and `guided-search` with `local-search`.

    python scripts/benchmarks/dispatch_policy.py rollouts searches --split test --store runs.db
    python scripts/benchmarks/dispatch_policy.py rollouts --sets models-v1 FOLDER --store runs.db

The runs are those of a study, so a second call only prints the tables. Gaps are to the lowest cost
of any feasible run in the store, or to a task's best-known cost if that is lower. An infeasible run
counts as at least twice that cost.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import regal_env
from regal_env.benchmark.report.intervals import estimate_mean
from regal_env.toolkit import Floats

TASKS = ("slow-links", "tight-memory", "cluster")
SEARCHES, SECONDS = ("local-search", "guided-search"), (0.25, 1.0, 2.0)
# The hardware for a folder's graphs, whose costs are in microseconds.
FOLDER_HARDWARE: tuple[dict[str, Any], ...] = (
    {"devices": 2, "memory_limit": "auto"},
    {"devices": 2, "memory_limit": "auto", "bandwidth": 1e4, "latency": 5},
    {"devices": 4, "memory_limit": "none", "bandwidth": 1e3, "latency": 20, "transfers": "queued"},
    {"devices": 4, "memory_limit": "auto", "bandwidth": 1e4, "transfers": "overlapped"},
)


def rollout_agents(policies: Sequence[str]) -> dict[str, tuple[dict[str, Any], int]]:
    """Return each row's agent and budget. Further policies get one rollout each."""
    default: dict[str, Any] = {"name": "dispatch-policy", "label": "dispatch-policy"}
    rows: dict[str, tuple[dict[str, Any], int]] = {}
    rows["`one-pass`"] = {"name": "one-pass", "label": "one-pass"}, 100
    others = {"Linear weights": "linear"} | {f"`{Path(each).name}`": each for each in policies}
    for name, policy in others.items():
        rows[name] = default | {"options": {"policy": policy}, "label": name}, 1
    return rows | {"One rollout": (default, 1)} | {f"{n} rollouts": (default, n) for n in (4, 32)}


def problems_of(name: str, split: str) -> Iterator[dict[str, Any]]:
    """Yield the study's problems for a task, a suite or a folder."""
    if name in TASKS:
        yield {"task": name, "split": split, "label": f"{name}/{split}"}
    elif not Path(name).is_dir():
        yield {"graphs": name, "label": name}
    else:
        files = list(distinct_graph_files(Path(name)))
        for index, hardware in enumerate(FOLDER_HARDWARE):
            yield {"graphs": [files], "label": f"{Path(name).name}/{index}", **hardware}


def distinct_graph_files(folder: Path) -> Iterator[str]:
    seen = set()
    for file in sorted(folder.iterdir()):
        try:
            digest = regal_env.load_graph(file).digest
        except regal_env.InputError:
            continue
        if digest not in seen:
            seen.add(digest)
            yield str(file)


def run(problems: list[dict[str, Any]], arguments: argparse.Namespace) -> None:
    cases = []
    if "rollouts" in arguments.tables:
        rows = rollout_agents(arguments.policies).values()
        cases += [{"agent": agent, "budget": budget} for agent, budget in rows]
    if "searches" in arguments.tables:
        cases.append({"agent": list(SEARCHES), "max_seconds": list(SECONDS)})
    templates = {str(index): case | {"problem": problems} for index, case in enumerate(cases)}
    regal_env.run_study({"TEMPLATES": templates}, arguments.store, workers=arguments.workers)


def load_gaps(store: Path, name: str, split: str, labels: Sequence[str]) -> pd.DataFrame:
    """Return a set's runs, with the logarithm of each one's cost over the best as `gap`."""
    runs = regal_env.load_results(store)
    runs = runs[runs["problem"].isin(labels)].copy()
    runs["key"] = runs["problem"] + " " + runs["instance"]
    best = runs["cost"].where(runs["feasible"]).groupby(runs["key"]).transform("min")
    if name in TASKS:
        task = regal_env.load_task(name)
        known = [task.best_known(split, each.rpartition("/")[2]) for each in runs["instance"]]
        best = best.clip(upper=pd.Series(known, runs.index, float))
    runs["gap"] = np.log(runs["cost"] / best)
    runs.loc[~runs["feasible"], "gap"] = np.fmax(runs["gap"], math.log(2))
    return runs.set_index("key").sort_index()


def percentage(log_ratios: Floats) -> str:
    mean, low, high = 100 * np.expm1(estimate_mean(log_ratios))
    return f"{mean:.1f}% [{low:.1f}, {high:.1f}]"


def share_closed(gaps: Floats, baseline: Floats) -> str:
    """Format the share of the baseline's mean gap that is closed, with a paired 95% interval."""

    def share(ours: Floats, theirs: Floats, axis: int = -1) -> Any:
        return 100 * (1 - np.expm1(ours.mean(axis)) / np.expm1(theirs.mean(axis)))

    options = {"paired": True, "method": "percentile", "rng": np.random.default_rng(0)}
    low, high = stats.bootstrap((gaps, baseline), share, **options).confidence_interval
    return f"{share(gaps, baseline):.0f}% [{low:.0f}, {high:.0f}]"


def print_rollouts(sets: dict[str, pd.DataFrame], policies: Sequence[str]) -> None:
    print("| Problems | Method | Feasible | Gap | Gap closed | With `one-pass` as the fallback |")
    print("|---|---|--:|--:|--:|--:|")
    for name, runs in sets.items():
        baseline = runs.loc[runs["agent"] == "one-pass", "gap"].to_numpy()
        for row, (label, (agent, budget)) in enumerate(rollout_agents(policies).items()):
            own = runs[(runs["agent"] == agent["label"]) & (runs["budget"] == budget)]
            gaps, feasible = own["gap"].to_numpy(), own["feasible"].to_numpy()
            closed = [share_closed(x, baseline) for x in (gaps, np.where(feasible, gaps, baseline))]
            cells = ["" if row else f"`{name}`", label, f"{feasible.sum()} of {len(own)}"]
            cells += [percentage(gaps), *(closed if row else ["–", "–"])]
            print(f"| {' | '.join(cells)} |")


def timed_runs(runs: pd.DataFrame, agent: str, seconds: float) -> Floats:
    selected = runs[(runs["agent"] == agent) & (runs["max_seconds"] == seconds)]
    return selected["gap"].to_numpy(dtype=np.float64)


def print_searches(sets: dict[str, pd.DataFrame]) -> None:
    header = "Unguided, 1 s | Unguided, 2 s | Guided, 1 s | Guided, 1 s, over unguided, 2 s"
    print(f"\n| Problems | {header} | Guided over unguided, 1 s |\n|---|--:|--:|--:|--:|--:|")
    for name, runs in sets.items():
        short, long = (timed_runs(runs, SEARCHES[0], seconds) for seconds in (1, 2))
        guided = timed_runs(runs, SEARCHES[1], 1)
        cells = map(percentage, (short, long, guided, guided - long, guided - short))
        print(f"| `{name}` | {' | '.join(cells)} |")


def plot_searches(sets: dict[str, pd.DataFrame], path: Path) -> None:
    figure = Figure(figsize=(2.6 * len(sets), 2.9), layout="constrained")
    axes = figure.subplots(1, len(sets), squeeze=False)[0]
    for axis, (name, runs) in zip(axes, sets.items(), strict=True):
        for agent, style in zip(SEARCHES, ("s--", "o-"), strict=True):
            estimates = [estimate_mean(timed_runs(runs, agent, each)) for each in SECONDS]
            mean, low, high = 100 * np.expm1(estimates).T
            axis.plot(SECONDS, mean, style, label=agent)
            axis.fill_between(SECONDS, low, high, alpha=0.15)
        axis.set(title=name, xlabel="Time limit, s", xscale="log", ylim=(0, None))
        axis.set_xticks(SECONDS, [f"{each:g}" for each in SECONDS])
        axis.minorticks_off()
    axes[0].set_ylabel("Gap to the best known, %")
    axes[0].legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("tables", nargs="+", choices=("rollouts", "searches"))
    add("--sets", nargs="+", default=TASKS, help="tasks, suites, or folders of graph files")
    add("--split", choices=("validation", "test"), default="validation", help="of the tasks")
    add("--store", type=Path, required=True, help="the study's store")
    add("--policies", nargs="+", default=[], help="folders of further policies to compare")
    add("--workers", type=int, default=1)
    add("--plot", type=Path, help="an image file for the searches' gaps against time")
    arguments = parser.parse_args()
    problems = {name: list(problems_of(name, arguments.split)) for name in arguments.sets}
    run([each for of_set in problems.values() for each in of_set], arguments)
    sets = {
        Path(name).name: load_gaps(
            arguments.store, name, arguments.split, [x["label"] for x in own]
        )
        for name, own in problems.items()
    }
    if "rollouts" in arguments.tables:
        print_rollouts(sets, arguments.policies)
    if "searches" in arguments.tables:
        print_searches(sets)
        if arguments.plot:
            plot_searches(sets, arguments.plot)


if __name__ == "__main__":
    main()
