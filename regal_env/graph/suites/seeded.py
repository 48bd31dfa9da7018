"""The base class of the suites whose graphs are generated from seeds."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from regal_env.core.errors import unknown_name
from regal_env.graph.graph import Graph
from regal_env.graph.suites.suite import Size, Suite


class SeededSuite(Suite):
    """One split of a suite whose graphs are numbered from 0, and generated when they are needed."""

    suite_name: ClassVar[str]
    split_sizes: ClassVar[Mapping[str, int]]
    max_size: ClassVar[Size]

    def __init__(self, split: str = "train") -> None:
        if split not in self.splits:
            raise unknown_name(f"{self.suite_name} split", split, self.splits)
        self.split = split
        self.name = f"{self.suite_name}/{split}"

    def __len__(self) -> int:
        return self.split_sizes[self.split]

    @property
    def names(self) -> Sequence[str]:
        return list(map(str, range(len(self))))

    @property
    def largest(self) -> Size:
        return self.max_size

    def hardware_examples(self) -> Sequence[Graph]:
        return []
