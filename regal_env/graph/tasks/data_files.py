"""The data files of a task, which `make_task_instances.py` and `find_best_known.py` write.

Each is a JSON object whose `entries` map `"SPLIT/GRAPH"` to a record, one on each line.

- `instances.json`: the graph's `digest` and, under a memory limit, its `peak` and `span`.
- `feasible-plans.json`: the `plan` that has that peak.
- `best-known.json`: the best `cost` found so far, the `command` that found it, and its `plan`.

The first two never change. Plans are in the form of `pack_steps`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regal_env._io.documents import check_version
from regal_env._io.files import write_atomic

FOLDER = Path(__file__).with_name("data")
FORMAT, VERSION = "regal-env-task-data", 1
INSTANCES, FEASIBLE_PLANS, BEST_KNOWN = "instances.json", "feasible-plans.json", "best-known.json"

DIGEST_LENGTH = 16

Entries = dict[str, dict[str, Any]]


def read_entries(path: Path) -> Entries:
    """Read the records of a data file."""
    document = json.loads(path.read_bytes())
    check_version(f"{FORMAT} files", document.get("version"), VERSION, path)
    entries: Entries = document["entries"]
    return entries


def write_entries(path: Path, entries: Mapping[str, Mapping[str, Any]]) -> None:
    """Write a data file atomically, with its records in the given order."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries.items())
    head = json.dumps({"format": FORMAT, "version": VERSION})[:-1]
    write_atomic(path, f'{head}, "entries": {{\n{lines}\n}}}}\n'.encode())
