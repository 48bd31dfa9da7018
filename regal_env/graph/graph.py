"""A computation graph: ops, the tensors that flow between them, and their costs."""

import hashlib
import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice
from numbers import Real
from typing import Any

import numpy as np

from regal_env._jit.arrays import Bools
from regal_env.core.errors import InputError, pluralize
from regal_env.graph.arrays import GraphArrays, build_arrays
from regal_env.graph.deferred import Deferrable
from regal_env.graph.hardware import Hardware
from regal_env.graph.op import Op as Op
from regal_env.graph.op import Tensor as Tensor

MAX_OPS = 2_000_000
# This leaves room in an int64 for every tensor to be allocated and copied at the same time.
_MAX_TOTAL_BYTES = 2**61


def check_op_count(count: int) -> None:
    """Raise an `InputError` if a graph would have more than `MAX_OPS` ops."""
    if count > MAX_OPS:
        raise InputError(f"the graph has more than {MAX_OPS:,} ops, which is the limit")


def check_ops_in(ops: Iterable[object]) -> None:
    """Apply `check_op_count` to a file's op records, without iterating beyond the limit."""
    check_op_count(sum(1 for _ in islice(ops, MAX_OPS + 1)))


@dataclass(frozen=True)
class Graph(Deferrable):
    """An immutable directed acyclic graph of ops, which is validated when it is created.

    Arrays indexed by op follow the order of `ops`, and arrays indexed by tensor follow `tensors`.
    Two graphs are equal if their ops, groups and pins are.

    Attributes:
        ops: The ops, in any order. The order needn't be topological.
        name: A label for plots and messages.
        unmodelled: The serialised CostGraphDef that the graph was read from, without its nodes. It
            lets `save_graph` preserve the fields that the cost model ignores.
        hardware: The hardware that the graph's file describes. A problem uses it for each hardware
            keyword that isn't given.
        groups: Sets of op ids that must run on the same device in every problem.
        pins: Pairs of an op's id and the device on which it must run in every problem.

    Raises:
        InputError: If the graph is empty or has a cycle, a repeated id, an input that doesn't
            exist, or an invalid cost or size.

    Examples:
        >>> load = Op(0, "load", cost=5, output_sizes=(1024,))
        >>> graph = Graph([load, Op(1, "sum", cost=2, inputs=(Tensor(0),))])
        >>> len(graph.ops), graph.num_edges
        (2, 1)
    """

    ops: tuple[Op, ...] = field(repr=False)
    name: str = field(default="", compare=False)
    unmodelled: bytes = field(default=b"", repr=False, compare=False)
    hardware: Hardware | None = field(default=None, repr=False, compare=False)
    groups: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    pins: tuple[tuple[int, int], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", tuple(self.ops))
        object.__setattr__(self, "groups", tuple(map(tuple, self.groups)))
        object.__setattr__(self, "pins", tuple(dict(self.pins).items()))
        if not self.ops:
            raise InputError("the graph is empty: it has no ops")
        check_op_count(len(self.ops))
        for index, op in enumerate(self.ops):
            if self.index_of[op.id] != index:
                raise InputError(f"{op} and {self.op(op.id)} repeat the id {op.id}")
        for op in self.ops:
            self._check_op(op)
        for op_id in chain(*self.groups, dict(self.pins)):
            if op_id not in self.index_of:
                raise InputError(f"a group or a pin names op {op_id!r}, which doesn't exist")
        if sum(int(size) for op in self.ops for size in op.sizes if size > 0) > _MAX_TOTAL_BYTES:
            largest = max(self.ops, key=lambda op: max(op.sizes))
            raise InputError(f"sizes add up to more than 2**61 bytes; the largest is in {largest}")
        _ = self.topological_order

    def _check_op(self, op: Op) -> None:
        if not (op.costs and all(0 <= cost < math.inf for cost in op.costs)):
            raise InputError(f"{op} has the cost {op.cost}; a cost is finite and not negative")
        extra: Any = op.transfer_cost
        if extra is not None and not (isinstance(extra, Real) and 0 <= float(extra) < math.inf):
            raise InputError(
                f"{op} has the transfer cost {extra!r}; it must be a finite number, 0 or more"
            )
        if any(size % 1 for size in op.sizes):
            raise InputError(f"{op} has the sizes {op.sizes}; a size is a whole number of bytes")
        for predecessor in op.predecessors:
            if predecessor not in self.index_of:
                raise InputError(f"{op} has an input from op {predecessor}, which doesn't exist")
        for producer, port in op.inputs:
            count = len(self.op(producer).output_sizes)
            if not 0 <= port < count:
                raise InputError(
                    f"{op} reads output port {port} of {self.op(producer)}, "
                    f"which has {pluralize(count, 'output')}"
                )

    def op(self, op_id: int) -> Op:
        """Look up an op by its id.

        Args:
            op_id: The op's `id`, which may differ from its index in `ops`.

        Returns:
            The op.
        """
        return self.ops[self.index_of[op_id]]

    @cached_property
    def arrays(self) -> GraphArrays:
        """The graph as NumPy arrays. A generated graph has these before its `ops` are built."""
        return build_arrays(self.ops, self.index_of, self.tensor_index_of)

    @cached_property
    def index_of(self) -> dict[int, int]:
        """A mapping from each op's id to its index in `ops`."""
        return {op.id: index for index, op in enumerate(self.ops)}

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """All output tensors, in the order of their producers in `ops` and then by port."""
        return tuple(Tensor(op.id, port) for op in self.ops for port in range(len(op.output_sizes)))

    @cached_property
    def tensor_index_of(self) -> dict[Tensor, int]:
        """A mapping from each tensor to its index in `tensors`."""
        return {tensor: index for index, tensor in enumerate(self.tensors)}

    @cached_property
    def num_edges(self) -> int:
        """The number of distinct data and control edges."""
        return sum(len(set(op.inputs)) + len(set(op.control_inputs)) for op in self.ops)

    @cached_property
    def topological_order(self) -> tuple[int, ...]:
        """The indices of `ops`, ordered so that every op comes after its predecessors."""
        sorter = TopologicalSorter({op.id: op.predecessors for op in self.ops})
        try:
            return tuple(self.index_of[op_id] for op_id in sorter.static_order())
        except CycleError as error:
            names = [str(self.op(op_id)) for op_id in error.args[1]]
            if len(names) > 30:
                names[15:-15] = [f"{len(names) - 30} more"]
            raise InputError(f"the graph has a cycle: {' -> '.join(names)}") from None

    @cached_property
    def program_order(self) -> tuple[int, ...]:
        """The indices of `ops` in their listed order, with each op delayed until it is ready."""
        index_of = self.index_of
        if all(index_of[x] < at for at, op in enumerate(self.ops) for x in op.predecessors):
            return tuple(range(len(self.ops)))
        sorter = TopologicalSorter(
            {at: map(self.index_of.__getitem__, op.predecessors) for at, op in enumerate(self.ops)}
        )
        sorter.prepare()
        ready, order = sorted(sorter.get_ready()), []
        while ready:
            order.append(heapq.heappop(ready))
            sorter.done(order[-1])
            for index in sorter.get_ready():
                heapq.heappush(ready, index)
        return tuple(order)

    @cached_property
    def is_backward(self) -> Bools:
        """`[op]` Whether the op belongs to the backward pass.

        Unless `Op.backward` says otherwise, an op does if `Op.has_backward_name` is true or if it
        depends on a backward op, as an optimizer's update does.
        """
        found: set[int] = set()
        for op in map(self.ops.__getitem__, self.topological_order):
            inferred = op.has_backward_name or not found.isdisjoint(op.predecessors)
            if inferred if op.backward is None else op.backward:
                found.add(op.id)
        return np.array([op.id in found for op in self.ops])

    @cached_property
    def digest(self) -> str:
        """A SHA-256 hash of everything that affects costs. Names and the order of ops don't."""
        lines = (
            f"{op.id} {','.join(repr(float(cost)) for cost in op.costs)} {int(op.is_final)}"
            f"|{' '.join(f'{producer}:{port}' for producer, port in sorted(set(op.inputs)))}"
            f"|{' '.join(map(str, sorted(set(op.control_inputs))))}"
            f"|{' '.join(str(max(int(size), 0)) for size in op.sizes)}"
            + ("" if op.transfer_cost is None else f"|transfer {float(op.transfer_cost)!r}")
            + ("" if op.backward is None else f"|backward {int(op.backward)}")
            for op in sorted(self.ops, key=lambda op: op.id)
        )
        groups = (f"group {' '.join(map(str, ids))}" for ids in sorted(map(sorted, self.groups)))
        pins = (f"pin {op_id} {device}" for op_id, device in sorted(self.pins))
        return hashlib.sha256("\n".join(chain(lines, groups, pins)).encode()).hexdigest()
