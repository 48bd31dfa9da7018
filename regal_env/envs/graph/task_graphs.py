"""The graphs of a task that an environment uses: a whole split, or a selection from it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from regal_env.core.errors import InputError, did_you_mean
from regal_env.graph.graph import Graph
from regal_env.graph.suites.sources import Graphs, resolve_graphs
from regal_env.graph.suites.suite import Size, Suite

if TYPE_CHECKING:
    from regal_env.graph.tasks import Task
    from regal_env.graph.tasks.task_suite import TaskSuite


class TaskGraphs:
    """Finds graphs in one split of a task, which has hardware for its own graphs only.

    Attributes:
        task: The task.
        split: The split's name.
        suite: All of the split's graphs.
    """

    def __init__(self, task: "Task", split: str) -> None:
        self.task, self.split = task, split
        self.suite = cast("TaskSuite", task.suite(split))
        self._positions = {name: position for position, name in enumerate(self.suite.names)}

    def position(self, graph: Graph | str) -> int:
        """Return the position in the split of a graph, or of a name with or without its suite."""
        name = graph if isinstance(graph, str) else graph.name
        prefix, _, last = name.rpartition("/")
        position = self._positions.get(last)
        if position is not None:
            if isinstance(graph, Graph):
                if graph.digest == self.suite.entries[position]["digest"]:
                    return position
            elif prefix in ("", f"{self.task.suite_name}/{self.split}"):
                return position
        suggestion = did_you_mean(last, self._positions) if position is None else ""
        raise InputError(
            f"the task {self.task.name} has hardware only for the graphs of its {self.split} "
            f"split, and {name or 'an unnamed graph'} isn't one of them. To use other graphs, "
            f"leave out the task or set it to None.{suggestion}"
        )

    def find(self, name: str) -> Graph:
        """Return the split's graph of that name."""
        return self.suite.draw(self.position(name))

    def select(self, graphs: Graphs | None) -> tuple[Suite, Sequence[int]]:
        """Return the graphs that `graphs=` selects, and their positions in the split."""
        if graphs is None or self._is_whole_split(graphs):
            return self.suite, range(len(self.suite))
        if not (positions := list(self._find(graphs))):
            raise InputError("graphs is empty")
        return _Selection(self.suite, positions), positions

    def _is_whole_split(self, graphs: Graphs) -> bool:
        if not isinstance(graphs, str):
            return graphs is self.suite
        return graphs in (self.task.suite_name, f"{self.task.suite_name}/{self.split}")

    def _find(self, graphs: Graphs) -> Iterator[int]:
        if isinstance(graphs, Graph | str):
            yield self.position(graphs)
        elif isinstance(graphs, os.PathLike) or not isinstance(graphs, Iterable):
            yield from map(self.position, resolve_graphs(graphs))
        else:
            for entry in graphs:
                yield from self._find(entry)


class _Selection(Suite):
    """Some of a suite's graphs, which are still loaded on demand."""

    def __init__(self, suite: "TaskSuite", positions: Sequence[int]) -> None:
        self.name, self._suite, self._positions = f"a selection of {suite.name}", suite, positions
        names = suite.names
        self._names = [names[position] for position in positions]

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def largest(self) -> Size:
        entries = [self._suite.entries[position] for position in self._positions]
        return Size(*(max(entry[count] for entry in entries) for count in Size._fields))

    @property
    def hardware(self) -> Mapping[str, Any]:
        return self._suite.hardware

    def draw(self, index: int) -> Graph:
        return self._suite.draw(self._positions[index])

    def _load(self, index: int) -> Graph:
        return self._suite[self._positions[index]]
