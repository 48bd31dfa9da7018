"""The `models-v2` suite, whose graphs were imported by `scripts/data/make_models_v2_suite.py`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from regal_env.core.errors import InputError, unknown_name
from regal_env.graph.graph import Graph
from regal_env.graph.suite_hardware import SUITE_HARDWARE
from regal_env.graph.suites import packed
from regal_env.graph.suites.suite import Size, Suite, check_digest

NAME = "models-v2"
FOLDER = Path(__file__).with_name(NAME)


class ModelFamilySuite(Suite):
    """Real networks of 100 to 5,000 ops, for inference and training, split by architecture family.

    Attributes:
        split: `"train"`, `"validation"` or `"test"`.
        entries: Each graph's metadata, which is available without reading the graph: its `name`,
            `family`, `kind`, `mode`, `about` text and `settings`; its numbers of `ops`, `tensors`,
            `edges` and `parameters`; its `weight_bytes`; the `total_cost` of its ops in
            microseconds; its `digest`; and the `sha256` hash of its file.
    """

    splits = ("train", "validation", "test")

    def __init__(self, split: str = "train") -> None:
        if split not in self.splits:
            _reject_misplaced_graph(split)
            raise unknown_name(f"{NAME} split", split, self.splits)
        self.split = split
        self.name = f"{NAME}/{split}"
        self.entries: list[dict[str, Any]] = [
            entry | {"settings": dict(entry["settings"])} for entry in _read_index()[split]
        ]
        self._names = [entry["name"] for entry in self.entries]

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def largest(self) -> Size:
        return Size(*(max(entry[count] for entry in self.entries) for count in Size._fields))

    @property
    def hardware(self) -> Mapping[str, Any]:
        return dict(SUITE_HARDWARE[NAME])

    def hardware_examples(self) -> Sequence[Graph]:
        return []

    def _unknown_graph(self, name: str) -> InputError:
        _reject_misplaced_graph(name)
        return super()._unknown_graph(name)

    def draw(self, index: int) -> Graph:
        entry = self.entries[index]
        name, data = self._read(entry)
        return Graph.deferred(
            partial(_checked_graph, data, name, entry["digest"]),
            arrays=packed.unpack_arrays(data),
            name=name,
            digest=entry["digest"],
            num_edges=entry["edges"],
        )

    def _load(self, index: int) -> Graph:
        graph = self.draw(index)
        _ = graph.ops
        return graph

    def _read(self, entry: Mapping[str, Any]) -> tuple[str, bytes]:
        """Return a graph's full name and the contents of its file, after checking their hash."""
        name, path = f"{self.name}/{entry['name']}", FOLDER / self.split / f"{entry['name']}.npz"
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"{name} can't be read: {error}. The installation may be damaged"
            ) from error
        if hashlib.sha256(data).hexdigest() != entry["sha256"]:
            raise InputError(
                f"{name} isn't the graph that was published: {path} has another SHA-256 hash than "
                "the suite's index lists. The installation may be damaged"
            )
        return name, data


def _reject_misplaced_graph(name: object) -> None:
    """Raise an `InputError` with a graph's full name, if any split has a graph of this name."""
    for split, entries in _read_index().items():
        if any(entry["name"] == name for entry in entries):
            raise InputError(f"{name} is a graph of the {split} split: {NAME}/{split}/{name}")


def _checked_graph(data: bytes, name: str, digest: str) -> Graph:
    return check_digest(packed.unpack(data, name), digest)


@cache
def _read_index() -> Any:
    return json.loads((FOLDER / "index.json").read_bytes())["splits"]
