"""The file format of `models-v2`: NumPy archives from which a graph's arrays are read directly.

Parsing a CostGraphDef builds an `Op` for each node, which is too slow for an environment's reset.
The format holds what the importers produce: ops that are numbered in order and have one cost each.
"""

import io
from itertools import pairwise
from typing import Any

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env._jit.csr import starts_of
from regal_env.core.errors import InputError
from regal_env.graph.arrays import GraphArrays
from regal_env.graph.graph import Graph, Op, Tensor

FORMAT_VERSION = 1


def pack(graph: Graph) -> bytes:
    """Return the contents of a graph's `.npz` file, or raise an `InputError` if it loses data."""
    arrays = graph.arrays
    num_inputs, num_controls = np.diff(arrays.input_start), np.diff(arrays.control_start)
    columns = [
        arrays.cost[:, 0],
        arrays.temporary,
        arrays.persistent,
        arrays.is_final,
        np.diff(arrays.output_start),
        num_inputs,
        num_controls,
    ]
    # Edges are stored as distances, which repeat in each layer and so compress well.
    edges = [
        arrays.output_start[:-1].repeat(num_inputs) - arrays.inputs,
        np.arange(len(graph.ops)).repeat(num_controls) - arrays.controls,
    ]
    file = io.BytesIO()
    np.savez_compressed(
        file,
        ops=np.array(columns).astype("<i8"),
        edges=np.concatenate(edges).astype("<i4"),
        sizes=np.array([arrays.size, arrays.sent_size], dtype="<i8"),
        names=np.frombuffer("\n".join(op.name for op in graph.ops).encode(), dtype=np.uint8),
    )
    if unpack(file.getvalue()) != graph:
        raise InputError(f"{graph.name or 'the graph'} has fields that a suite's file can't store")
    return file.getvalue()


def unpack_arrays(data: bytes) -> GraphArrays:
    """Read the arrays of a packed graph, without building its ops."""
    with np.load(io.BytesIO(data)) as archive:
        ops, edges, sizes = (archive[key].astype(np.int64) for key in ("ops", "edges", "sizes"))
    cost, temporary, persistent, is_final, num_outputs, num_inputs, num_controls = ops
    output_start, input_start = starts_of(num_outputs), starts_of(num_inputs)
    return GraphArrays(
        cost=cost.astype(np.float64).reshape(-1, 1),
        cost_counts=frozenset({1}),
        temporary=temporary.copy(),
        persistent=persistent.copy(),
        is_final=is_final.astype(np.bool_),
        output_start=output_start,
        input_start=input_start,
        inputs=output_start[:-1].repeat(num_inputs) - edges[: input_start[-1]],
        control_start=starts_of(num_controls),
        controls=np.arange(len(cost)).repeat(num_controls) - edges[input_start[-1] :],
        size=sizes[0],
        sent_size=sizes[1],
    )


def unpack(data: bytes, name: str = "") -> Graph:
    """Read a packed graph with its ops."""
    with np.load(io.BytesIO(data)) as archive:
        names = archive["names"].tobytes().decode().split("\n")
    return Graph(ops_from_arrays(unpack_arrays(data), names), name)


def ops_from_arrays(arrays: GraphArrays, names: list[str]) -> tuple[Op, ...]:
    """Build the ops of a graph whose ids are its indices and whose costs are whole numbers."""

    def split_csr(start: Ints, entries: list[Any]) -> list[tuple[Any, ...]]:
        return [tuple(entries[first:end]) for first, end in pairwise(start.tolist())]

    sizes = split_csr(arrays.output_start, arrays.size.tolist())
    tensors = [
        Tensor(op, port) for op, op_sizes in enumerate(sizes) for port in range(len(op_sizes))
    ]
    return tuple(
        map(
            Op,
            range(len(sizes)),
            names,
            arrays.cost[:, 0].astype(np.int64).tolist(),
            split_csr(arrays.input_start, [tensors[each] for each in arrays.inputs.tolist()]),
            split_csr(arrays.control_start, arrays.controls.tolist()),
            sizes,
            arrays.temporary.tolist(),
            arrays.persistent.tolist(),
            arrays.is_final.tolist(),
        )
    )
