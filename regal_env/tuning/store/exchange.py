"""Exports: a store's measurements as JSON, to send to other people.

They hold no logs and no source, where the names of users, hosts and folders would be.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any

from regal_env._io.documents import parse_json, read_document
from regal_env._io.files import PathLike, check_json_name, decode, read_whole, write_packed
from regal_env.tuning.store.database import Contents
from regal_env.tuning.store.records import Case, Entry

FORMAT = "regal-env-measurements"
VERSION = 1


@dataclass(frozen=True)
class _Part:
    case: Case
    measurements: list[Entry]

    def __post_init__(self) -> None:
        for entry in self.measurements:
            if entry.config.keys() != self.case.values.keys():
                raise ValueError(
                    f"{entry.config} doesn't have the parameters {[*self.case.values]}"
                )


@dataclass(frozen=True)
class _Export:
    cases: list[_Part]


def write_export(path: PathLike, contents: Contents) -> int:
    """Returns the number of measurements. A name that ends in `.gz` is gzipped."""
    check_json_name(path)
    cases = [
        {"case": asdict(case), "measurements": [_public(entry) for entry in entries]}
        for case, entries in contents
    ]
    write_packed(path, json.dumps({"format": FORMAT, "version": VERSION, "cases": cases}).encode())
    return sum(len(entries) for _, entries in contents)


def _public(entry: Entry) -> dict[str, Any]:
    return {name: value for name, value in vars(entry).items() if name != "message"}


def load_export(path: PathLike) -> Contents:
    name = str(path)
    return read_export(name, parse_json(name, decode(name, read_whole(path))))


def read_export(name: str, document: Any) -> Contents:
    export = read_document(name, document, _Export, format_name=FORMAT, version=VERSION)
    return [(part.case, part.measurements) for part in export.cases if part.measurements]
