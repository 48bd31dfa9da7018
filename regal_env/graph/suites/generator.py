"""A generator of random graphs that follows the method of REGAL's synthetic data set.

`synthetic-v1` is stored as seeds, so this module's output must never change. It uses only
`RandomState` and PCG64, whose streams NumPy guarantees to be stable. It implements the four random
graph models itself, since networkx gives no such guarantee.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from numpy.random import PCG64, RandomState

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import starts_of
from regal_env.core.errors import whole_number
from regal_env.graph.arrays import GraphArrays
from regal_env.graph.graph import MAX_OPS as MAX_SIZE
from regal_env.graph.graph import Graph
from regal_env.graph.suites.packed import ops_from_arrays

MIN_OPS, MAX_OPS = 50, 200
"""The default range of the number of ops, not counting the `_SOURCE` op."""
MIN_SIZE = 10

_BELOW_DIAGONAL = np.tri(MAX_OPS, k=-1, dtype=np.bool_)
_OUTPUT_COUNT_CDF = np.array([0.1, 0.9])


def generate_graph(
    seed: int | Sequence[int] | np.random.Generator, *, size: int | None = None, name: str = ""
) -> Graph:
    """Generate a random computation graph, by default of 50 to 200 ops plus a source op.

    The topology comes from an Erdős-Rényi, Barabási-Albert, Watts-Strogatz or stochastic block
    model, as docs/graphs.md describes.

    Args:
        seed: An integer or a sequence of integers. A seed gives the same graph on every machine.
            If it is a NumPy `Generator`, a seed is drawn from it, so this function can be an
            environment's graph sampler.
        size: The exact number of ops, including the source op. It is at least 10. A graph of more
            than 201 ops has as many edges per op as one of 201, which is 2 to 8 on average.
        name: The graph's name.

    Returns:
        The graph.

    Raises:
        InputError: If `size` isn't a whole number from 10 to 2,000,000.

    Examples:
        >>> generate_graph(0) == generate_graph(0) != generate_graph(1)
        True
        >>> len(generate_graph(0, size=1000).ops)
        1000
    """
    if isinstance(seed, np.random.Generator):
        seed = int(seed.integers(2**63))
    rng = RandomState(PCG64(seed))
    count = MIN_OPS + int(rng.random_sample() * (MAX_OPS - MIN_OPS + 1))
    arrays = _sample_arrays(rng, count if size is None else check_size(size) - 1)
    return Graph.deferred(partial(_with_ops, arrays), arrays=arrays, name=name)


def check_size(size: object) -> int:
    """Return a size for `generate_graph` as an int, or raise an `InputError` if it is invalid."""
    return whole_number("size", size, minimum=MIN_SIZE, maximum=MAX_SIZE)


def _sample_arrays(rng: RandomState, count: int) -> GraphArrays:
    edges = _RANDOM_GRAPH_MODELS[int(rng.random_sample() * len(_RANDOM_GRAPH_MODELS))](rng, count)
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
    names = ["_SOURCE", *(f"node_{node}" for node in range(len(arrays.cost) - 1))]
    return Graph(ops_from_arrays(arrays, names))


def _round_to_counts(values: Floats) -> Ints:
    return np.maximum(np.rint(values), 0).astype(np.int64)


# Each random graph model returns its edges as `consumer * count + producer`, in ascending order. A
# producer is lower than its consumer, so that the graph is acyclic.


def _erdos_renyi(rng: RandomState, count: int) -> Ints:
    if count > MAX_OPS:
        return _sparse_edges(rng, count, 0.05)
    return _edges_of(rng.random_sample((count, count)) < 0.05)


def _barabasi_albert(rng: RandomState, count: int) -> Ints:
    """Connect node 2 to nodes 0 and 1, and each later node to two by preferential attachment."""
    draws = _uniform_stream(rng, 2 * (count - 2))
    ends: list[int] = []
    first, second = 0, 1
    for node in range(2, count):
        ends += (first, second, node, node)
        first = second = ends[int(next(draws) * len(ends))]
        while second == first:
            second = ends[int(next(draws) * len(ends))]
    listed = np.array(ends, dtype=np.int64).reshape(-1, 4)
    return np.sort(listed[:, 2:] * count + listed[:, :2], axis=None)


def _watts_strogatz(rng: RandomState, count: int) -> Ints:
    """Connect each node of a ring to the next two, and rewire each edge with probability 0.3."""

    def edge(one: int, other: int) -> int:
        return one * count + other if one > other else other * count + one

    near = np.arange(2 * count) % count
    far = (near + 1 + (np.arange(2 * count) >= count)) % count
    edges = set((np.maximum(near, far) * count + np.minimum(near, far)).tolist())
    rewired = rng.random_sample(len(near)) < 0.3
    draws = _uniform_stream(rng, int(rewired.sum()))
    for node, old in zip(near[rewired].tolist(), far[rewired].tolist(), strict=True):
        # In a small graph, a node may already be connected to all the others.
        if count < MIN_OPS and sum(edge(node, new) in edges for new in range(count)) == count - 1:
            continue
        new = node
        while new == node or edge(node, new) in edges:
            new = int(next(draws) * count)
        edges.remove(edge(node, old))
        edges.add(edge(node, new))
    return np.sort(np.fromiter(edges, np.int64, len(edges)))


def _uniform_stream(rng: RandomState, minimum: int) -> Iterator[float]:
    """Return an endless stream of uniform numbers. The first `minimum` are drawn in one batch."""
    return chain(rng.random_sample(minimum).tolist(), iter(rng.random_sample, None))


def _stochastic_block_model(rng: RandomState, count: int) -> Ints:
    block = (rng.random_sample(count).argsort(kind="stable") % 4).astype(np.int8)
    if count > MAX_OPS:
        edges = _sparse_edges(rng, count, 0.3)
        is_within = block[edges // count] == block[edges % count]
        kept: Ints = edges[is_within | (rng.random_sample(len(edges)) < 0.01 / 0.3)]
        return kept
    draws = rng.random_sample((count, count))
    return _edges_of((draws < 0.01) | ((block[:, None] == block) & (draws < 0.3)))


def _edges_of(adjacency: Bools) -> Ints:
    count = len(adjacency)
    return (adjacency & _BELOW_DIAGONAL[:count, :count]).ravel().nonzero()[0]


def _sparse_edges(rng: RandomState, count: int, probability: float) -> Ints:
    """Draw uniform edges, as many per node as `probability` gives a graph of `MAX_OPS` nodes.

    A constant probability would make the number of edges quadratic in the number of nodes.
    """
    pairs = round(probability * (MAX_OPS - 1) / 2 * count)
    one, other = (rng.random_sample((2, pairs)) * count).astype(np.int64)
    edges = np.sort((np.maximum(one, other) * count + np.minimum(one, other))[one != other])
    distinct: Ints = edges[np.diff(edges, prepend=-1) > 0]
    return distinct


_RANDOM_GRAPH_MODELS = (_erdos_renyi, _barabasi_albert, _watts_strogatz, _stochastic_block_model)
