"""Reading a store's runs into a pandas DataFrame."""

import json
import sqlite3
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from regal_env._io.files import PathLike
from regal_env._jit.arrays import Floats
from regal_env.benchmark.config.problems import StudyProblem
from regal_env.benchmark.execution.audit import READS_COSTS, UNCHARGED
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.database import has_time_limits, open_store
from regal_env.core.family import find_family

_QUERY = """
SELECT runs.id AS run, problems.label AS problem, instance, agents.label AS agent,
  NULLIF(budget, 0) AS budget, seed,
  status, feasible, cost, bound, score, evaluations, runs.seconds AS seconds, reads_costs, message,
  notes, digest, listing AS versions, finished_at, launch, copy,
  {max_seconds} AS max_seconds {extra_columns}
FROM runs JOIN problems ON problem = problems.id JOIN agents ON agent = agents.id
  JOIN versions ON runs.versions = versions.id
ORDER BY problems.id, runs.budget, max_seconds, agents.id, position, instance, seed, launch, copy
"""
_NUMBERS = dict.fromkeys(("cost", "bound", "score", "seconds", "max_seconds"), "float64")
_TYPES = _NUMBERS | {"feasible": "bool", "reads_costs": "bool", "evaluations": "Int64"}


def load_results(store: PathLike, *, full: bool = False) -> pd.DataFrame:
    """Load the runs in a study's store as a DataFrame, with one row for each run.

    The order of the rows doesn't depend on where or when the runs were made.

    Args:
        store: The SQLite file that `run_study` or `regal-env bench` wrote.
        full: Whether to add each run's `details`, its `solution`, and its best-so-far `trace` as a
            structured array.

    Returns:
        A table whose main columns are `problem`, `instance`, `agent`, `budget`, `seed`, `status`,
            `feasible`, `cost`, `bound`, `gap` (cost / bound - 1), `evaluations` and `seconds`.
            `max_seconds` is the time limit. It, or `budget`, is missing for a run that has none.

    Raises:
        InputError: If the file is missing, or isn't a store of runs.

    Examples:
        >>> import regal_env
        >>> template = {"problem": {"recording": "sgemm-cpu-v1"}, "agent": "random", "budget": 10}
        >>> _ = regal_env.run_study({"TEMPLATES": {"main": template}}, "example.db", workers=1)
        >>> load_results("example.db")[["agent", "status", "evaluations"]].values.tolist()
        [['random', 'ok', 10]]
    """
    with open_store(store) as db:
        return read_results(db, full=full)


def read_results(db: sqlite3.Connection, *, full: bool = False) -> pd.DataFrame:
    """Read the table of `load_results` from an open store."""
    extra_columns = ", details, solution, trace, problems.definition AS definition" if full else ""
    max_seconds = "NULLIF(runs.max_seconds, 0)" if has_time_limits(db) else "NULL"
    query = _QUERY.format(max_seconds=max_seconds, extra_columns=extra_columns)
    table = pd.read_sql_query(query, db).astype(_TYPES)
    if table["budget"].isna().any():
        table["budget"] = table["budget"].astype("Int64")
    notes = list(map(cache(_parse_notes), table["notes"]))
    table["notes"] = pd.Series([stated for stated, _ in notes], dtype=object)
    declared = [stated.get(READS_COSTS) is True for stated, _ in notes]
    table["reads_costs"] |= np.array(declared, dtype=np.bool_)
    table[UNCHARGED] = pd.array([uncharged for _, uncharged in notes], dtype="Int64")
    for column in ("versions", *["details"] * full):
        table[column] = table[column].astype(object).map(cache(json.loads))
    table["finished_at"] = pd.to_datetime(table["finished_at"], unit="s", utc=True)
    gap = ratio(table["cost"].to_numpy(), table["bound"].to_numpy()) - 1
    table.insert(list(table).index("score"), "gap", np.where(table["feasible"], gap, np.nan))
    if full:
        family = cache(lambda *row: find_family(StudyProblem.from_store(*row).family))
        solutions = [
            runs.unpack_solution(family(*row), packed) if isinstance(packed, bytes) else None
            for packed, *row in table[["solution", "definition", "problem"]].to_numpy()
        ]
        traces = [runs.unpack_trace(t) if isinstance(t, bytes) else None for t in table["trace"]]
        table["solution"] = pd.Series(solutions, dtype=object)
        table["trace"] = pd.Series(traces, dtype=object)
        del table["definition"]
    return table


def _parse_notes(text: str) -> tuple[dict[str, Any], int | None]:
    """Split stored notes into the agent's own and the count of out-of-budget evaluations."""
    notes = json.loads(text)
    uncharged = notes.pop(UNCHARGED, None)
    return notes, uncharged if isinstance(uncharged, int) else None


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Divide costs that may be zero: 0 / 0 gives 1, and any other cost over 0 gives infinity."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(numerator == denominator, 1.0, numerator / denominator)
