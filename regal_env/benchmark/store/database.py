"""The format of the SQLite file that stores studies' runs."""

from pathlib import Path

from regal_env._io.sqlite import StoreFormat

FORMAT = StoreFormat(
    "studies' runs, as `bench` writes", b"RGLS", 1, Path(__file__).with_name("schema.sql")
)

open_store = FORMAT.connect

TITLE_PREFIX = "title: "
"""A study's title is stored in a `progress` row whose `launch` is this prefix plus the title."""
