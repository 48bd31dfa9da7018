"""Validating a store, by evaluating its solutions again."""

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
from regal_env.benchmark.config.problems import Instance, InstanceSet, StudyProblem
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.database import open_store
from regal_env.core.errors import InputError
from regal_env.core.family import Family

_RUNS = """
SELECT instance, runs.id, label, digest, solution, cost, feasible
FROM runs JOIN agents ON agent = agents.id WHERE problem = ? AND status = 'ok' ORDER BY instance
"""


@dataclass
class ValidationResult:
    """What `validate_runs` found.

    Attributes:
        valid: The number of runs whose solution has the stored cost and feasibility.
        live: The number of runs that were timed on a device, and so can't be checked.
        wrong: A message for each run that doesn't match.
    """

    valid: int = 0
    live: int = 0
    wrong: list[str] = field(default_factory=list)


def validate_runs(store: PathLike, *, folder: PathLike | None = None) -> ValidationResult:
    """Evaluate each stored solution again, and compare the outcome with the stored one.

    Plans are simulated again, and replayed configurations are looked up again in their recordings.

    Args:
        store: The SQLite file that `run_study` or `regal-env bench` wrote.
        folder: The folder that the study's paths are relative to, if its files have moved.

    Returns:
        The counts `valid` and `live` (timed on a device, and so not checked), and the list `wrong`,
            with a message for each run that doesn't match.

    Raises:
        InputError: If the store or one of its problems can't be opened.
    """
    if folder is not None and not user_path(folder).is_dir():
        raise InputError(f"{folder}: there is no such folder")
    result = ValidationResult()
    with open_store(store) as db:
        for number, definition, label, original_folder in db.execute(
            "SELECT * FROM problems"
        ).fetchall():
            problem, rows = StudyProblem.from_store(definition, label), db.execute(_RUNS, (number,))
            if problem.is_live:
                result.live += sum(1 for _ in rows)
                continue
            # The original folder may be missing here, which doesn't matter for bundled suites.
            with chdir(
                user_path(folder)
                if folder
                else (original_folder if Path(original_folder).is_dir() else ".")
            ):
                for mismatch in _check_runs(problem, rows):
                    result.valid += mismatch is None
                    result.wrong += [mismatch] if mismatch else []
    return result


def _check_runs(problem: StudyProblem, rows: sqlite3.Cursor) -> Iterator[str | None]:
    """Yield None for each of a problem's runs that is valid, and a message for each other one."""
    instances, positions = InstanceSet(problem), None
    for name, group in itertools.groupby(rows, itemgetter(0)):
        try:
            positions = positions or {each: at for at, each in enumerate(instances.loader.names)}
            if name not in positions:
                raise InputError(f"{name} is no longer there")
            instance = instances.open(positions[name])
        except InputError as error:
            raise InputError(
                f"can't open {problem.label}: {error}. If its files have moved, name their folder"
            ) from None
        for _, run, agent, *stored in group:
            mismatch = _find_mismatch(instances.family, instance, *stored)
            yield mismatch and f"run {run}, of {agent} on {name} of {problem.label}: {mismatch}"


def _find_mismatch(
    family: Family, instance: Instance, digest: str, packed: bytes, cost: float, feasible: Any
) -> str | None:
    if digest != instance.digest:
        return "the instance has changed since"
    try:
        outcome = family.reevaluate(instance.problem, runs.unpack_solution(family, packed))
    except InputError as error:
        return str(error)
    if not math.isclose(outcome.cost, cost, rel_tol=1e-12):
        return f"it costs {outcome.cost}, and the store says {cost}"
    if outcome.feasible != bool(feasible):
        return f"it is {'' if outcome.feasible else 'in'}feasible, and the store says otherwise"
    return None
