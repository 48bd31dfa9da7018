"""A generator of random graphs that follows the method of REGAL's synthetic data set.

`synthetic-v1` is stored as seeds, so this module's output must never change. It uses only
`RandomState` and PCG64, whose streams NumPy guarantees to be stable. It implements the four random
graph models itself, since networkx gives no such guarantee.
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
"""The range of the number of ops, not counting the `_SOURCE` op."""

# Only this part of an adjacency matrix is used, so that every edge goes from a lower node to a
# higher one and the graph is acyclic.
_BELOW_DIAGONAL = np.tri(MAX_OPS, k=-1, dtype=np.bool_)
_OUTPUT_COUNT_CDF = np.array([0.1, 0.9])


def generate_graph(seed: int | Sequence[int], *, name: str = "") -> Graph:
    """Generate a random computation graph of 50 to 200 ops, plus a source op.

    The topology comes from an Erdős-Rényi, Barabási-Albert, Watts-Strogatz or stochastic block
    model, as docs/graphs.md describes.

    Args:
        seed: An integer or a sequence of integers. A seed gives the same graph on every machine.
        name: The graph's name.

    Returns:
        The graph.

    Examples:
        >>> generate_graph(0) == generate_graph(0) != generate_graph(1)
        True
    """
    arrays = _sample_arrays(RandomState(PCG64(seed)))
    return Graph.deferred(partial(_with_ops, arrays), arrays=arrays, name=name)


def _sample_arrays(rng: RandomState) -> GraphArrays:
    count = MIN_OPS + int(rng.random_sample() * (MAX_OPS - MIN_OPS + 1))
    adjacency = _RANDOM_GRAPH_MODELS[int(rng.random_sample() * len(_RANDOM_GRAPH_MODELS))](
        rng, count
    )
    edges = (adjacency & _BELOW_DIAGONAL[:count, :count]).ravel().nonzero()[0]
    consumers, producers = np.divmod(edges, count)

    num_outputs = _OUTPUT_COUNT_CDF.searchsorted(rng.random_sample(count), side="right")
    has_port = np.arange(2) < num_outputs[:, None]
    sizes = _round_to_counts(rng.normal(50, 10, (count, 2))) * has_port
    choices = num_outputs[producers]
    is_data = (rng.random_sample(len(edges)) >= 0.2) & (choices > 0)
    ports = (rng.random_sample(len(edges)) * choices).astype(np.int64)
    read = np.bincount(consumers, sizes[producers, ports] * is_data, minlength=count)
    costs = _round_to_counts((read + sizes[:, 0] + sizes[:, 1]) * (1 + rng.normal(0, 0.1, count)))

    # Op 0 is `_SOURCE`, and node `n` of the random graph is op `n + 1`. A node without predecessors
    # gets a control edge from op 0.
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
    def split_csr(start: Ints, entries: list[Any]) -> list[tuple[Any, ...]]:
        return [tuple(entries[first:end]) for first, end in pairwise(start.tolist())]

    sizes = split_csr(arrays.output_start, arrays.size.tolist())
    tensors = [
        Tensor(op, port) for op, op_sizes in enumerate(sizes) for port in range(len(op_sizes))
    ]
    inputs = split_csr(arrays.input_start, [tensors[each] for each in arrays.inputs.tolist()])
    controls = split_csr(arrays.control_start, arrays.controls.tolist())
    names = ["_SOURCE", *(f"node_{node}" for node in range(len(sizes) - 1))]
    costs = arrays.cost[:, 0].astype(np.int64).tolist()
    return Graph(tuple(map(Op, range(len(sizes)), names, costs, inputs, controls, sizes)))


def _round_to_counts(values: Floats) -> Ints:
    return np.maximum(np.rint(values), 0).astype(np.int64)


def _erdos_renyi(rng: RandomState, count: int) -> Bools:
    return rng.random_sample((count, count)) < 0.05


def _barabasi_albert(rng: RandomState, count: int) -> Bools:
    """Connect node 2 to nodes 0 and 1, and each later node to two by preferential attachment."""
    draws = _uniform_stream(rng, 2 * (count - 2))
    ends: list[int] = []
    first, second = 0, 1
    for node in range(2, count):
        ends += (first, second, node, node)
        first = second = ends[int(next(draws) * len(ends))]
        while second == first:
            second = ends[int(next(draws) * len(ends))]
    adjacency, listed = np.zeros((count, count), dtype=np.bool_), np.array(ends).reshape(-1, 4)
    adjacency[listed[:, 2:], listed[:, :2]] = True
    return adjacency


def _watts_strogatz(rng: RandomState, count: int) -> Bools:
    """Connect each node of a ring to the next two, and rewire each edge with probability 0.3."""
    adjacency = np.zeros((count, count), dtype=np.bool_)
    near = np.arange(2 * count) % count
    far = (near + 1 + (np.arange(2 * count) >= count)) % count
    adjacency[near, far] = adjacency[far, near] = True
    rewired = rng.random_sample(len(near)) < 0.3
    draws, cells = _uniform_stream(rng, int(rewired.sum())), adjacency.ravel().data
    for node, old in zip(near[rewired].tolist(), far[rewired].tolist(), strict=True):
        new = node
        while new == node or cells[node * count + new]:
            new = int(next(draws) * count)
        cells[node * count + old] = cells[old * count + node] = False
        cells[node * count + new] = cells[new * count + node] = True
    return adjacency


def _uniform_stream(rng: RandomState, minimum: int) -> Iterator[float]:
    """Return an endless stream of uniform numbers. The first `minimum` are drawn in one batch."""
    return chain(rng.random_sample(minimum).tolist(), iter(rng.random_sample, None))


def _stochastic_block_model(rng: RandomState, count: int) -> Bools:
    block = (rng.random_sample(count).argsort(kind="stable") % 4).astype(np.int8)
    draws = rng.random_sample((count, count))
    adjacency: Bools = (draws < 0.01) | ((block[:, None] == block) & (draws < 0.3))
    return adjacency


_RANDOM_GRAPH_MODELS = (_erdos_renyi, _barabasi_albert, _watts_strogatz, _stochastic_block_model)
