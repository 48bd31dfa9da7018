"""Resolution of a `graphs` argument: a suite's name, one of its graphs, paths or `Graph`s."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from regal_env._io.files import PathLike, user_path
from regal_env.core.errors import InputError, did_you_mean
from regal_env.graph.graph import Graph
from regal_env.graph.io.graph_file import load_graph
from regal_env.graph.suite_hardware import hardware_of_suite
from regal_env.graph.suites import SUITES, SUITES_WITH_SPLITS, Suite, load_suite, synthetic
from regal_env.graph.suites.folder import FolderSuite
from regal_env.graph.suites.suite import Size, with_distinct_hardware

Graphs = Graph | PathLike | Iterable[Graph | PathLike]


class GraphList(Suite):
    """A suite of graphs that are already in memory.

    Args:
        graphs: The graphs.
        hardware: The `GraphProblem` keywords that all of them get.
        intended: The keywords that each graph is meant for. By default they are those of the
            bundled suite that it came from, or `hardware` if it came from none.
    """

    name = "these graphs"

    def __init__(
        self,
        graphs: Iterable[Graph],
        hardware: Mapping[str, Any] | None = None,
        intended: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._graphs, self._hardware = list(graphs), hardware or {}
        self._intended = intended
        self._names = [graph.name for graph in self._graphs]
        if not self._graphs:
            raise InputError("graphs is empty")

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def largest(self) -> Size:
        return Size.of(self._graphs)

    @property
    def hardware(self) -> Mapping[str, Any]:
        return self._hardware

    def intended_hardware(self, index: int) -> Mapping[str, Any]:
        if self._intended is not None:
            return self._intended[index]
        bundled = hardware_of_suite(self._graphs[index])
        return self._hardware if bundled is None else bundled

    def hardware_examples(self) -> Sequence[Graph]:
        return with_distinct_hardware(self._graphs)

    def _load(self, index: int) -> Graph:
        return self._graphs[index]


def resolve_graphs(graphs: Graphs = synthetic.NAME, split: str = "train") -> Suite:
    """Convert an environment's `graphs` and `split` arguments to a suite.

    Args:
        graphs: A suite or its name, a name such as `"synthetic-v1/test"` or
            `"models-v1/unet-train"`, a file, a folder, a `Graph`, or a list of those. A string that
            starts with a suite's name refers to that suite, unless it is the path of a file.
        split: The split of a suite that has splits, or of a folder that has a subfolder per split.

    Returns:
        The graphs, with the hardware of any bundled suite that was named.
    """
    if isinstance(graphs, str) and graphs in SUITES:
        return load_suite(graphs, split)
    if isinstance(graphs, str) and graphs.split("/")[0] in SUITES and not Path(graphs).is_file():
        found = _part_of_suite(graphs)
    elif isinstance(graphs, str | os.PathLike):
        if user_path(graphs).is_dir():
            return FolderSuite(Path(graphs), split)
        if not user_path(graphs).exists():
            raise InputError(f"{graphs}: no such file or folder.{did_you_mean(graphs, SUITES)}")
        found = GraphList([load_graph(graphs)])
    elif isinstance(graphs, Suite):
        found = graphs
    elif isinstance(graphs, Graph):
        found = GraphList([graphs])
    elif isinstance(graphs, Iterable) and not hasattr(graphs, "edges"):
        parts = [resolve_graphs(entry) for entry in graphs]
        hardware = {name: value for part in parts for name, value in part.hardware.items()}
        intended = [part.intended_hardware(index) for part in parts for index in range(len(part))]
        found = GraphList((graph for part in parts for graph in part), hardware, intended)
    else:
        raise InputError(
            f"graphs are given as names, files, folders or Graph values, not {graphs!r:.80}. "
            "from_networkx, from_torch and from_onnx make a Graph"
        )
    if split != "train":
        raise InputError(f"split={split!r} chooses within a suite or a folder of splits only")
    return found


def has_splits(graphs: Graphs) -> bool:
    """Return whether `split` applies, as it does to `"synthetic-v1"` and to folders."""
    if isinstance(graphs, str) and graphs.split("/")[0] in SUITES:
        return graphs in SUITES_WITH_SPLITS
    return isinstance(graphs, str | os.PathLike) and user_path(graphs).is_dir()


def resolve_graph(graph: Graph | PathLike) -> Suite:
    """Return a suite of one graph. A name such as `"models-v1/unet-train"` brings its hardware."""
    found = resolve_graphs(graph)
    if not isinstance(found, GraphList):
        example = f"{found.name}/{found.names[0]}"
        raise InputError(f"{graph} is a set of graphs; name one, such as {example}")
    return found


def _part_of_suite(text: str) -> Suite:
    name, *rest = text.rstrip("/").split("/")
    suite = load_suite(name, *[rest.pop(0)] if name in SUITES_WITH_SPLITS and rest else [])
    return GraphList([suite["/".join(rest)]], suite.hardware) if rest else suite
