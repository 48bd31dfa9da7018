"""The arrays that GraphPlacement needs for the throughput objective, and are otherwise empty."""

from typing import NamedTuple, Self

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.csr import invert_lists
from regal_env.core.errors import InputError
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.tables import Tables

_NO_INTS, _NO_FLOATS = np.empty(0, dtype=np.int64), np.empty(0)
_NO_FLAGS, _NO_MATRIX = np.empty(0, dtype=np.bool_), np.empty((0, 0), dtype=np.bool_)


class PipelineData(NamedTuple):
    """The constants of a throughput problem.

    A node is a set of ops that must share a stage, as in `ContractedGraph`. There are no nodes
    unless the problem is contiguous.
    """

    load_unit: float = 1.0  # the lower bound on the time per sample, or 1 if that is zero
    microbatches: int = 1
    holds_all: bool = False  # whether every stage holds all microbatches, as under GPipe
    is_backward: Bools = _NO_FLAGS  # [op]
    node: Ints = _NO_INTS  # [op] its node, or -1 if contiguity doesn't restrict the op
    pinned: Ints = _NO_INTS  # [node] its device, or -1 for any
    successor_start: Ints = _NO_INTS  # [node + 1] CSR offsets into `successors`
    successors: Ints = _NO_INTS
    predecessor_start: Ints = _NO_INTS  # [node + 1] CSR offsets into `predecessors`
    predecessors: Ints = _NO_INTS

    @classmethod
    def from_problem(cls, problem: GraphProblem) -> Self:
        if not problem.pipeline:
            return cls()
        (is_backward, microbatches, holds_all), ops = problem.pipeline.batching, problem.tables.cost
        if is_backward.shape != (len(ops),):
            raise InputError("the graph's is_backward was changed, and doesn't match its ops")
        constants = float(problem.lower_bound) or 1.0, microbatches, holds_all, is_backward
        if not problem.contiguous:
            return cls(*constants, np.full(len(ops), -1, dtype=np.int64))
        graph = problem.pipeline.contracted
        edges = graph.successor_start, graph.successors
        node = np.where(graph.is_member, graph.node, -1)
        return cls(*constants, node, graph.pinned, *edges, *invert_lists(*edges, len(graph.pinned)))


class PipelineState(NamedTuple):
    """The loads and the stages of a partial plan, which are reused from one episode to the next."""

    compute: Floats = _NO_FLOATS  # [device] the total cost of its ops
    transfer: Floats = _NO_FLOATS  # [device] the total time of the sends that occupy it
    link: Floats = _NO_FLOATS  # [link] the total time of its sends, under queued transfers
    added_transfer: Floats = _NO_FLOATS  # [device] scratch space, all zeros between previews
    added_link: Floats = _NO_FLOATS  # [link] scratch space, all zeros between previews
    is_sent: Bools = _NO_FLAGS  # [tensor] whether it has been sent to any device
    is_saved: Bools = _NO_MATRIX  # [tensor, device] whether it is an activation that is saved there
    saved_bytes: Ints = _NO_INTS  # [device] the saved activations of one microbatch
    downstream: Bools = (
        _NO_MATRIX  # [device, device] whether the edges between placed ops lead there
    )
    node_device: Ints = _NO_INTS  # [node] its device, or -1 if it has none yet
    has_ancestor: Bools = _NO_MATRIX  # [node, device] whether one of its ancestors is on the device
    has_descendant: Bools = _NO_MATRIX  # [node, device] the same for its descendants
    precedes: Bools = _NO_MATRIX  # [device, device] whether its stage must come before the other's
    stack: Ints = _NO_INTS  # [node] scratch space for depth-first search

    @classmethod
    def new(cls, largest: Tables) -> Self:
        """Allocate the state for any problem whose dimensions don't exceed the given tables'."""
        (ops, devices), tensors = largest.cost.shape, len(largest.size)
        links = devices**2 * largest.queued
        return cls(
            compute=np.zeros(devices),
            transfer=np.zeros(devices),
            link=np.zeros(links),
            added_transfer=np.zeros(devices),
            added_link=np.zeros(links),
            is_sent=np.zeros(tensors, dtype=np.bool_),
            is_saved=np.zeros((tensors, devices), dtype=np.bool_),
            saved_bytes=np.zeros(devices, dtype=np.int64),
            downstream=np.zeros((devices, devices), dtype=np.bool_),
            node_device=np.zeros(ops, dtype=np.int64),
            has_ancestor=np.zeros((ops, devices), dtype=np.bool_),
            has_descendant=np.zeros((ops, devices), dtype=np.bool_),
            precedes=np.zeros((devices, devices), dtype=np.bool_),
            stack=np.zeros(ops, dtype=np.int64),
        )
