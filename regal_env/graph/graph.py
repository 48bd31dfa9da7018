"""A computation graph: ops, the tensors between them, and their costs."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import NamedTuple

from regal_env.core.errors import InputError, counted
from regal_env.graph.arrays import GraphArrays, arrays_of
from regal_env.graph.deferred import Deferrable

MAX_OPS = 2_000_000
# Leaves room in an int64 for every size to be held and copied at once.
_MAX_TOTAL_BYTES = 2**61


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise InputError(f"the graph has more than {MAX_OPS:,} ops, which is the limit")


def check_ops_in(ops: Iterable[object]) -> None:
    """Count what stands for each op of a file, and go no further than the limit."""
    check_op_count(sum(1 for _ in islice(ops, MAX_OPS + 1)))


class Tensor(NamedTuple):
    """An op's output."""

    producer: int
    """The op's id."""
    port: int = 0

    def __str__(self) -> str:
        return f"[{self.producer}, {self.port}]"


@dataclass(frozen=True, slots=True)
class Op:
    """A node of a graph. Sizes are bytes; a negative one is unknown, and counts as zero."""

    id: int
    name: str = ""
    cost: float | tuple[float, ...] = 0
    """Its time on a device of speed 1, or one such time for each device."""
    inputs: tuple[Tensor, ...] = ()
    control_inputs: tuple[int, ...] = ()
    """Ids of ops that must finish first, wherever they run."""
    output_sizes: tuple[int, ...] = ()
    temporary_memory: int = 0
    persistent_memory: int = 0
    is_final: bool = False
    """Whether the outputs stay on the op's device to the end."""
    unmodelled: bytes = field(default=b"", repr=False, compare=False)
    """The CostGraphDef node that this was read from, so that saving keeps its other fields."""

    def __str__(self) -> str:
        return f"op {self.id} ({self.name!r})" if self.name else f"op {self.id}"

    @property
    def costs(self) -> tuple[float, ...]:
        """Its one cost, or its cost on each device."""
        return tuple(self.cost) if isinstance(self.cost, Iterable) else (self.cost,)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Every size that the op states."""
        return (*self.output_sizes, self.temporary_memory, self.persistent_memory)

    @property
    def predecessors(self) -> list[int]:
        """Ids of the ops that this one waits for."""
        return [*(producer for producer, _ in self.inputs), *self.control_inputs]


@dataclass(frozen=True)
class Graph(Deferrable):
    """An acyclic graph of ops, checked when it is made.

    Arrays over ops follow the order of `ops`, which needn't be topological. Arrays over tensors
    follow `tensors`.
    """

    ops: tuple[Op, ...] = field(repr=False)
    name: str = field(default="", compare=False)
    unmodelled: bytes = field(default=b"", repr=False, compare=False)
    """The CostGraphDef that this was read from, without its nodes."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", tuple(self.ops))
        if not self.ops:
            raise InputError("the graph is empty: it has no ops")
        check_op_count(len(self.ops))
        for index, op in enumerate(self.ops):
            if self.index_of[op.id] != index:
                raise InputError(f"{op} and {self.op(op.id)} repeat the id {op.id}")
        for op in self.ops:
            self._check_op(op)
        if sum(int(size) for op in self.ops for size in op.sizes if size > 0) > _MAX_TOTAL_BYTES:
            largest = max(self.ops, key=lambda op: max(op.sizes))
            raise InputError(f"sizes add up to more than 2**61 bytes; the largest is in {largest}")
        _ = self.topological_order

    def _check_op(self, op: Op) -> None:
        if not (op.costs and all(0 <= cost < math.inf for cost in op.costs)):
            raise InputError(f"{op} has the cost {op.cost}; a cost is finite and not negative")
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
                    f"which has {counted(count, 'output')}"
                )

    def op(self, op_id: int) -> Op:
        """The op of an id."""
        return self.ops[self.index_of[op_id]]

    @cached_property
    def arrays(self) -> GraphArrays:
        """What problems are built from. A generated graph has these before it has `ops`."""
        return arrays_of(self)

    @cached_property
    def index_of(self) -> dict[int, int]:
        """Each op id's position in `ops`."""
        return {op.id: index for index, op in enumerate(self.ops)}

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """Every output, by producer and then by port."""
        return tuple(Tensor(op.id, port) for op in self.ops for port in range(len(op.output_sizes)))

    @cached_property
    def tensor_index_of(self) -> dict[Tensor, int]:
        """Each tensor's position in `tensors`."""
        return {tensor: index for index, tensor in enumerate(self.tensors)}

    @cached_property
    def num_edges(self) -> int:
        """Data and control edges, a repeated one counted once."""
        return sum(len(set(op.inputs)) + len(set(op.control_inputs)) for op in self.ops)

    @cached_property
    def topological_order(self) -> tuple[int, ...]:
        """Positions in `ops`, each after those of its predecessors."""
        sorter = TopologicalSorter({op.id: op.predecessors for op in self.ops})
        try:
            return tuple(self.index_of[op_id] for op_id in sorter.static_order())
        except CycleError as error:
            names = [str(self.op(op_id)) for op_id in error.args[1]]
            if len(names) > 30:
                names[15:-15] = [f"{len(names) - 30} more"]
            raise InputError(f"the graph has a cycle: {' -> '.join(names)}") from None

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of what the cost model reads. Names and the order of ops don't enter it."""
        lines = (
            f"{op.id} {','.join(repr(float(cost)) for cost in op.costs)} {int(op.is_final)}"
            f"|{' '.join(f'{producer}:{port}' for producer, port in sorted(set(op.inputs)))}"
            f"|{' '.join(map(str, sorted(set(op.control_inputs))))}"
            f"|{' '.join(str(max(int(size), 0)) for size in op.sizes)}"
            for op in sorted(self.ops, key=lambda op: op.id)
        )
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()
