"""Checking a store's solutions against their problems."""

import itertools
import math
import sqlite3
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from regal_env._io.files import PathLike, user_path
from regal_env.benchmark.config.problems import Instance, Source, StudyProblem
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.database import open_store
from regal_env.core.errors import InputError
from regal_env.tuning.base_problem import TuningProblem

_RUNS = """
SELECT instance, runs.id, label, digest, solution, cost, feasible
FROM runs JOIN agents ON agent = agents.id WHERE problem = ? AND status = 'ok' ORDER BY instance
"""


@dataclass
class Validation:
    """How many solutions cost what is stored, how many were timed live, and the others' faults."""

    valid: int = 0
    live: int = 0
    wrong: list[str] = field(default_factory=list)


def validate_runs(store: PathLike, *, folder: PathLike | None = None) -> Validation:
    """Cost each stored plan again, and look each replayed configuration up again.

    Args:
        folder: what the study's paths are relative to, if its files have moved.
    """
    if folder is not None and not user_path(folder).is_dir():
        raise InputError(f"{folder}: there is no such folder")
    found = Validation()
    with open_store(store) as db:
        for number, definition, label, then in db.execute("SELECT * FROM problems").fetchall():
            problem, rows = StudyProblem(definition, label), db.execute(_RUNS, (number,))
            if problem.is_live:
                found.live += sum(1 for _ in rows)
                continue
            # On another machine, a study of suites needs no folder.
            with chdir(user_path(folder) if folder else (then if Path(then).is_dir() else ".")):
                for fault in _faults(problem, rows):
                    found.valid += fault is None
                    found.wrong += [fault] if fault else []
    return found


def _faults(problem: StudyProblem, rows: sqlite3.Cursor) -> Iterator[str | None]:
    source, positions = Source(problem), None
    for name, own in itertools.groupby(rows, itemgetter(0)):
        try:
            positions = positions or {each: at for at, each in enumerate(source.names)}
            if name not in positions:
                raise InputError(f"{name} is no longer there")
            instance = source.open(positions[name])
        except InputError as error:
            raise InputError(
                f"can't open {problem.label}: {error}. If its files have moved, name their folder"
            ) from None
        for _, run, agent, *stored in own:
            fault = _fault(instance, *stored)
            yield fault and f"run {run}, of {agent} on {name} of {problem.label}: {fault}"


def _fault(
    instance: Instance, digest: str, packed: bytes, cost: float, feasible: Any
) -> str | None:
    problem = instance.problem
    if digest != instance.digest:
        return "the instance has changed since"
    try:
        solution = runs.unpack_solution(packed)
        outcome = problem.evaluate(solution)
    except InputError as error:
        return str(error)
    if isinstance(problem, TuningProblem):
        if not problem.is_valid(solution):
            return "the recording lacks its configuration"
        outcome = problem.winner([outcome])  # Without a replay's noise.
    if not math.isclose(outcome.cost, cost, rel_tol=1e-12):
        return f"it costs {outcome.cost}, and the store says {cost}"
    if outcome.feasible != bool(feasible):
        return f"it is {'' if outcome.feasible else 'in'}feasible, and the store says otherwise"
    return None
