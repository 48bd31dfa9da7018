"""A store's runs as a pandas table."""

import json
import sqlite3
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from regal_env._io.files import PathLike
from regal_env._jit.arrays import Floats
from regal_env.benchmark.execution.audit import UNCHARGED
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.database import open_store

_QUERY = """
SELECT runs.id AS run, problems.label AS problem, instance, agents.label AS agent, budget, seed,
  status, feasible, cost, bound, score, evaluations, runs.seconds AS seconds, reads_costs, message,
  notes, digest, listing AS versions, finished_at, launch, copy {more}
FROM runs JOIN problems ON problem = problems.id JOIN agents ON agent = agents.id
  JOIN versions ON runs.versions = versions.id
ORDER BY problems.id, budget, agents.id, position, instance, seed, launch, copy
"""
_NUMBERS = dict.fromkeys(("cost", "bound", "score", "seconds"), "float64")
_TYPES = _NUMBERS | {"feasible": "bool", "reads_costs": "bool", "evaluations": "Int64"}


def load_results(store: PathLike, *, full: bool = False) -> pd.DataFrame:
    """A row for each run, in an order that doesn't depend on how or when the runs were made.

    Args:
        full: add each run's `details`, its `solution`, and its `trace` as a structured array.
    """
    with open_store(store) as db:
        return read_results(db, full=full)


def read_results(db: sqlite3.Connection, *, full: bool = False) -> pd.DataFrame:
    more = ", details, solution, trace" if full else ""
    table = pd.read_sql_query(_QUERY.format(more=more), db).astype(_TYPES)
    notes = list(map(cache(_parse_notes), table["notes"]))
    table["notes"] = pd.Series([stated for stated, _ in notes], dtype=object)
    table[UNCHARGED] = pd.array([uncharged for _, uncharged in notes], dtype="Int64")
    for column in ("versions", *["details"] * full):
        table[column] = table[column].astype(object).map(cache(json.loads))
    table["finished_at"] = pd.to_datetime(table["finished_at"], unit="s", utc=True)
    gap = ratio(table["cost"].to_numpy(), table["bound"].to_numpy()) - 1
    table.insert(list(table).index("score"), "gap", np.where(table["feasible"], gap, np.nan))
    if full:
        for column, unpack in (("solution", runs.unpack_solution), ("trace", runs.unpack_trace)):
            values = [unpack(each) if isinstance(each, bytes) else None for each in table[column]]
            table[column] = pd.Series(values, dtype=object)
    return table


def _parse_notes(text: str) -> tuple[dict[str, Any], int | None]:
    """What the agent stated, and the count that the worker stored beside it, if any."""
    notes = json.loads(text)
    uncharged = notes.pop(UNCHARGED, None)
    return notes, uncharged if isinstance(uncharged, int) else None


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Of costs, which can be 0. Equal ones give 1, and only that is finite over 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(top == bottom, 1.0, top / bottom)
