"""Opening our SQLite files, whose headers say what they are."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from regal_env._exceptions import InputError
from regal_env._io.documents import check_version
from regal_env._io.files import PathLike, user_path

_WAIT_SECONDS = 600


@dataclass(frozen=True)
class StoreFormat:
    """One kind of store.

    Its journal is SQLite's default one, since a write-ahead log doesn't work on the network file
    systems of clusters.
    """

    content: str
    """What such a store is of, for messages."""
    application_id: bytes
    version: int
    schema: Path

    @contextmanager
    def connect(self, path: PathLike, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        """A connection, on which `with` makes a transaction.

        Args:
            create: make the store if there is none. Several processes may try at once.
        """
        file = user_path(path).absolute()
        if file.is_dir() or not (create or file.exists()):
            raise InputError(f"{path}: there is no such file")
        if create:
            file.parent.mkdir(parents=True, exist_ok=True)
        try:
            # A plain path, since SQLite refuses the URI of a Windows network (UNC) path.
            with closing(sqlite3.connect(file, timeout=_WAIT_SECONDS)) as db:
                if create and _is_empty(db):
                    self._create(db)
                if _mark(db, "application_id") != int.from_bytes(self.application_id):
                    raise InputError(f"{path}: this isn't a store of {self.content}")
                check_version("such stores", _mark(db, "user_version"), self.version, path)
                yield db
        except (sqlite3.Error, OverflowError) as error:
            raise InputError(f"{path}: can't use this as a store: {error}") from None

    def _create(self, db: sqlite3.Connection) -> None:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _is_empty(db):  # Unless another process got there first.
                # `executescript` would commit, and so give up the lock.
                for statement in self.schema.read_text("utf-8").split(";\n"):
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {int.from_bytes(self.application_id)}")
                db.execute(f"PRAGMA user_version = {self.version}")


def _mark(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _is_empty(db: sqlite3.Connection) -> bool:
    has_tables = db.execute("SELECT 1 FROM sqlite_master").fetchall()
    return not (has_tables or _mark(db, "application_id") or _mark(db, "user_version"))
