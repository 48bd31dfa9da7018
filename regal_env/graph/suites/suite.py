"""The base class of suites, which are sequences of graphs that are loaded on demand."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

from regal_env.core.errors import InputError, did_you_mean
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware, HardwareLike, merge_hardware
from regal_env.graph.suite_hardware import warn_of_other_hardware

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem


class Size(NamedTuple):
    """The op, tensor and edge counts of a graph, or the maximum of each over several graphs."""

    ops: int
    tensors: int
    edges: int

    @classmethod
    def of(cls, graphs: Iterable[Graph]) -> Self:
        """Return the maximum of each count over the given graphs."""
        sizes = [(len(graph.ops), len(graph.tensors), graph.num_edges) for graph in graphs]
        return cls(*map(max, zip(*sizes, strict=True)))


class Suite(Sequence[Graph]):
    """A set of graphs, together with the hardware that they are meant to run on.

    Index it by position, by name or with a slice. `load_suite` opens the bundled suites.

    Attributes:
        name: The suite's name.
        splits: The split names that `load_suite` accepts for this suite.
    """

    name: str
    splits: tuple[str, ...] = ()

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The graphs' names."""

    @property
    @abstractmethod
    def largest(self) -> Size:
        """The maximum op, tensor and edge counts, from which environments size their spaces."""

    @abstractmethod
    def _load(self, index: int) -> Graph: ...

    def draw(self, index: int) -> Graph:
        """Return a graph for a new episode, which can be faster than indexing the suite.

        Args:
            index: The graph's position.

        Returns:
            The same graph as `self[index]`. Checks that need its `ops` may be postponed until those
            are first read.
        """
        return self[index]

    @property
    def hardware(self) -> Mapping[str, Any]:
        """The `GraphProblem` keywords that the graphs need, where the defaults don't suit them."""
        return {}

    def intended_hardware(self, index: int) -> Mapping[str, Any]:
        """Return the hardware that one graph is meant for.

        Args:
            index: The graph's position.

        Returns:
            `GraphProblem` keywords. They differ from `hardware` only in a list that mixes suites.
        """
        return self.hardware

    def hardware_examples(self) -> Sequence[Graph]:
        """Find the hardware that graphs declare themselves, in `Graph.hardware`.

        Returns:
            One graph for each distinct hardware. Unless the graphs are in memory, the others are
                read only if the first one declares its hardware.
        """
        return with_distinct_hardware(self) if self[0].hardware else []

    def problem(
        self, graph: int | str, *, hardware: HardwareLike = None, **settings: Any
    ) -> "GraphProblem":
        """Create the problem of one graph on its own hardware, or else on the suite's.

        Args:
            graph: The graph's position or name.
            hardware: A `Hardware`, which replaces that hardware, or a mapping or a file of hardware
                keywords, which overrides only the settings that it names.
            **settings: Any keywords of `GraphProblem`, such as `objective`, `devices`,
                `memory_limit`, `bandwidth`, `latency`, `transfers` or `speeds`. They override both
                that hardware and `hardware`.

        Returns:
            The problem.

        Examples:
            >>> from regal_env import load_suite
            >>> problem = load_suite("models-v1").problem("squeezenet-infer", devices=4)
            >>> problem.hardware.devices, problem.hardware.latency
            (4, 5.0)
        """
        # This is imported late, so that listing suites doesn't load the simulator.
        from regal_env.graph.problem import GraphProblem

        found, settings = self[graph], merge_hardware(hardware, {}) | settings
        if found.hardware:
            return GraphProblem(found, **settings)
        index = self.names.index(graph) if isinstance(graph, str) else graph
        intended = [(found.name, self.intended_hardware(index))]
        warn_of_other_hardware(intended, self.hardware, settings)
        return GraphProblem(found, hardware={}, **{**self.hardware, **settings})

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
            raise self._unknown_graph(index)
        return self._load(self.names.index(index))

    def _unknown_graph(self, name: str) -> InputError:
        return InputError(f"{self.name} has no graph {name!r}.{did_you_mean(name, self.names)}")

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self)} graphs>"


def with_distinct_hardware(graphs: Iterable[Graph]) -> list[Graph]:
    """Return the first graph that declares each hardware."""
    found: dict[Hardware, Graph] = {}
    for graph in graphs:
        if graph.hardware:
            found.setdefault(graph.hardware, graph)
    return list(found.values())


def check_digest(graph: Graph, prefix: str) -> Graph:
    """Return the graph, or raise an `InputError` if its digest doesn't start with `prefix`."""
    if not graph.digest.startswith(prefix):
        raise InputError(
            f"{graph.name} isn't the graph that was published: its digest starts with "
            f"{graph.digest[: len(prefix)]}, not {prefix}. The installation may be damaged"
        )
    return graph
