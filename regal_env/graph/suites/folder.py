"""A suite that reads a folder of graph files, including one laid out like REGAL's data set."""

import pickle
import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from regal_env._io.files import user_path
from regal_env.core.errors import InputError, unknown_name
from regal_env.graph.graph import Graph
from regal_env.graph.io.graph_file import READABLE_SUFFIXES, load_graph
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.suite import Size, Suite

_DATA_SET_FILE = re.compile(r"graph_-?\d{6,}\..+")


def split_folder(split: str) -> str:
    """Return the name of a split's folder in REGAL's data set."""
    return "valid" if split == "validation" else split


def data_set_file(topology: int, suffix: str) -> str:
    """Return the name that REGAL's data set gives the file of a graph with this topology hash."""
    return f"graph_{topology}.{suffix}"


class FolderSuite(Suite):
    """The graph files in a folder or in a split's subfolder. Each is parsed once, on first use."""

    def __init__(self, folder: Path, split: str = "train") -> None:
        self.folder = _choose_folder(user_path(folder), split).absolute()
        self.name = str(folder)
        self._names = _graph_files(self.folder)
        if not self._names:
            raise InputError(
                f"{self.folder}: no file in this folder ends in {', '.join(READABLE_SUFFIXES)}"
            )
        # Compression cuts a graph's memory twentyfold, and REGAL's data set has 12,000 graphs.
        self._compressed: dict[int, bytes] = {}

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @cached_property
    def largest(self) -> Size:
        """The maximum op, tensor and edge counts.

        If the files are named as in REGAL's data set, they are assumed to be as small as its
        graphs, and only the largest file is read to check that.
        """
        if not all(map(_DATA_SET_FILE.fullmatch, self._names)):
            return Size.of(self)
        longest = max(self._names, key=lambda name: (self.folder / name).stat().st_size)
        return Size(*map(max, synthetic.SIZE, Size.of([self[longest]])))

    def _load(self, index: int) -> Graph:
        if index in self._compressed:
            graph: Graph = pickle.loads(zlib.decompress(self._compressed[index]))
        else:
            graph = load_graph(self.folder / self._names[index])
            self._compressed[index] = zlib.compress(pickle.dumps(graph), 1)
        return graph


def _graph_files(folder: Path) -> list[str]:
    # Hidden files, such as the `._` metadata files that macOS creates, aren't graphs.
    names = (file.name for file in folder.iterdir() if not file.name.startswith("."))
    return sorted(name for name in names if name.lower().endswith(READABLE_SUFFIXES))


def _choose_folder(folder: Path, split: str) -> Path:
    found = {
        name: folder / spelling
        for name in synthetic.SPLIT_SIZES
        for spelling in (name, split_folder(name))
        if (folder / spelling).is_dir()
    }
    wanted = "validation" if split == "valid" else split
    if wanted in found:
        return found[wanted]
    if split == "train" and (not found or _graph_files(folder)):
        return folder
    if not found:
        raise InputError(f"{folder} has no folder {split_folder(split)!r}, for split={split!r}")
    raise InputError(f"{folder}: {unknown_name('split', split, found)}")
