"""The problems that a graph environment plays: its graphs, on its hardware."""

from copy import copy, deepcopy
from itertools import count
from numbers import Integral
from operator import gt
from typing import Any, Self

import numpy as np

from regal_env._io.files import PathLike
from regal_env.core.errors import InputError, whole_number
from regal_env.envs.graph.context import TASKS, Guide, Task, put_task
from regal_env.envs.graph.spaces import Layout, require_room
from regal_env.graph.graph import Graph
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.tables import Tables
from regal_env.graph.suites import hardware_of_suite, synthetic
from regal_env.graph.suites.folder import FolderSuite
from regal_env.graph.suites.links import warn_of_other_hardware
from regal_env.graph.suites.sources import GraphList, resolve_graph
from regal_env.graph.suites.suite import Size, Suite
from regal_env.graph.units import parse_bytes

# What a kept problem takes, and each of its ops, tensors and edges, on synthetic graphs.
_BYTES_A_PROBLEM, _BYTES_AN_ITEM = 15_000, 70


class Entry:
    """A problem, ready to be played. `index` is its graph's, if that is one of the stock's."""

    def __init__(self, problem: GraphProblem, ordered: bool, index: int | None) -> None:
        self.index = index
        if not problem.tables.cost.flags.writeable:
            problem = deepcopy(problem)  # Ray unpickles arrays so, and to numba they differ.
        self.problem, tables = problem, problem.tables
        self.size = Size(len(tables.cost), len(tables.size), len(tables.successors))
        self._task = Task(tables, Guide.of(problem, ordered=ordered))
        self.order = self._task.guide.order
        (self.handle,) = TASKS.new(1)
        put_task(self.handle, self._task)

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.problem, bool(len(self.order)), self.index)


class Stock:
    """Makes problems as they are drawn, and keeps them until they fill about `cache` bytes.

    Args:
        settings: `GraphProblem`'s keywords, which overrule the suite's hardware.
        sizes: the most ops, tensors and edges, None standing for as many as the graphs need. With
            no sizes at all, a graph may be of any.
        ordered: whether episodes follow the greedy order of ops.
    """

    def __init__(
        self,
        graphs: Suite,
        settings: dict[str, Any],
        sizes: tuple[int | None, ...] | None,
        *,
        cache: float | str,
        ordered: bool,
    ) -> None:
        self._given, self._ordered = settings, ordered
        try:
            self._spare_bytes = self._cache = parse_bytes(cache) if cache != 0 else 0
        except InputError:
            raise InputError(f"cache is bytes, or text such as '1GiB', not {cache!r}") from None
        trial = self._take_graphs(graphs, settings["devices"])
        are_unlike = bool(trial.hardware.speeds) or trial.graph.arrays.cost_counts != {1}
        self._is_bounded = sizes is not None
        capacity = _choose_capacity(graphs, sizes) if sizes else synthetic.SIZE
        self.layout = Layout(capacity, trial.hardware.devices, are_unlike)
        self._kept: dict[int, Entry] = {}
        self._is_fixed = False
        self._make_room(Size(0, 0, 0), trial.tables)

    def _take_graphs(self, graphs: Suite, devices: int | None) -> GraphProblem:
        """Returns a trial problem, which refuses bad arguments now rather than at a reset."""
        settings = {"bandwidth": "none", **graphs.hardware, **self._given, "devices": devices}
        trial = GraphProblem(graphs[0], **settings)
        if isinstance(graphs, GraphList):
            intended = zip(graphs.names, map(graphs.intended_hardware, count()), strict=False)
            warn_of_other_hardware(intended, graphs.hardware, self._given)
        self.graphs = graphs
        self._settings: dict[str, Any] = settings | {"devices": trial.hardware.devices}
        return trial

    def with_graphs(self, graphs: Suite) -> Self:
        """A stock of other graphs, for the same spaces and with an empty cache."""
        if self._is_fixed:
            raise InputError("an environment over an evaluator keeps to the evaluator's graph")
        if self._is_bounded:
            _choose_capacity(graphs, self.layout.capacity)
        other = copy(self)
        other._take_graphs(graphs, self.layout.devices)
        return other

    def _make_room(self, size: Size, like: Tables) -> None:
        """`room` stands in for the largest tables where only their sizes are read."""
        most = ops, tensors, _ = Size(*map(max, size, self.layout.capacity))
        cost, sizes = np.empty((ops, self.layout.devices)), np.empty(tensors, dtype=np.int64)
        self.room = like._replace(cost=cost, size=sizes, overlapped=True)
        self._most = most

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with an empty cache: making a problem is quicker than copying one."""
        return vars(self) | ({} if self._is_fixed else {"_kept": {}, "_spare_bytes": self._cache})

    def entry(self, problem: GraphProblem, index: int | None = None) -> Entry:
        """Compiled code checks no index, so every problem is measured here before it is played."""
        if (devices := problem.tables.cost.shape[1]) != self.layout.devices:
            raise InputError(
                f"this problem has {devices} devices, and the spaces are for {self.layout.devices}"
            )
        made = Entry(problem, self._ordered, index)
        if self._is_bounded:
            require_room(self.layout.capacity, made.size, problem.graph.name or "this graph")
        return made

    def room_for(self, entry: Entry) -> Tables:
        """`room`, which first grows if the entry is larger than any before it."""
        if not self._is_bounded and any(map(gt, entry.size, self._most)):
            self._make_room(Size(*map(max, entry.size, self._most)), entry.problem.tables)
        return self.room

    def fix(self, problem: GraphProblem) -> None:
        """Play only this problem, which is of the one graph."""
        self._kept, self._is_fixed = {0: self.entry(problem, 0)}, True

    def choose(self, rng: np.random.Generator, choice: int | Graph | PathLike | None) -> Entry:
        """By an index, a name, a file or a `Graph`, or else at random."""
        if choice is None:
            return self._at(int(rng.integers(len(self.graphs))))
        if isinstance(choice, str) and choice in self.graphs.names:
            choice = self.graphs.names.index(choice)
        if not isinstance(choice, int | Integral):
            if self._is_fixed:
                raise InputError("an environment over an evaluator keeps to the evaluator's graph")
            graph = resolve_graph(choice)[0]
            if (own := hardware_of_suite(graph)) is not None:
                warn_of_other_hardware([(graph.name, own)], self.graphs.hardware, self._given)
            return self.entry(GraphProblem(graph, **self._settings))
        if not 0 <= int(choice) < len(self.graphs):
            raise InputError(f"there is no graph {choice}: they are 0 to {len(self.graphs) - 1}")
        return self._at(int(choice))

    def _at(self, index: int) -> Entry:
        if index in self._kept:
            return self._kept[index]
        made = self.entry(GraphProblem(self.graphs.draw(index), **self._settings), index)
        if self._spare_bytes > 0:
            self._kept[index] = made
            self._spare_bytes -= _BYTES_A_PROBLEM + _BYTES_AN_ITEM * sum(made.size)
        return made


def _choose_capacity(graphs: Suite, wanted: tuple[int | None, ...]) -> Size:
    given = {
        name: whole_number(f"max_{name}", size)
        for name, size in zip(Size._fields, wanted, strict=True)
        if size is not None
    }
    if isinstance(graphs, FolderSuite) and None not in wanted:
        return Size(**given)  # Each file is checked as it is read.
    needed = graphs.largest
    capacity = Size(*map(max, synthetic.SIZE, needed))._replace(**given)
    require_room(capacity, needed, graphs.name)
    return capacity
