"""Creating and caching the problems of a graph environment, one for each of its graphs."""

from copy import copy, deepcopy
from itertools import count
from numbers import Integral
from operator import gt
from typing import Any, Self

import numpy as np

from regal_env._io.files import PathLike
from regal_env.core.errors import InputError, whole_number
from regal_env.envs.graph.context import ObservationScales, StaticData, minimises_runtime
from regal_env.envs.graph.spaces import SpaceLayout, require_capacity
from regal_env.envs.graph.step_batch import NativeRef
from regal_env.graph.graph import Graph
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.tables import Tables
from regal_env.graph.suite_hardware import hardware_of_suite, warn_of_other_hardware
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.folder import FolderSuite
from regal_env.graph.suites.sources import GraphList, resolve_graph
from regal_env.graph.suites.suite import Size, Suite
from regal_env.graph.units import parse_bytes

# The memory of a cached problem, and of each op, tensor and edge, measured on synthetic graphs.
_BYTES_PER_PROBLEM, _BYTES_PER_ITEM = 15_000, 70


class CachedProblem:
    """A problem together with the data that compiled steps read.

    `index` is the position of its graph in the environment's `graphs`, or None for any other graph.
    """

    def __init__(self, problem: GraphProblem, ordered: bool, index: int | None) -> None:
        self.index = index
        if not problem.tables.cost.flags.writeable:
            # Ray unpickles arrays as read-only, which numba treats as a different type.
            problem = deepcopy(problem)
        self.problem, tables = problem, problem.tables
        self.size = Size(len(tables.cost), len(tables.size), len(tables.successors))
        scales = ObservationScales.from_problem(problem, ordered=ordered)
        self.order, self.static = scales.order, NativeRef(StaticData(tables, scales))

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedProblem, (self.problem, bool(len(self.order)), self.index)


