"""Creating and caching the problems of a graph environment, one for each of its graphs."""

from collections.abc import Hashable
from copy import copy, deepcopy
from operator import gt
from typing import Any, Self

import numpy as np

from regal_env.core.errors import InputError, pluralize
from regal_env.envs.graph.context import ObservationScales, StaticData
from regal_env.envs.graph.layout import (
    Sizes,
    choose_layout,
    require_fit,
    require_hardware_features,
)
from regal_env.envs.graph.links import link_constants
from regal_env.envs.graph.problem_settings import graph_name
from regal_env.envs.graph.problem_source import Choice, Draw, ProblemSource
from regal_env.envs.graph.spaces import require_capacity
from regal_env.envs.graph.step_batch import NativeRef
from regal_env.envs.graph.throughput.arrays import PipelineData
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.tables import Tables
from regal_env.graph.suites.suite import Size
from regal_env.graph.units import parse_bytes

# The memory of a cached problem, and of each op, tensor and edge, measured on synthetic graphs.
_BYTES_PER_PROBLEM, _BYTES_PER_ITEM = 15_000, 70


class CachedProblem:
    """A problem together with the data that compiled steps read.

    `link_constants` holds the arrays that describe links, and is empty unless `with_links` is set.
    """

    def __init__(self, problem: GraphProblem, ordered: bool, with_links: bool) -> None:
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
        return CachedProblem, (self.problem, *flags)


class ProblemCache:
    """Creates the problems that a source draws, checks that they fit the spaces, and caches them.

    Nothing is evicted: once the cache is full, further problems are created at every use.

    Args:
        source: The distribution of the problems.
        sizes: The largest numbers of ops, tensors and edges, where None means as many as the graphs
            need. If `sizes` itself is None, graphs may have any size.
        hardware_features: The environment's argument of that name.
        cache: The approximate memory limit of the cache.
        ordered: Whether episodes run the ops in the problem's `greedy_order`.

    Attributes:
        largest: Placeholder tables with the largest problem's dimensions, for allocating arrays.
            They are `queued` once any problem has had queued or staged transfers.
    """

    def __init__(
        self,
        source: ProblemSource,
        sizes: Sizes | None,
        *,
        hardware_features: bool | None,
        cache: float | str,
        ordered: bool,
    ) -> None:
        self._ordered, self._hardware_features = ordered, hardware_features
        try:
            self._free_bytes = self._max_bytes = parse_bytes(cache) if cache != 0 else 0
        except InputError:
            raise InputError(f"cache must be a size such as '1GiB', not {cache!r}") from None
        examples = source.examples()
        self._is_bounded = sizes is not None
        self.layout = choose_layout(source, examples, sizes, hardware_features)
        self.source = source.with_devices(self.layout.devices)
        self._cached: dict[Hashable, CachedProblem] = {}
        self._is_fixed = False
        self._resize(Size(0, 0, 0), examples[0].tables, has_arrivals=False)

    def replace(self, name: str, value: Any) -> Self:
        """Return an empty cache for other graphs, hardware or another task, in the same spaces."""
        if self._is_fixed:
            what = "graph" if name == "graphs" else "problem"
            raise InputError(f"an evaluator's environment can only use the evaluator's {what}")
        other = copy(self)
        other.source = source = self.source.replace(name, value)
        examples = source.examples()
        if self._is_bounded:
            require_fit(self.layout.capacity, source, examples)
        for problem in examples:
            self._check_devices(problem)
            # A fixed set of graphs may have measured costs that the observation leaves out.
            if name != "graphs" or source.suite is None:
                self._check_hardware_features(problem)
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

    def prepare(self, problem: GraphProblem) -> CachedProblem:
        """Prepare a problem, and check that it fits, since compiled code doesn't check indices."""
        self._check_devices(problem)
        self.source.check_objective(problem)
        if bool(problem.pipeline) != self.layout.with_loads:
            raise InputError(f"the spaces aren't those of the objective {problem.objective!r}")
        prepared = CachedProblem(problem, self._ordered, self.layout.with_links)
        if self._is_bounded:
            name = problem.graph.name or "this graph"
            require_capacity(self.layout.capacity, prepared.size, name)
        return prepared

    def _check_devices(self, problem: GraphProblem) -> None:
        if (devices := problem.tables.cost.shape[1]) != self.layout.devices:
            raise InputError(
                f"the problem of {graph_name(problem)} has {pluralize(devices, 'device')}, and the "
                f"spaces are for {self.layout.devices}. Only the spaces of regal/GraphDispatch-v0 "
                "suit any number"
            )

    def _check_hardware_features(self, problem: GraphProblem) -> None:
        if self._hardware_features is None:
            require_hardware_features(self.layout, problem)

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
        key = self.source.draw(np.random.default_rng(0), 0).key
        self._cached, self._is_fixed = {key: self.prepare(problem)}, True

    def choose(self, rng: np.random.Generator, choice: Choice) -> tuple[Draw, CachedProblem]:
        """Draw the problem for an index, name, file or `Graph`, or a random one for None."""
        draw = self.source.draw(rng, choice)
        if cached := self._cached.get(draw.key):
            return draw, cached
        if self._is_fixed:
            raise InputError("an evaluator's environment can only use the evaluator's graph")
        prepared = self.prepare(draw.problem())
        if self.source.hardware_sampler or (choice is None and self.source.suite is None):
            self._check_hardware_features(prepared.problem)
        if draw.key is not None and self._free_bytes > 0:
            self._cached[draw.key] = prepared
            self._free_bytes -= _BYTES_PER_PROBLEM + _BYTES_PER_ITEM * sum(prepared.size)
            self._free_bytes -= sum(array.nbytes for array in prepared.link_constants.values())
        return draw, prepared
