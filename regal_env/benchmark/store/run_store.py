"""Writing a study's runs to a store, and finding out which runs the store still lacks."""

import shlex
import sqlite3
import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from regal_env.benchmark.config.agents import StudyAgent
from regal_env.benchmark.config.mpi_launch import MpiLaunch
from regal_env.benchmark.config.problems import StudyProblem
from regal_env.benchmark.config.study import Study
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.database import (
    TITLE_PREFIX,
    WITH_BASELINES,
    WITH_TIME_LIMITS,
    has_baselines,
    has_time_limits,
    migrate,
    open_store,
)
from regal_env.benchmark.store.runs import Baseline, Job, RunRecord
from regal_env.core.errors import InputError
from regal_env.core.family import find_family

_KEY = ("problem", "instance", "agent", "budget", "seed", "launch", "copy")
_VALUES = ("position", "agent_digest", "finished_at", *RunRecord._fields[:-1])
_INSERT_BASELINE = (
    f"INSERT OR REPLACE INTO baselines (problem, instance, {', '.join(Baseline._fields)}) "
    f"VALUES (?, ?{', ?' * len(Baseline._fields)})"
)
_WRITE_FAILURES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class StoreWriteError(InputError):
    """A store couldn't be written, for example on a full disk. Its earlier runs are intact."""


class ChangedAgentWarning(UserWarning):
    """An agent's code or model has changed since its stored runs were made."""