class ProblemCache:
    """The source of an environment's problems, which it creates on first use and then caches.

    Nothing is evicted: once the cache is full, further problems are created at every use.

    Args:
        graphs: The graphs to sample from.
        settings: Keywords for `GraphProblem`, which override the suite's hardware.
        sizes: The largest numbers of ops, tensors and edges, where None means as many as the graphs
            need. If `sizes` itself is None, graphs may have any size.
        cache: The approximate memory limit of the cache.
        ordered: Whether episodes run the ops in the problem's `greedy_order`.

    Attributes:
        largest: Placeholder tables with the largest problem's dimensions, for allocating arrays.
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
            self._free_bytes = self._max_bytes = parse_bytes(cache) if cache != 0 else 0
        except InputError:
            raise InputError(f"cache must be a size such as '1GiB', not {cache!r}") from None
        trial = self._set_graphs(graphs, settings.get("devices"))
        is_heterogeneous = bool(trial.hardware.speeds) or trial.graph.arrays.cost_counts != {1}
        self._is_bounded = sizes is not None
        capacity = _choose_capacity(graphs, sizes) if sizes else synthetic.SIZE
        self.layout = SpaceLayout(capacity, trial.hardware.devices, is_heterogeneous)
        self._cached: dict[int, CachedProblem] = {}
        self._is_fixed = False
        self._resize(Size(0, 0, 0), trial.tables)

    def _set_graphs(self, graphs: Suite, devices: int | None) -> GraphProblem:
        """Set the graphs, and return the first one's problem, so that bad settings fail early."""
        settings = {"bandwidth": "none", **graphs.hardware, **self._given, "devices": devices}
        trial = GraphProblem(graphs[0], **settings)
        minimises_runtime(trial)  # This refuses an unsupported objective.
        if isinstance(graphs, GraphList):
            intended = zip(graphs.names, map(graphs.intended_hardware, count()), strict=False)
            warn_of_other_hardware(intended, graphs.hardware, self._given)
        self.graphs = graphs
        self._settings: dict[str, Any] = settings | {"devices": trial.hardware.devices}
        return trial

    def with_graphs(self, graphs: Suite) -> Self:
        """Return an empty cache for other graphs, with the same spaces and settings."""
        if self._is_fixed:
            raise InputError("an evaluator's environment can only use the evaluator's graph")
        if self._is_bounded:
            _choose_capacity(graphs, self.layout.capacity)
        other = copy(self)
        other._set_graphs(graphs, self.layout.devices)
        return other

    def _resize(self, size: Size, like: Tables) -> None:
        """Size the placeholder tables for `size`, or for the spaces' capacity if that is larger."""
        self._largest_size = ops, tensors, _ = Size(*map(max, size, self.layout.capacity))
        cost, sizes = np.empty((ops, self.layout.devices)), np.empty(tensors, dtype=np.int64)
        # Queued transfers need every working array that any other kind does.
        self.largest = like._replace(cost=cost, size=sizes, overlapped=True, queued=True)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached problems out of a copy, as they are faster to create than to copy."""
        emptied = {"_cached": {}, "_free_bytes": self._max_bytes}
        return vars(self) | ({} if self._is_fixed else emptied)

    def prepare(self, problem: GraphProblem, index: int | None = None) -> CachedProblem:
        """Prepare a problem, and check that it fits, since compiled code doesn't check indices."""
        if (devices := problem.tables.cost.shape[1]) != self.layout.devices:
            raise InputError(
                f"this problem has {devices} devices, and the spaces are for {self.layout.devices}"
            )
        prepared = CachedProblem(problem, self._ordered, index)
        if self._is_bounded:
            name = problem.graph.name or "this graph"
            require_capacity(self.layout.capacity, prepared.size, name)
        return prepared

    def reserve(self, cached: CachedProblem) -> Tables:
        """Return placeholder tables that give the array sizes needed for every problem so far.

        If this problem has more ops, tensors or edges than the earlier ones, the sizes grow first.
        """
        if not self._is_bounded and any(map(gt, cached.size, self._largest_size)):
            self._resize(Size(*map(max, cached.size, self._largest_size)), cached.problem.tables)
        return self.largest

    def restrict_to(self, problem: GraphProblem) -> None:
        """Use this problem for every episode. Its graph must be the only one in `graphs`."""
        self._cached, self._is_fixed = {0: self.prepare(problem, 0)}, True

    def choose(
        self, rng: np.random.Generator, choice: int | Graph | PathLike | None
    ) -> CachedProblem:
        """Return the problem for an index, name, file or `Graph`, or a random one for None."""
        if choice is None:
            return self._get(int(rng.integers(len(self.graphs))))
        if isinstance(choice, str) and choice in self.graphs.names:
            choice = self.graphs.names.index(choice)
        if not isinstance(choice, int | Integral):
            if self._is_fixed:
                raise InputError("an evaluator's environment can only use the evaluator's graph")
            graph = resolve_graph(choice)[0]
            if (expected := hardware_of_suite(graph)) is not None:
                warn_of_other_hardware([(graph.name, expected)], self.graphs.hardware, self._given)
            return self.prepare(GraphProblem(graph, **self._settings))
        if not 0 <= int(choice) < len(self.graphs):
            raise InputError(f"there is no graph {choice}: they are 0 to {len(self.graphs) - 1}")
        return self._get(int(choice))

    def _get(self, index: int) -> CachedProblem:
        if index in self._cached:
            return self._cached[index]
        prepared = self.prepare(GraphProblem(self.graphs.draw(index), **self._settings), index)
        if self._free_bytes > 0:
            self._cached[index] = prepared
            self._free_bytes -= _BYTES_PER_PROBLEM + _BYTES_PER_ITEM * sum(prepared.size)
        return prepared


def _choose_capacity(graphs: Suite, requested: tuple[int | None, ...]) -> Size:
    given = {
        name: whole_number(f"max_{name}", size)
        for name, size in zip(Size._fields, requested, strict=True)
        if size is not None
    }
    if isinstance(graphs, FolderSuite) and None not in requested:
        return Size(**given)  # Each file is checked as it is read.
    needed = graphs.largest
    capacity = Size(*map(max, synthetic.SIZE, needed))._replace(**given)
    require_capacity(capacity, needed, graphs.name)
    return capacity
