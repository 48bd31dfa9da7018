"""Where environments get their graphs: the generator, files, a folder, or `Graph` values."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

from regal_env.core.errors import InputError, did_you_mean, unknown_name
from regal_env.core.files import PathLike
from regal_env.graph.generator import generate_graph
from regal_env.graph.graph import Graph
from regal_env.graph.graph_file import GRAPH_SUFFIXES, load_graph

Graphs = Graph | PathLike | Iterable[Graph | PathLike]

SYNTHETIC = "synthetic"
SPLIT_SIZES = {"train": 10_000, "validation": 1_000, "test": 1_000}


@dataclass(frozen=True)
class SyntheticGraphs(Sequence[Graph]):
    """A split of the generator's graphs, unfiltered, each made from its own seed when asked for."""

    split: str = "train"

    def __post_init__(self) -> None:
        if self.split not in SPLIT_SIZES:
            raise unknown_name("split", self.split, SPLIT_SIZES)

    def __len__(self) -> int:
        return SPLIT_SIZES[self.split]

    @overload
    def __getitem__(self, index: int) -> Graph: ...
    @overload
    def __getitem__(self, index: slice) -> list[Graph]: ...
    def __getitem__(self, index: int | slice) -> Graph | list[Graph]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        # Three words, the last not zero: NumPy pads shorter seeds with zeros, so no seed of one or
        # two words, which is what `generate` uses, can give a graph of a split.
        seed = (chosen, 0, 1 + list(SPLIT_SIZES).index(self.split))
        return generate_graph(seed, name=f"{SYNTHETIC}/{self.split}/{chosen}")


def resolve_graphs(graphs: Graphs = SYNTHETIC, split: str = "train") -> Sequence[Graph]:
    """The graphs that an environment's `graphs` and `split` arguments stand for."""
    if isinstance(graphs, SyntheticGraphs):
        return graphs
    if isinstance(graphs, str) and graphs == SYNTHETIC:
        return SyntheticGraphs(split)
    if split != "train":
        raise InputError(f"split={split!r} chooses among the {SYNTHETIC} graphs, not among yours")
    given = (
        list(graphs) if isinstance(graphs, Iterable) and not isinstance(graphs, str) else [graphs]
    )
    if not given:
        raise InputError("graphs is empty")
    return [graph for entry in given for graph in _load(entry)]


def _load(entry: object) -> list[Graph]:
    if isinstance(entry, Graph):
        return [entry]
    if not isinstance(entry, str | os.PathLike):
        raise InputError(f"graphs are given as files, folders or Graph values, not {entry!r}")
    path = Path(entry)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.{did_you_mean(entry, [SYNTHETIC])}")
    if not path.is_dir():
        return [load_graph(path)]
    # Hidden files, such as the `._` twins that macOS leaves, are not the user's graphs.
    files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
    graphs = [load_graph(file) for file in files if file.name.lower().endswith(GRAPH_SUFFIXES)]
    if not graphs:
        raise InputError(f"{path}: no file in this folder ends in {', '.join(GRAPH_SUFFIXES)}")
    return graphs
