"""Choosing a synthetic suite's graphs as REGAL's were: by its filter, and no topology twice."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from regal_env.core.evaluator import Evaluator, SearchOver
from regal_env.graph.decoding.brkga import Generation, evolve
from regal_env.graph.graph import Graph
from regal_env.graph.problem import GraphProblem
from regal_env.graph.suites.generator import generate_graph
from regal_env.graph.suites.synthetic import UNFILTERED, Seed, candidate_seed

FEW, MANY = 1_000, 10_000
"""BRKGA's evaluations. The longer search's runtime must be at most `_RATIO` of the shorter's."""
_RATIO = 0.8
_BATCH = 32


def passes_filter(seed: Seed) -> bool:
    """Whether a seed's graph has room for improvement, on two devices with no memory limit."""
    problem = GraphProblem(generate_graph(seed))

    def goal() -> float:
        return _RATIO * min(point.cost for point in evaluator.trace if point.evaluation <= FEW)

    def stop_once_decided(spent: int) -> None:
        if spent >= FEW and not problem.lower_bound <= goal() < evaluator.trace[-1].cost:
            raise SearchOver

    evaluator: Evaluator[Any] = Evaluator(problem, MANY, progress=stop_once_decided)
    with contextlib.suppress(SearchOver):
        evolve(evaluator, np.random.default_rng((*seed, 1)), Generation(), problem.sample_keys)
    return evaluator.trace[-1].cost <= goal()


def select(
    family: int, sizes: Mapping[str, int], judge: Callable[[Sequence[Seed]], Iterable[bool]]
) -> Iterator[tuple[str, Seed, Graph]]:
    """The first candidates of each split that pass, and whose topology no earlier graph has.

    Args:
        family: which suite's candidates: see `candidate_seed`.
        sizes: how many graphs each split has.
        judge: gives `passes_filter` of each of some seeds, in parallel if it likes.
    """
    taken: set[int] = set()
    for split, size in sizes.items():
        goal, passing = len(taken) + size, _passing(family, split, judge)
        while len(taken) < goal:
            seed = next(passing)
            graph = generate_graph(seed)
            if (topology := topology_hash(graph)) not in taken:
                taken.add(topology)
                yield split, seed, graph


def _passing(
    family: int, split: str, judge: Callable[[Sequence[Seed]], Iterable[bool]]
) -> Iterator[Seed]:
    for first in count(0, _BATCH):
        seeds = [candidate_seed(family, split, first + offset) for offset in range(_BATCH)]
        verdicts = [True] * _BATCH if split == UNFILTERED else judge(seeds)
        yield from (seed for seed, passes in zip(seeds, verdicts, strict=True) if passes)


def topology_hash(graph: Graph) -> int:
    """A signed 64-bit hash of which ops precede which. Renumbering the ops doesn't change it.

    Each op is labelled by the labels of its predecessors, and then by those of its successors.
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
