"""The store's SQLite file."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from regal_env._io.files import PathLike, user_path
from regal_env._io.sqlite import StoreFormat
from regal_env.tuning.measure.measurement import Sample, Status
from regal_env.tuning.store.records import Case, Entry
from regal_env.tuning.store.selection import Selection

FORMAT = StoreFormat("regal-env's measurements", b"RGLM", 1, Path(__file__).with_name("schema.sql"))

Contents = list[tuple[Case, list[Entry]]]


class Database:
    """Measurements in an SQLite file, which several processes can write to at once.

    Each call is one transaction on a connection of its own. So a store can be pickled and forked,
    and a process that is killed leaves it whole.

    Args:
        create: make the file if there is none.
    """

    def __init__(self, path: PathLike, *, create: bool = False) -> None:
        with FORMAT.connect(path, create=create):
            self.path = user_path(path).absolute()

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with FORMAT.connect(self.path) as db, db:
            # A writer that began as a reader could fail at once, where this waits.
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db

    def add(self, contents: Iterable[tuple[Case, Iterable[Entry]]]) -> int:
        """Add the entries that the store lacks, all or none. Returns how many there were."""
        added = 0
        with self._transaction(write=True) as db:
            for case, entries in contents:
                _insert_case(db, case, "IGNORE")
                added += sum(_insert_entry(db, case.id, entry) for entry in entries)
        return added

    def describe(self, case: Case) -> None:
        """Add a case, or bring its features, parameter values and reference up to date."""
        with self._transaction(write=True) as db:
            _insert_case(db, case, "REPLACE")

    def cases(self) -> list[Case]:
        """The cases that have measurements."""
        with self._transaction() as db:
            rows = db.execute(
                "SELECT * FROM cases WHERE EXISTS "
                "(SELECT 1 FROM measurements WHERE case_id = cases.id) "
                "ORDER BY kernel, size, source, device, id"
            ).fetchall()
        return [Case(*row[1:-3], *map(json.loads, row[-3:])) for row in rows]

    def entries(self, case: Case, config: Mapping[str, Any] | None = None) -> list[Entry]:
        """A case's measurements, or one configuration's, oldest first."""
        where, values = "case_id = ?", [case.id]
        if config is not None:
            where, values = f"{where} AND config = ?", [*values, config_key(config)]
        with self._transaction() as db:
            rows = db.execute(
                f"SELECT * FROM measurements WHERE {where} ORDER BY at, number", values
            ).fetchall()
            sample_rows = db.execute(
                "SELECT samples.* FROM measurements JOIN samples ON measurement = number "
                f"WHERE {where} ORDER BY measurement, launch",
                values,
            ).fetchall()
        samples = defaultdict(list)
        for number, _, *sample in sample_rows:
            samples[number].append(Sample(*sample))
        return [_entry(row, tuple(samples[number])) for number, _, *row in rows]

    def contents(self, selection: Selection | None = None) -> Contents:
        """Every case with its measurements, or the selected ones, of which there must be one."""
        cases = selection.choose(str(self), self.cases()) if selection else self.cases()
        return [(case, self.entries(case)) for case in cases]

    def __str__(self) -> str:
        return self.path.name


def config_key(config: Mapping[str, Any]) -> str:
    """The same text for equal configurations, though one has 2.0 where another has 2."""
    whole = {name: int(v) for name, v in config.items() if isinstance(v, float) and v.is_integer()}
    return json.dumps({**config, **whole}, sort_keys=True)


def _entry(row: list[Any], samples: tuple[Sample, ...]) -> Entry:
    name, config, at, status, cut_short, *plain, retry = row
    entry = Entry(name, json.loads(config), at, Status(status), samples, bool(cut_short), *plain)
    return replace(entry, retry=True) if retry else entry


def _insert_case(db: sqlite3.Connection, case: Case, on_conflict: str) -> None:
    *key, features, values, reference = astuple(case)
    row = (case.id, *key, *map(json.dumps, (features, values, reference)))
    db.execute(f"INSERT OR {on_conflict} INTO cases VALUES (?,?,?,?,?,?,?,?,?,?,?)", row)


def _insert_entry(db: sqlite3.Connection, case_id: str, e: Entry) -> bool:
    row = (case_id, e.id, config_key(e.config), e.at, e.status.value, e.cut_short, e.local_memory)
    inserted = db.execute(
        "INSERT INTO measurements VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?,?,?) "
        "ON CONFLICT (id) DO NOTHING",
        (*row, e.program, e.check, e.timeout, e.cutoff, e.message, e.retry),
    )
    if inserted.rowcount:
        db.executemany(
            "INSERT INTO samples VALUES (?,?,?,?,?,?,?)",
            [(inserted.lastrowid, launch, *sample) for launch, sample in enumerate(e.samples)],
        )
    return bool(inserted.rowcount)
