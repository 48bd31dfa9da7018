"""Random graphs, by the recipe of REGAL's synthetic data set."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np

from regal_env.graph.graph import Graph, Op, Tensor

MIN_OPS, MAX_OPS = 50, 200
"""Not counting `_SOURCE`."""


def generate_graph(seed: int | Sequence[int], *, name: str = "") -> Graph:
    """The synthetic graph of a seed. docs/graphs.md gives the recipe."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(MIN_OPS, MAX_OPS + 1))
    shape = _random_shape(rng, count)
    ops = [Op(0, "_SOURCE")]
    # Node `n` of the shape becomes op `n + 1`.
    for node in range(count):
        earlier = [ops[other + 1] for other in sorted(shape[node]) if other < node]
        inputs, controls, read = [], [], 0
        for producer in earlier:
            if not producer.output_sizes or rng.random() < 0.2:
                controls.append(producer.id)
            else:
                port = int(rng.integers(len(producer.output_sizes)))
                inputs.append(Tensor(producer.id, port))
                read += producer.output_sizes[port]
        draw = rng.random()
        num_outputs = (draw >= 0.1) + (draw >= 0.9)
        sizes = tuple(max(0, round(rng.normal(50, 10))) for _ in range(num_outputs))
        ops.append(
            Op(
                id=node + 1,
                name=f"node_{node}",
                cost=max(0, round((read + sum(sizes)) * (1 + rng.normal(0, 0.1)))),
                inputs=tuple(inputs),
                control_inputs=tuple(controls) if earlier else (0,),
                output_sizes=sizes,
            )
        )
    return Graph(tuple(ops), name)


def _random_shape(rng: np.random.Generator, count: int) -> Any:
    """An undirected networkx graph on the nodes 0 to `count` - 1, from one of four models."""
    seed = int(rng.integers(2**63))
    match rng.integers(4):
        case 0:
            return nx.fast_gnp_random_graph(count, 0.05, seed=seed)
        case 1:
            return nx.barabasi_albert_graph(count, 2, seed=seed)
        case 2:
            return nx.watts_strogatz_graph(count, 4, 0.3, seed=seed)
    sizes = [len(block) for block in np.array_split(range(count), 4)]
    blocks = nx.random_partition_graph(sizes, 0.3, 0.01, seed=seed)
    return nx.relabel_nodes(blocks, dict(enumerate(rng.permutation(count).tolist())))
