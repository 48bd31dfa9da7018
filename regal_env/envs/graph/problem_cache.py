"""Creating and caching the problems of a graph environment, one for each of its graphs."""

from copy import copy, deepcopy
from numbers import Integral
from operator import gt
from typing import Any, Self

import numpy as np

from regal_env._io.files import PathLike
from regal_env.core.errors import InputError, pluralize, whole_number
from regal_env.envs.graph.context import ObservationScales, StaticData
from regal_env.envs.graph.links import link_constants, needs_link_features
from regal_env.envs.graph.problem_settings import ProblemSettings, graph_name
from regal_env.envs.graph.spaces import SpaceLayout, require_capacity
from regal_env.envs.graph.step_batch import NativeRef
from regal_env.envs.graph.throughput.arrays import PipelineData
from regal_env.graph.graph import Graph
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.tables import Tables
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.folder import FolderSuite
from regal_env.graph.suites.sources import resolve_graph
from regal_env.graph.suites.suite import Size, Suite
from regal_env.graph.units import parse_bytes

# The memory of a cached problem, and of each op, tensor and edge, measured on synthetic graphs.
_BYTES_PER_PROBLEM, _BYTES_PER_ITEM = 15_000, 70


class CachedProblem:
    """A problem together with the data that compiled steps read.

    `index` is the position of its graph in the environment's `graphs`, or None for any other graph.
    `link_constants` holds the arrays that describe links, and is empty unless `with_links` is set.
    """

    def __init__(
        self, problem: GraphProblem, ordered: bool, with_links: bool, index: int | None
    ) -> None:
        self.index = index
        if not problem.tables.cost.flags.writeable:
            # Ray unpickles arrays as read-only, which numba treats as a different type.
            problem = deepcopy(problem)
        self.problem, tables = problem, problem.tables
        self.size = Size(len(tables.cost), len(tables.size), len(tables.successors))
        self.has_arrivals = tables.queued or tables.staged
        scales = ObservationScales.from_problem(problem, ordered=ordered)
        static = StaticData(tables, scales, PipelineData.from_problem(problem))
        self.order, self.static = scales.order, NativeRef(static)
        self.link_constants = link_constants(problem, scales) if with_links else {}

    def __reduce__(self) -> tuple[Any, ...]:
        flags = bool(len(self.order)), bool(self.link_constants)
        return CachedProblem, (self.problem, *flags, self.index)


