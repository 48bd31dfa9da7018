"""The `synthetic-v1` suite, which is stored as a seed and a digest prefix for each graph."""

import gzip
import json
from functools import cache, partial
from pathlib import Path
from typing import Any

from regal_env.graph.graph import Graph
from regal_env.graph.suites.generator import generate_graph
from regal_env.graph.suites.seeded import SeededSuite
from regal_env.graph.suites.suite import Size, check_digest

NAME = "synthetic-v1"
INDEX_FILE = Path(__file__).with_name(f"{NAME}.json.gz")
FAMILY = 0
UNFILTERED = "test-unfiltered"
SPLIT_SIZES = {"test": 1_000, UNFILTERED: 1_000, "validation": 1_000, "train": 10_000}
"""Splits are selected in this order, so the size of the training split can't affect the others."""
SIZE = Size(ops=201, tensors=400, edges=2048)
"""The generator's maximum op and tensor counts. Its densest graphs have 1,640 ± 35 edges."""

Seed = tuple[int, int, int]


def candidate_seed(family: int, split: str, number: int) -> Seed:
    """Return the seed of the nth graph that is generated for a split, before any filtering.

    `family` is an integer that differs between suites, so that they share no seeds.
    """
    # NumPy pads short seeds with zeros. The last element is never zero, so these seeds can't
    # collide with a shorter one.
    return number, family, 1 + list(SPLIT_SIZES).index(split)


class SyntheticSuite(SeededSuite):
    """Random graphs of 50 to 200 ops, generated and filtered as in the REGAL paper's data set."""

    splits = tuple(reversed(SPLIT_SIZES))
    suite_name, split_sizes, max_size = NAME, SPLIT_SIZES, SIZE

    def draw(self, index: int) -> Graph:
        listed = _read_index()[self.split]
        seed = candidate_seed(FAMILY, self.split, listed["candidates"][index])
        graph = generate_graph(seed, name=f"{self.name}/{index}")
        check = partial(check_digest, graph, listed["digests"][index])
        return Graph.deferred(check, arrays=graph.arrays, name=graph.name)

    def _load(self, index: int) -> Graph:
        graph = self.draw(index)
        _ = graph.ops
        return graph


@cache
def _read_index() -> Any:
    return json.loads(gzip.decompress(INDEX_FILE.read_bytes()))