@contextmanager
def open_run_store(path: Path, study: Study) -> Iterator["RunStore"]:
    """Open or create a store for writing, under an exclusive file lock.

    The operating system releases the lock if the process is killed.
    """
    if path.is_dir():
        raise InputError(f"{path}: this is a folder, and a store is a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock((file := path.resolve()).with_name(f".{file.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{path}: another study is writing to this store. Under mpirun, add --mpi"
        ) from None
    try:
        with open_store(path, create=True) as db:
            try:
                yield RunStore(db, path, study)
            except sqlite3.OperationalError as error:
                # The low byte of an extended result code is the primary one.
                if error.sqlite_errorcode & 0xFF not in _WRITE_FAILURES:
                    raise
                raise StoreWriteError(
                    f"{path}: can't write to this store ({error}). The runs that it holds are "
                    "kept. If the disk is full, make room, and the same command resumes the study"
                ) from None
    finally:
        lock.release()


class RunStore:
    """A store that is open for writing one study's runs.

    Creating it records the study's problems, agents and MPI launches, and checks that their labels
    and digests agree with the runs that are already stored. A store is migrated only as far as its
    content requires, so that earlier releases can read as many stores as possible.
    """

    def __init__(self, db: sqlite3.Connection, path: Path, study: Study) -> None:
        self._db, self._path, self._study = db, path, study
        with db:
            self._problems = {
                problem: self._upsert("problems", problem, "folder", str(study.folder))
                for problem in study.instances
            }
            self._agents = {
                agent: self._upsert("agents", agent, "reads_costs", agent.reads_costs)
                for agent in study.agents
            }
            self._check_labels()
            self._check_digests()
            if any(case.max_seconds for case in study.cases):
                migrate(db, WITH_TIME_LIMITS)
            for launch in filter(None, study.by_launch()):
                db.execute(
                    "INSERT OR IGNORE INTO launches (id, flags, ranks, split) VALUES (?, ?, ?, ?)",
                    (launch.id, shlex.join(launch.flags), launch.ranks, launch.split),
                )
        self._prepare_statements()

    def _prepare_statements(self) -> None:
        self._has_time_limits = has_time_limits(self._db)
        key = (*_KEY, "max_seconds") if self._has_time_limits else _KEY
        matches, columns = " AND ".join(f"{name} = ?" for name in key), (*key, *_VALUES)
        self._select = f"SELECT id, status, agent_digest FROM runs WHERE {matches}"
        self._insert = (
            f"INSERT INTO runs ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        )

    def _upsert(
        self, table: str, new: StudyProblem | StudyAgent, column: str, value: object
    ) -> int:
        """Insert or update a problem or an agent, and return its id. Relabelling keeps its runs."""
        self._db.execute(
            f"INSERT INTO {table} (definition, label, {column}) VALUES (?, ?, ?) "
            f"ON CONFLICT (definition) DO UPDATE SET label = excluded.label, {column} = ?",
            (new.definition, new.label, value, value),
        )
        query = f"SELECT id FROM {table} WHERE definition = ?"
        return int(self._db.execute(query, (new.definition,)).fetchone()[0])

    def _check_labels(self) -> None:
        for kind, ids in (("problem", self._problems), ("agent", self._agents)):
            labels = {each.label: number for each, number in ids.items()}
            for number, label, definition in self._db.execute(
                f"SELECT id, label, definition FROM {kind}s WHERE id IN (SELECT {kind} FROM runs)"
            ):
                if labels.get(label, number) != number:
                    raise InputError(
                        f"{self._path} has runs of another {kind} with the label {label!r}: "
                        f"{definition}. Choose another label, or another store"
                    )

    def _check_digests(self) -> None:
        for problem, digests in self._study.digests.items():
            for name, digest in self._db.execute(
                "SELECT DISTINCT instance, digest FROM runs WHERE problem = ? AND digest NOT NULL",
                (self._problems[problem],),
            ):
                if digests.get(name, digest) != digest:
                    raise InputError(
                        f"{name}, of {problem.label}, has changed since the runs in {self._path} "
                        "were made. Choose another store"
                    )

    def prepare_runs(self, *, retry: bool, redo: Collection[str]) -> dict[MpiLaunch | None, int]:
        """Delete the runs that are to be repeated, and count the runs left for each MPI launch."""
        remaining: dict[MpiLaunch | None, int] = {}
        changed: Counter[str] = Counter()
        with self._db as db:
            for launch, cases in self._study.by_launch().items():
                remaining[launch] = 0
                for job in self._study.jobs(cases):
                    found = self._find(launch, job)
                    if found and (job.agent.label in redo or (retry and found[1] != runs.OK)):
                        db.execute("DELETE FROM runs WHERE id = ?", found[:1])
                    elif found:
                        changed[job.agent.label] += found[2] != job.agent.digest
                        continue
                    remaining[launch] += 1
            db.execute("DELETE FROM progress WHERE study = ?", (self._study.name,))
            rows = {_launch_id(launch): count for launch, count in remaining.items()}
            if self._study.title:
                rows[TITLE_PREFIX + self._study.title] = 0
            db.executemany(
                "INSERT INTO progress VALUES (?, ?, ?)",
                [(self._study.name, *row) for row in rows.items()],
            )
            db.execute(
                "UPDATE launches SET seconds = 0, sittings = 0 "
                "WHERE id NOT IN (SELECT launch FROM runs)"
            )
        for label, count in (+changed).items():
            warnings.warn(
                f"the code or the model of {label} has changed since {count:,} of its stored "
                f"runs were made. They are kept: --redo {shlex.quote(label)} makes them again",
                ChangedAgentWarning,
                stacklevel=3,
            )
        return remaining

    def pending(self, launch: MpiLaunch | None, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield the jobs whose runs aren't stored yet."""
        return (job for job in jobs if not self._find(launch, job))

    def requesting_baselines(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield the jobs. The first on each instance without a stored baseline computes one."""
        query = "SELECT problem, instance FROM baselines WHERE message = ''"
        known = set(self._db.execute(query).fetchall() if has_baselines(self._db) else ())
        numbers = {
            problem: number
            for problem, number in self._problems.items()
            if find_family(problem.family).baseline_agent and not problem.is_live
        }
        for job in jobs:
            if (
                job.problem in numbers
                and (key := (numbers[job.problem], job.instance)) not in known
            ):
                known.add(key)
                yield job._replace(needs_baseline=True)
            else:
                yield job

    def count_failed(self) -> int:
        """Count this study's failed runs, ignoring those of other studies in the store."""
        found = (
            self._find(launch, job)
            for launch, cases in self._study.by_launch().items()
            for job in self._study.jobs(cases)
        )
        return sum(row is not None and row[1] != runs.OK for row in found)

    def record_launch_start(self, launch: MpiLaunch | None) -> None:
        """Count one more start of an MPI launch, so that reports can flag a resumed one."""
        with self._db as db:
            db.execute(
                "UPDATE launches SET sittings = sittings + 1 WHERE id = ?", (_launch_id(launch),)
            )

    def add(
        self, launch: MpiLaunch | None, finished: list[tuple[Job, RunRecord]], seconds: float
    ) -> None:
        """Store runs in one transaction, and add `seconds` to their MPI launch's wall time."""
        with self._db as db:
            for job, record in finished:
                listing = (record.versions,)
                db.execute("INSERT OR IGNORE INTO versions (listing) VALUES (?)", listing)
                versions = db.execute("SELECT id FROM versions WHERE listing = ?", listing)
                stored = record._replace(versions=versions.fetchone()[0])
                metadata = (job.position, job.agent.digest, time.time())
                db.execute(self._insert, (*self._key(launch, job), *metadata, *stored[:-1]))
                if record.baseline:
                    self._add_baseline(job, record.baseline)
            db.execute(
                "UPDATE launches SET seconds = seconds + ? WHERE id = ?",
                (seconds, _launch_id(launch)),
            )
            db.execute(
                "UPDATE progress SET remaining = remaining - ? WHERE study = ? AND launch = ?",
                (len(finished), self._study.name, _launch_id(launch)),
            )

    def _add_baseline(self, job: Job, baseline: Baseline) -> None:
        if not has_baselines(self._db):
            migrate(self._db, WITH_BASELINES)
            self._prepare_statements()
        self._db.execute(_INSERT_BASELINE, (self._problems[job.problem], job.instance, *baseline))

    def _find(self, launch: MpiLaunch | None, job: Job) -> tuple[int, str, str] | None:
        """Return the id, status and agent digest of a job's stored run, if there is one."""
        return next(iter(self._db.execute(self._select, self._key(launch, job)).fetchall()), None)

    def _key(self, launch: MpiLaunch | None, job: Job) -> tuple[object, ...]:
        problem, agent = self._problems[job.problem], self._agents[job.agent]
        # A missing limit is stored as 0, because a UNIQUE constraint treats all NULLs as distinct.
        key = problem, job.instance, agent, job.budget or 0, job.seed, _launch_id(launch), job.copy
        return (*key, job.max_seconds or 0) if self._has_time_limits else key


def _launch_id(launch: MpiLaunch | None) -> str:
    return launch.id if launch else ""