class ProblemCache:
    """The source of an environment's problems, which it creates on first use and then caches.

    Nothing is evicted: once the cache is full, further problems are created at every use.

    Args:
        graphs: The graphs to sample from.
        settings: The settings of the problems.
        sizes: The largest numbers of ops, tensors and edges, where None means as many as the graphs
            need. If `sizes` itself is None, graphs may have any size.
        cache: The approximate memory limit of the cache.
        ordered: Whether episodes run the ops in the problem's `greedy_order`.

    Attributes:
        largest: Placeholder tables with the largest problem's dimensions, for allocating arrays.
            They are `queued` once any problem has had queued or staged transfers.
    """

    def __init__(
        self,
        graphs: Suite,
        settings: ProblemSettings,
        sizes: tuple[int | None, ...] | None,
        *,
        cache: float | str,
        ordered: bool,
    ) -> None:
        self.graphs, self._settings, self._ordered = graphs, settings, ordered
        try:
            self._free_bytes = self._max_bytes = parse_bytes(cache) if cache != 0 else 0
        except InputError:
            raise InputError(f"cache must be a size such as '1GiB', not {cache!r}") from None
        examples = settings.examples(graphs, None)
        self._is_bounded = sizes is not None
        self.layout = SpaceLayout(
            capacity=_choose_capacity(graphs, sizes) if sizes else synthetic.SIZE,
            devices=examples[0].hardware.devices,
            with_costs=any(map(_is_heterogeneous, examples)),
            with_links=any(map(needs_link_features, examples)),
            with_queues=any(problem.tables.queued for problem in examples),
            with_loads=examples[0].objective == "throughput",
        )
        self._cached: dict[int, CachedProblem] = {}
        self._is_fixed = False
        self._resize(Size(0, 0, 0), examples[0].tables, has_arrivals=False)

    def with_graphs(self, graphs: Suite) -> Self:
        """Return an empty cache for other graphs, with the same spaces and settings."""
        if self._is_fixed:
            raise InputError("an evaluator's environment can only use the evaluator's graph")
        if self._is_bounded:
            _choose_capacity(graphs, self.layout.capacity)
        for problem in self._settings.examples(graphs, self.layout.devices):
            self._check_devices(problem)
        other = copy(self)
        other.graphs = graphs
        return other

    def _resize(self, size: Size, like: Tables, has_arrivals: bool) -> None:
        """Size the placeholder tables for `size`, or for the spaces' capacity if that is larger."""
        self._largest_size = ops, tensors, _ = Size(*map(max, size, self.layout.capacity))
        cost, sizes = np.empty((ops, self.layout.devices)), np.empty(tensors, dtype=np.int64)
        # Overlapped transfers need every working array that blocking ones do, and queued transfers
        # need every one that any other kind does.
        queued = has_arrivals or like.queued or like.staged
        self.largest = like._replace(cost=cost, size=sizes, overlapped=True, queued=queued)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached problems out of a copy, as they are faster to create than to copy."""
        emptied = {"_cached": {}, "_free_bytes": self._max_bytes}
        return vars(self) | ({} if self._is_fixed else emptied)

    def prepare(self, problem: GraphProblem, index: int | None = None) -> CachedProblem:
        """Prepare a problem, and check that it fits, since compiled code doesn't check indices."""
        self._check_devices(problem)
        self._settings.check_objective(problem)
        if bool(problem.pipeline) != self.layout.with_loads:
            raise InputError(f"the spaces aren't those of the objective {problem.objective!r}")
        prepared = CachedProblem(problem, self._ordered, self.layout.with_links, index)
        if self._is_bounded:
            name = problem.graph.name or "this graph"
            require_capacity(self.layout.capacity, prepared.size, name)
        return prepared

    def _check_devices(self, problem: GraphProblem) -> None:
        if (devices := problem.tables.cost.shape[1]) != self.layout.devices:
            raise InputError(
                f"the problem of {graph_name(problem)} has {pluralize(devices, 'device')}, and the "
                f"spaces are for {self.layout.devices}"
            )

    def reserve(self, cached: CachedProblem) -> Tables:
        """Return placeholder tables that give the array sizes needed for every problem so far.

        If this problem has more ops, tensors or edges than the earlier ones, or is the first with
        queued or staged transfers, the sizes grow first.
        """
        is_larger = not self._is_bounded and any(map(gt, cached.size, self._largest_size))
        if is_larger or (cached.has_arrivals and not self.largest.queued):
            size = Size(*map(max, cached.size, self._largest_size))
            self._resize(size, cached.static.value.tables, self.largest.queued)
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
            self._settings.warn_if_from_other_suite(graph, self.graphs)
            return self.prepare(self._problem_of(graph))
        if not 0 <= int(choice) < len(self.graphs):
            raise InputError(f"there is no graph {choice}: they are 0 to {len(self.graphs) - 1}")
        return self._get(int(choice))

    def _problem_of(self, graph: Graph) -> GraphProblem:
        return self._settings.problem(graph, self.graphs, self.layout.devices)

    def _get(self, index: int) -> CachedProblem:
        if index in self._cached:
            return self._cached[index]
        prepared = self.prepare(self._problem_of(self.graphs.draw(index)), index)
        if self._free_bytes > 0:
            self._cached[index] = prepared
            self._free_bytes -= _BYTES_PER_PROBLEM + _BYTES_PER_ITEM * sum(prepared.size)
            self._free_bytes -= sum(array.nbytes for array in prepared.link_constants.values())
        return prepared


def _is_heterogeneous(problem: GraphProblem) -> bool:
    return bool(problem.hardware.speeds) or problem.graph.arrays.cost_counts != {1}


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
