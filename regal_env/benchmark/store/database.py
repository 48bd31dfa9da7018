"""The format of the SQLite file that stores studies' runs."""

import sqlite3
from pathlib import Path

from regal_env._io.sqlite import StoreFormat

FORMAT = StoreFormat(
    "studies' runs, as `bench` writes", b"RGLS", 2, Path(__file__).with_name("schema.sql")
)

open_store = FORMAT.connect

TITLE_PREFIX = "title: "
"""A study's title is stored in a `progress` row whose `launch` is this prefix plus the title."""


def has_time_limits(db: sqlite3.Connection) -> bool:
    """Return whether a store has version 2, in which runs have the column `max_seconds`."""
    return bool(db.execute("PRAGMA user_version").fetchone()[0] >= 2)


def add_time_limits(db: sqlite3.Connection) -> None:
    """Migrate a store from version 1 to version 2, within the caller's transaction."""
    # `executescript` would commit first.
    for statement in Path(__file__).with_name("version_2.sql").read_text("utf-8").split(";\n"):
        db.execute(statement)
