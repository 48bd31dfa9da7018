"""The SQLite file that holds studies' runs."""

from pathlib import Path

from regal_env._io.sqlite import StoreFormat

FORMAT = StoreFormat(
    "studies' runs, as `bench` writes", b"RGLS", 1, Path(__file__).with_name("schema.sql")
)

open_store = FORMAT.connect

TITLE_PREFIX = "title: "
"""A row of `progress` whose `launch` starts with this holds a study's title, and no count."""
