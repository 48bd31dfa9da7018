"""The costs that a problem's runs are compared with: bounds, best known costs and a baseline."""

import sqlite3
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from regal_env.benchmark.config.problems import InstanceSet, StudyProblem
from regal_env.benchmark.execution.baseline import compute_baseline
from regal_env.benchmark.store.database import has_baselines
from regal_env.benchmark.store.runs import Baseline
from regal_env.core.errors import InputError, RegalError, pluralize
from regal_env.core.family import find_family

StoredBaselines = Mapping[tuple[str, str], Baseline]
"""One problem's baselines, by the instance's name and digest."""

_BASELINES = f"""
SELECT definition, instance, {", ".join(Baseline._fields)}
FROM baselines JOIN problems ON problem = problems.id
"""
_NUMBERS = ("tight_bound", "cost", "evaluations", "seconds")
_MAX_CAUSE = 200


@dataclass(frozen=True)
class References:
    """What a problem's runs are compared with.

    Attributes:
        agent: The name of the family's baseline agent, or None if it has none.
        table: A row for each instance, by name, with `best_known` and the fields of `Baseline`.
            What is unknown is NaN.
        notes: Sentences that say what is missing, and why.
    """

    agent: str | None
    table: pd.DataFrame
    notes: list[str]


def read_baselines(db: sqlite3.Connection) -> dict[str, dict[tuple[str, str], Baseline]]:
    """Read a store's baselines, by the problem's definition."""
    found: dict[str, dict[tuple[str, str], Baseline]] = {}
    for definition, instance, *values in db.execute(_BASELINES) if has_baselines(db) else ():
        found.setdefault(definition, {})[instance, values[0]] = Baseline(*values)
    return found


def find_references(
    problem: StudyProblem, folder: Path, runs: pd.DataFrame, stored: StoredBaselines
) -> References:
    """Look up the best known costs, and compute the baselines that the store lacks.

    Args:
        problem: The problem.
        folder: The folder that its paths are relative to. A bundled suite doesn't need it.
        runs: Its rows of the results.
        stored: Its baselines in the store.

    Returns:
        The references. An instance that can't be opened is mentioned in their notes.
    """
    digests = runs.groupby("instance", sort=False)["digest"].first().fillna("")
    names = [str(name) for name in digests.index]
    agent = None if problem.is_live else find_family(problem.family).baseline_agent
    found = {name: stored.get((name, digests[name])) for name in names}
    notes: list[str] = []
    best_known: Mapping[str, float] = {}
    with chdir(folder if folder.is_dir() else "."), warnings.catch_warnings(action="ignore"):
        instances = InstanceSet(problem)
        if agent:
            missing = {name: digests[name] for name, each in found.items() if each is None}
            found |= _compute_baselines(instances, missing)
        try:
            best_known = instances.loader.best_known(names)
        except (RegalError, OSError) as error:
            notes.append(f"The best known costs can't be read: {_cause(str(error))}.")
    rows = [found[name] or Baseline("") for name in names]
    table = pd.DataFrame(rows, index=names).astype(dict.fromkeys(_NUMBERS, float))
    table = table.assign(
        feasible=table["feasible"].astype(bool), best_known=pd.Series(best_known, dtype=float)
    )
    if agent and len(lacking := table[table["cost"].isna()]):
        what = f"{agent} and the tight bound are" if lacking["tight_bound"].isna().all() else None
        cause = Counter(lacking["message"]).most_common(1)[0][0]
        notes.append(
            f"{what or f'{agent} is'} missing for {len(lacking):,} of "
            f"{pluralize(len(names), 'instance')}: {_cause(cause)}."
        )
    return References(agent, table, notes)


def _compute_baselines(
    instances: InstanceSet, digests: Mapping[str, str]
) -> Iterator[tuple[str, Baseline]]:
    """Yield the baseline of each instance that is still as its runs found it, or else the cause."""
    positions: dict[str, int] = {}
    if digests:
        with suppress(RegalError, OSError):
            positions = {name: at for at, name in enumerate(instances.loader.names)}
    for name, digest in digests.items():
        try:
            if name not in positions:
                raise InputError(
                    f"{name} is no longer available. If its file has moved, name the new folder"
                )
            instance = instances.open(positions[name])
            with instance.problem:
                if digest and digest != instance.digest:
                    raise InputError(f"{name} has changed since its runs were made")
                yield name, compute_baseline(instances.family, instance)
        except (RegalError, OSError) as error:
            yield name, Baseline(digest, message=str(error))


def _cause(message: str) -> str:
    return message.partition("\n")[0][:_MAX_CAUSE].rstrip(".")
