"""The graphs of one split of a task, as a suite whose problems are the task's instances."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from regal_env.graph.graph import Graph
from regal_env.graph.hardware import HardwareLike
from regal_env.graph.suites.suite import Size, Suite

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem


class SuiteOwner(Protocol):
    """What a `TaskSuite` needs of the `Task` that creates it."""

    name: str

    def suite(self, split: str) -> Suite: ...

    def settings(self, split: str, index: int | str) -> dict[str, Any]: ...

    def problem(
        self, graph: int | str, split: str, variant: int = 0, **overrides: Any
    ) -> "GraphProblem": ...


class TaskSuite(Suite):
    """The graphs that a task takes from one split of its suite. `Task.suite` returns it.

    Attributes:
        task: The task.
        split: The split's name.
        entries: Each graph's metadata, as in the suite that it comes from.
    """

    def __init__(self, task: SuiteOwner, split: str, source: Any, names: Sequence[str]) -> None:
        self.task, self.split, self.name = task, split, f"{task.name}/{split}"
        self._source: Suite = source
        self._names = tuple(names)
        position_of = {name: position for position, name in enumerate(source.names)}
        self._positions = [position_of[name] for name in names]
        self.entries = [source.entries[position] for position in self._positions]

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def largest(self) -> Size:
        return Size(*(max(entry[count] for entry in self.entries) for count in Size._fields))

    @property
    def hardware(self) -> Mapping[str, Any]:
        return self._source.hardware

    def intended_hardware(self, index: int) -> Mapping[str, Any]:
        settings = self.task.settings(self.split, range(len(self))[index])
        return {key: value for key, value in settings.items() if key != "recompute"}

    def hardware_examples(self) -> Sequence[Graph]:
        return []

    def draw(self, index: int) -> Graph:
        return self._source.draw(self._positions[index])

    def problem(
        self, graph: int | str, *, hardware: HardwareLike = None, **settings: Any
    ) -> "GraphProblem":
        """Create the task's instance of one graph. On the train split, that is variant 0.

        Args:
            graph: The graph's position or name.
            hardware: Hardware that overrides the instance's, as in `Suite.problem`.
            **settings: Keywords of `GraphProblem` that override both.

        Returns:
            The problem.
        """
        return self.task.problem(graph, self.split, hardware=hardware, **settings)

    def _load(self, index: int) -> Graph:
        return self._source[self._positions[index]]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.task.suite, (self.split,)
