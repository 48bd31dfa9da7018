"""Selection of a synthetic suite's graphs, with REGAL's filter and without repeated topologies."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from regal_env.core.evaluator import Evaluator, SearchOver
from regal_env.graph.decoding.brkga import BrkgaConfig, evolve
from regal_env.graph.graph import Graph
from regal_env.graph.problem import GraphProblem
from regal_env.graph.suites.generator import generate_graph
from regal_env.graph.suites.synthetic import UNFILTERED, Seed, candidate_seed

SHORT_BUDGET, LONG_BUDGET = 1_000, 10_000
"""BRKGA's budgets. The long search must reach at most `_RATIO` of the short one's runtime."""
_RATIO = 0.8
_BATCH = 32


def passes_filter(seed: Seed) -> bool:
    """Return whether a long BRKGA search on a seed's graph beats a short one by at least 20%.

    The problem is to minimise runtime on two devices without a memory limit.
    """
    problem = GraphProblem(generate_graph(seed))

    def goal() -> float:
        return _RATIO * min(
            point.cost for point in evaluator.trace if point.evaluation <= SHORT_BUDGET
        )

    def stop_once_decided(evaluations: int) -> None:
        if (
            evaluations >= SHORT_BUDGET
            and not problem.lower_bound <= goal() < evaluator.trace[-1].cost
        ):
            raise SearchOver

    evaluator: Evaluator[Any] = Evaluator(problem, LONG_BUDGET, progress=stop_once_decided)
    with contextlib.suppress(SearchOver):
        evolve(evaluator, np.random.default_rng((*seed, 1)), BrkgaConfig(), problem.sample_keys)
    return evaluator.trace[-1].cost <= goal()


def select(
    family: int,
    sizes: Mapping[str, int],
    apply_filter: Callable[[Sequence[Seed]], Iterable[bool]],
    ops: int | None = None,
) -> Iterator[tuple[str, Seed, Graph]]:
    """Yield each split's first candidates that pass the filter and have a new topology.

    Args:
        family: The suite's seed family, as in `candidate_seed`.
        sizes: The number of graphs in each split.
        apply_filter: Applies `passes_filter` to a batch of seeds, possibly in parallel.
        ops: The `size` of each graph, as in `generate_graph`.
    """
    seen: set[int] = set()
    for split, size in sizes.items():
        goal, passing = len(seen) + size, _passing_seeds(family, split, apply_filter)
        while len(seen) < goal:
            seed = next(passing)
            graph = generate_graph(seed, size=ops)
            if (topology := topology_hash(graph)) not in seen:
                seen.add(topology)
                yield split, seed, graph


def _passing_seeds(
    family: int, split: str, apply_filter: Callable[[Sequence[Seed]], Iterable[bool]]
) -> Iterator[Seed]:
    for first in count(0, _BATCH):
        seeds = [candidate_seed(family, split, first + offset) for offset in range(_BATCH)]
        results = [True] * _BATCH if split == UNFILTERED else apply_filter(seeds)
        yield from (seed for seed, passes in zip(seeds, results, strict=True) if passes)


def topology_hash(graph: Graph) -> int:
    """Return a signed 64-bit hash of a graph's edges that doesn't depend on how ops are numbered.

    As in Weisfeiler-Lehman hashing, each op's label is hashed with its neighbours' labels: first
    its predecessors' in a forward pass, and then its successors' in a backward pass.
    """
    before: list[set[int]] = [{graph.index_of[id_] for id_ in op.predecessors} for op in graph.ops]
    after: list[set[int]] = [set() for _ in graph.ops]
    for op, predecessors in enumerate(before):
        for predecessor in predecessors:
            after[predecessor].add(op)
    labels, order = [b""] * len(graph.ops), graph.topological_order
    for neighbours, ops in ((before, order), (after, order[::-1])):
        for op in ops:
            labels[op] = _hash([labels[op], *sorted(labels[other] for other in neighbours[op])])
    return int.from_bytes(_hash(sorted(labels)), "big", signed=True)


def _hash(parts: list[bytes]) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=8).digest()
