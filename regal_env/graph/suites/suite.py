"""A sequence of graphs that are made or read only when they are asked for."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

from regal_env.core.errors import InputError, did_you_mean
from regal_env.graph.graph import Graph
from regal_env.graph.suites.links import warn_of_other_hardware

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem


class Size(NamedTuple):
    """How large a graph is, or the most of each count among several."""

    ops: int
    tensors: int
    edges: int

    @classmethod
    def of(cls, graphs: Iterable[Graph]) -> Self:
        sizes = [(len(graph.ops), len(graph.tensors), graph.num_edges) for graph in graphs]
        return cls(*map(max, zip(*sizes, strict=True)))


class Suite(Sequence[Graph]):
    """Graphs, by position or by name, and the hardware that they are meant for."""

    name: str
    splits: tuple[str, ...] = ()
    """Those that `load_suite` takes with its name."""

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The graphs' names."""

    @property
    @abstractmethod
    def largest(self) -> Size:
        """What an environment's spaces must hold, found without reading every graph."""

    @abstractmethod
    def _load(self, index: int) -> Graph: ...

    def draw(self, index: int) -> Graph:
        """`self[index]`, for an episode. Checks that need the graph's `ops` may wait for them."""
        return self[index]

    @property
    def hardware(self) -> Mapping[str, Any]:
        """Keywords for `GraphProblem`, where its defaults aren't what the graphs are meant for."""
        return {}

    def intended_hardware(self, index: int) -> Mapping[str, Any]:
        """The hardware that one graph is meant for. In a mixed list it may not be `hardware`."""
        return self.hardware

    def problem(self, graph: int | str, **settings: Any) -> "GraphProblem":
        """A graph's problem on the suite's hardware. `GraphProblem`'s keywords overrule that."""
        from regal_env.graph.problem import GraphProblem

        found = self[graph]
        index = self.names.index(graph) if isinstance(graph, str) else graph
        intended = [(found.name, self.intended_hardware(index))]
        warn_of_other_hardware(intended, self.hardware, settings)
        return GraphProblem(found, **{"bandwidth": "none", **self.hardware, **settings})

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, index: int | str) -> Graph: ...
    @overload
    def __getitem__(self, index: slice) -> list[Graph]: ...
    def __getitem__(self, index: int | str | slice) -> Graph | list[Graph]:
        if isinstance(index, slice):
            return [self._load(each) for each in range(len(self))[index]]
        if not isinstance(index, str):
            return self._load(range(len(self))[index])
        if index not in self.names:
            raise InputError(
                f"{self.name} has no graph {index!r}.{did_you_mean(index, self.names)}"
            )
        return self._load(self.names.index(index))

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self)} graphs>"


def check_digest(graph: Graph, start: str) -> Graph:
    """The graph, if it is the one that its suite lists."""
    if not graph.digest.startswith(start):
        raise InputError(
            f"{graph.name} isn't the graph that was published: its digest starts with "
            f"{graph.digest[: len(start)]}, not {start}. The installation may be damaged"
        )
    return graph
