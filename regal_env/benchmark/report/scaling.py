"""Parallel speed-up and efficiency, from MPI launches that differ in their number of ranks."""

import sqlite3
from typing import Any

import pandas as pd

_COLUMNS = (
    *("series", "scaling", "split", "flags", "ranks", "runs"),
    *("seconds", "sittings", "speedup", "efficiency"),
)
_FINISHED = """
SELECT id, flags, ranks, split, seconds, sittings FROM launches
WHERE seconds > 0 AND id NOT IN (SELECT launch FROM progress WHERE remaining > 0)
ORDER BY split, ranks, flags
"""


def scaling_table(db: sqlite3.Connection, results: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each finished MPI launch, with its speed-up and efficiency.

    Launches with the same runs and split form a series, whose baseline is the one with the fewest
    ranks. Speed-up is the ratio of runs per second, so it also applies to weak scaling. The column
    `sittings` counts how many times a launch was started or resumed.
    """
    by_launch = dict(list(results[results["launch"] != ""].groupby("launch")))
    baselines: dict[object, dict[str, Any]] = {}
    rows = []
    for launch, flags, ranks, split, seconds, sittings in db.execute(_FINISHED).fetchall():
        launch_runs = by_launch[launch]
        work = launch_runs.loc[
            launch_runs["copy"] == 0,
            ["problem", "instance", "agent", "budget", "max_seconds", "seed"],
        ].fillna({"budget": 0, "max_seconds": 0})
        row = {"scaling": "strong" if split == "rank_based" else "weak", "split": split}
        row |= {"flags": flags, "ranks": ranks, "runs": len(launch_runs), "seconds": seconds}
        key = split, frozenset(work.itertuples(index=False, name=None))
        baseline = baselines.setdefault(key, row | {"series": len(baselines) + 1})
        speedup = (len(launch_runs) / seconds) / (baseline["runs"] / baseline["seconds"])
        row |= {"speedup": speedup, "efficiency": speedup * baseline["ranks"] / ranks}
        rows.append(row | {"series": baseline["series"], "sittings": sittings})
    return pd.DataFrame(sorted(rows, key=lambda row: row["series"]), columns=list(_COLUMNS))
