"""Lower bounds on the time that recomputation must add to meet a memory limit.

Consider the moment at which an op `v` first runs. Each tensor that has been produced by then and is
needed afterwards is either kept in memory or recomputed later. A recomputed op's inputs are kept or
recomputed in turn, and all that is kept must fit. The cheapest such choice is a small integer
program, which HiGHS solves. Its optimum for any one `v` is a lower bound.
"""

import math
import time
from typing import Literal

import numpy as np

from regal_env import GraphProblem, InputError
from regal_env.toolkit import Bools, Ints, unknown_name, whole_number
from regal_env.toolkit.jit import owners

MAX_OPS = 20_000
"""The size of the largest graph, because the table of ancestors grows quadratically."""

_ORDERS = ("any", "file")
_INFEASIBLE = 2
# Ops at which more than this share of the needed bytes are the same give much the same bound.
_MAX_OVERLAP = 0.98
_MAX_NODES = 2000
# HiGHS refuses a coefficient of 1e15 or more, which SciPy reports as an infeasible program.
_MAX_COEFFICIENT = 1e12


def extra_compute_bound(
    problem: GraphProblem,
    order: Literal["any", "file"] = "any",
    *,
    ops: int = 4,
    integer: bool = True,
    max_seconds: float | None = None,
) -> float:
    """Compute a lower bound on `details["extra_compute"]` of the plans that meet the memory limit.

    Several devices are treated as one device with their total memory, so the bound is then weak.

    Args:
        problem: A graph problem.
        order: With `"any"`, the bound holds for every plan: it assumes only that an op's ancestors
            run before it and its descendants after it. With `"file"`, it is tighter, but holds only
            for one-device plans whose first runs follow `Graph.program_order`.
        ops: The number of ops for which to solve the program, from those that need most memory.
        integer: Whether to solve the integer program, rather than its faster linear relaxation.
        max_seconds: A time limit for the solver, after which the best bound so far is returned.

    Returns:
        The time of the repeats as a fraction of the time of the first runs, or infinity if no such
            plan meets the limit.

    Raises:
        InputError: If an argument is invalid, or the graph has more than 20,000 ops.

    Examples:
        >>> from regal_env import Graph, Op, Tensor
        >>> a, b, c = (Tensor(op) for op in range(3))
        >>> reads = [(), (a,), (b,), (c,), (Tensor(3), a)]
        >>> graph = Graph(Op(op, cost=1, inputs=reads[op], output_sizes=(1 + (op < 3),))
        ...               for op in range(5))
        >>> extra_compute_bound(GraphProblem(graph, devices=1, memory_limit=5, recompute=True))
        0.2
    """
    if order not in _ORDERS:
        raise unknown_name("order", order, _ORDERS)
    if order == "file" and problem.hardware.devices > 1:
        raise InputError("the bound for the file's order is for one device")
    if len(problem.graph.ops) > MAX_OPS:
        raise InputError(f"the bound takes graphs of at most {MAX_OPS:,} ops")
    ops, limits = whole_number("ops", ops), problem.hardware.limits
    if None in limits:
        return 0.0
    tables = problem.tables
    capacity = sum(limit or 0 for limit in limits) - int(tables.persistent.sum())
    cuts = _Cuts(problem, order)
    deadline, bound = time.monotonic() + (math.inf if max_seconds is None else max_seconds), 0.0
    for op in cuts.most_demanding(ops, capacity):
        if (seconds := deadline - time.monotonic()) > 0 and bound < math.inf:
            bound = max(bound, _cheapest_repeats(problem, cuts, op, capacity, integer, seconds))
    return bound / (float(tables.cost.max(axis=1).sum()) or 1.0)


