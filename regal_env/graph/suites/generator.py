"""Random graphs, by the recipe of REGAL's synthetic data set.

`synthetic-v1` is stored as seeds, so what this module gives is frozen. It draws only through
`RandomState` and PCG64, whose streams NumPy promises never to change, and builds the four shapes
itself, since networkx promises nothing of the kind.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.random import PCG64, RandomState

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import starts_of
from regal_env.graph.arrays import GraphArrays
from regal_env.graph.graph import Graph, Op, Tensor

MIN_OPS, MAX_OPS = 50, 200
"""Not counting `_SOURCE`."""

# Only this part of a shape's matrix counts, so that edges run from lower nodes to higher ones.
_BELOW_DIAGONAL = np.tri(MAX_OPS, k=-1, dtype=np.bool_)
_OUTPUT_SHARES = np.array([0.1, 0.9])


def generate_graph(seed: int | Sequence[int], *, name: str = "") -> Graph:
    """The synthetic graph of a seed, on every machine. docs/graphs.md gives the recipe."""
    arrays = _draw(RandomState(PCG64(seed)))
    return Graph.deferred(partial(_with_ops, arrays), arrays=arrays, name=name)


def _draw(rng: RandomState) -> GraphArrays:
    count = MIN_OPS + int(rng.random_sample() * (MAX_OPS - MIN_OPS + 1))
    linked = _SHAPES[int(rng.random_sample() * len(_SHAPES))](rng, count)
    edges = (linked & _BELOW_DIAGONAL[:count, :count]).ravel().nonzero()[0]
    consumers, producers = np.divmod(edges, count)

    num_outputs = _OUTPUT_SHARES.searchsorted(rng.random_sample(count), side="right")
    has_port = np.arange(2) < num_outputs[:, None]
    sizes = _whole(rng.normal(50, 10, (count, 2))) * has_port
    choices = num_outputs[producers]
    is_data = (rng.random_sample(len(edges)) >= 0.2) & (choices > 0)
    ports = (rng.random_sample(len(edges)) * choices).astype(np.int64)
    read = np.bincount(consumers, sizes[producers, ports] * is_data, minlength=count)
    costs = _whole((read + sizes[:, 0] + sizes[:, 1]) * (1 + rng.normal(0, 0.1, count)))

    # Op 0 is `_SOURCE`, and node `n` of the shape is op `n + 1`. One with no edge waits for op 0.
    consumers += 1
    cost, size = np.zeros((count + 1, 1)), sizes[has_port]
    cost[1:, 0] = costs
    output_start = starts_of(np.concatenate(([0], num_outputs)))
    num_inputs = np.bincount(consumers[is_data], minlength=count + 1)
    num_controls = np.bincount(consumers[~is_data], minlength=count + 1)
    is_root = num_inputs + num_controls == 0
    is_root[0] = False
    control_start = starts_of(num_controls + is_root)
    controls = np.zeros(control_start[-1], dtype=np.int64)
    controls[(~is_root).repeat(num_controls + is_root)] = producers[~is_data] + 1
    return GraphArrays(
        cost=cost,
        cost_counts=frozenset({1}),
        temporary=np.zeros(count + 1, dtype=np.int64),
        persistent=np.zeros(count + 1, dtype=np.int64),
        is_final=np.zeros(count + 1, dtype=np.bool_),
        output_start=output_start,
        input_start=starts_of(num_inputs),
        inputs=(output_start[1:][producers] + ports)[is_data],
        control_start=control_start,
        controls=controls,
        size=size,
        sent_size=size,
    )


def _with_ops(arrays: GraphArrays) -> Graph:
    def lists(start: Ints, entries: list[Any]) -> list[tuple[Any, ...]]:
        return [tuple(entries[first:end]) for first, end in pairwise(start.tolist())]

    sizes = lists(arrays.output_start, arrays.size.tolist())
    tensors = [Tensor(op, port) for op, own in enumerate(sizes) for port in range(len(own))]
    inputs = lists(arrays.input_start, [tensors[each] for each in arrays.inputs.tolist()])
    controls = lists(arrays.control_start, arrays.controls.tolist())
    names = ["_SOURCE", *(f"node_{node}" for node in range(len(sizes) - 1))]
    costs = arrays.cost[:, 0].astype(np.int64).tolist()
    return Graph(tuple(map(Op, range(len(sizes)), names, costs, inputs, controls, sizes)))


def _whole(values: Floats) -> Ints:
    return np.maximum(np.rint(values), 0).astype(np.int64)


def _erdos_renyi(rng: RandomState, count: int) -> Bools:
    return rng.random_sample((count, count)) < 0.05


def _barabasi_albert(rng: RandomState, count: int) -> Bools:
    """Node 2 joins nodes 0 and 1. Each later one joins two others, drawn by their degree."""
    draws = _draws(rng, 2 * (count - 2))
    ends: list[int] = []
    first, second = 0, 1
    for node in range(2, count):
        ends += (first, second, node, node)
        first = second = ends[int(next(draws) * len(ends))]
        while second == first:
            second = ends[int(next(draws) * len(ends))]
    linked, listed = np.zeros((count, count), dtype=np.bool_), np.array(ends).reshape(-1, 4)
    linked[listed[:, 2:], listed[:, :2]] = True
    return linked


def _watts_strogatz(rng: RandomState, count: int) -> Bools:
    """A ring, each node joined to the next two. Three edges in ten get another far end."""
    linked = np.zeros((count, count), dtype=np.bool_)
    near = np.arange(2 * count) % count
    far = (near + 1 + (np.arange(2 * count) >= count)) % count
    linked[near, far] = linked[far, near] = True
    moved = rng.random_sample(len(near)) < 0.3
    draws, cells = _draws(rng, int(moved.sum())), linked.ravel().data
    for node, old in zip(near[moved].tolist(), far[moved].tolist(), strict=True):
        new = node
        while new == node or cells[node * count + new]:
            new = int(next(draws) * count)
        cells[node * count + old] = cells[old * count + node] = False
        cells[node * count + new] = cells[new * count + node] = True
    return linked


def _draws(rng: RandomState, fewest: int) -> Iterator[float]:
    """Uniform numbers. As many as are sure to be used are drawn at once, which is faster."""
    return chain(rng.random_sample(fewest).tolist(), iter(rng.random_sample, None))


def _four_blocks(rng: RandomState, count: int) -> Bools:
    block = (rng.random_sample(count).argsort(kind="stable") % 4).astype(np.int8)
    draws = rng.random_sample((count, count))
    linked: Bools = (draws < 0.01) | ((block[:, None] == block) & (draws < 0.3))
    return linked


_SHAPES = (_erdos_renyi, _barabasi_albert, _watts_strogatz, _four_blocks)
