"""The `models-v1` suite, whose graphs were imported by `scripts/data/make_models_suite.py`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from regal_env.graph.graph import Graph
from regal_env.graph.io.graph_file import load_graph
from regal_env.graph.suite_hardware import SUITE_HARDWARE
from regal_env.graph.suites.suite import Size, Suite, check_digest

NAME = "models-v1"
_FOLDER = Path(__file__).with_name(NAME)


class ModelSuite(Suite):
    """Real convolutional, transformer and recurrent networks, for inference and training.

    Attributes:
        entries: Each graph's metadata: its `name`, `kind`, `mode`, `about` text and sizes.
    """

    name = NAME

    def __init__(self) -> None:
        self.entries = json.loads((_FOLDER / "index.json").read_bytes())["graphs"]

    @property
    def names(self) -> Sequence[str]:
        return [entry["name"] for entry in self.entries]

    @property
    def largest(self) -> Size:
        return Size(*(max(entry[count] for entry in self.entries) for count in Size._fields))

    @property
    def hardware(self) -> Mapping[str, Any]:
        return dict(SUITE_HARDWARE[NAME])

    def hardware_examples(self) -> Sequence[Graph]:
        return []

    def _load(self, index: int) -> Graph:
        entry = self.entries[index]
        graph = load_graph(_FOLDER / f"{entry['name']}.pb.gz")
        return check_digest(replace(graph, name=f"{NAME}/{entry['name']}"), entry["digest"])