class _Cuts:
    """What is certain to have run, and to be needed later, when each op first runs.

    Sets of ops are the bits of Python integers.
    """

    def __init__(self, problem: GraphProblem, order: str) -> None:
        tables = self._tables = problem.tables
        count, in_order = len(tables.cost), problem.graph.program_order
        edges = np.stack((owners(tables.successor_start), tables.successors), axis=1)
        if order == "file":
            edges = np.stack((in_order[:-1], in_order[1:]), axis=1).astype(np.int64)
        pairs = edges[np.argsort(in_order)[edges[:, 0]].argsort()].tolist()
        self._up_to = [1 << op for op in range(count)]  # The op and its ancestors.
        onwards = self._up_to.copy()  # The op and its descendants.
        for source, target in pairs:
            self._up_to[target] |= self._up_to[source]
        for source, target in reversed(pairs):
            onwards[source] |= onwards[target]
        # For each tensor, the ops at whose first run it has been produced and is still needed.
        producers = tables.producer.tolist()
        needed = [-1 if tables.is_final[op] else 1 << op for op in producers]
        for tensor, reader in zip(tables.inputs.tolist(), tables.readers.tolist(), strict=True):
            needed[tensor] |= self._up_to[reader]
        self._spans = [ops & onwards[op] for ops, op in zip(needed, producers, strict=True)]

    def _as_mask(self, ops: int) -> Bools:
        count = len(self._up_to)
        packed = np.frombuffer(ops.to_bytes(count // 8 + 1, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)

    def has_run(self, op: int) -> Bools:
        """Return `[op]` whether an op has run when the given op first has."""
        return self._as_mask(self._up_to[op])

    def is_needed(self, op: int) -> Bools:
        """Return `[tensor]` whether a tensor has been produced and is needed by the op or later."""
        return np.array([span >> op & 1 for span in self._spans], dtype=np.bool_)

    def most_demanding(self, count: int, capacity: int) -> list[int]:
        """Return dissimilar ops that need the most memory without recomputation, and too much."""
        sizes = self._tables.size
        demand: Ints = self._tables.temporary.copy()
        for span, size in zip(self._spans, sizes.tolist(), strict=True):
            if size:
                np.add(demand, size, out=demand, where=self._as_mask(span))
        chosen: dict[int, Bools] = {}
        for op in (-demand).argsort(kind="stable")[: 10 * count].tolist():
            if len(chosen) < count and demand[op] > capacity:
                needed = self.is_needed(op)
                shared = [sizes[needed & other].sum() for other in chosen.values()]
                if max(shared, default=0) <= _MAX_OVERLAP * demand[op]:
                    chosen[op] = needed
        return list(chosen)


def _cheapest_repeats(
    problem: GraphProblem, cuts: _Cuts, op: int, capacity: int, integer: bool, seconds: float
) -> float:
    """Bound the time of the repeats after an op's first run.

    The variables are, for each tensor, whether it is kept, and then for each op, whether it is
    repeated. Each constraint but the last says that a tensor is kept or its producer is repeated.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    tables, has_run = problem.tables, cuts.has_run(op)
    tensors, free = len(tables.size), capacity - int(tables.temporary[op])
    is_held = (tables.producer == op) | (tables.is_final & has_run)[tables.producer]
    is_held[tables.inputs[tables.readers == op]] = True
    if tables.size[is_held].sum() > free:
        return math.inf
    may_repeat = problem.recomputable & has_run
    needed = np.flatnonzero(cuts.is_needed(op))
    edges = np.flatnonzero(may_repeat[tables.readers])
    covered = np.concatenate((needed, tables.inputs[edges]))
    rows = np.arange(len(covered))
    shares = np.minimum(tables.size / max(free, 1), _MAX_COEFFICIENT)
    entries = [
        (rows, covered, np.ones(len(rows))),
        (rows, tensors + tables.producer[covered], np.ones(len(rows))),
        (rows[len(needed) :], tensors + tables.readers[edges], -np.ones(len(edges))),
        (np.full(tensors, len(rows)), np.arange(tensors), -shares),
    ]
    row, column, value = map(np.concatenate, zip(*entries, strict=True))
    matrix = coo_array((value, (row, column)), shape=(len(rows) + 1, tensors + len(has_run)))
    lowest = np.concatenate((np.ones(len(needed)), np.zeros(len(edges)), [-min(free, 1)]))
    cost = tables.cost.min(axis=1)
    unit = float(cost.mean()) or 1.0
    result = milp(
        np.concatenate((np.zeros(tensors), cost / unit)),
        integrality=np.full(matrix.shape[1], int(integer)),
        bounds=Bounds(
            np.concatenate((is_held, np.zeros(len(cost)))),
            np.concatenate((np.ones(tensors), may_repeat)),
        ),
        constraints=LinearConstraint(matrix, lowest, np.inf),
        options={"time_limit": seconds, "node_limit": _MAX_NODES},
    )
    if result.status == _INFEASIBLE:
        return math.inf
    bound = result.get("mip_dual_bound") if integer else result.fun if result.success else None
    return max(float(bound or 0.0), 0.0) * unit
