"""The nodes and edges of a computation graph: ops and the tensors that they produce."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

_BACKWARD_NAME = re.compile(r"(^|\.)backward\.|(^|/)(gradients(_\d+)?|gradient_tape)/")


def restore_fields(instance: Any, state: list[Any]) -> None:
    """Unpickle a dataclass with slots. Fields that were added since then get their defaults."""
    for index, each in enumerate(fields(instance)):
        object.__setattr__(
            instance, each.name, state[index] if index < len(state) else each.default
        )


class Tensor(NamedTuple):
    """A reference to one output of an op.

    Attributes:
        producer: The id of the op that produces the tensor.
        port: The tensor's index among that op's outputs.
    """

    producer: int
    port: int = 0

    def __str__(self) -> str:
        return f"[{self.producer}, {self.port}]"


@dataclass(frozen=True, slots=True)
class Op:
    """An operation, which is a node of a computation graph.

    Sizes are in bytes. A negative size means unknown, and counts as zero.

    Attributes:
        id: An integer that is unique in the graph.
        name: A label, which needn't be unique.
        cost: The running time on a device of speed 1, or a tuple with one such time per device.
        inputs: The tensors that the op reads.
        control_inputs: The ids of ops that must finish first, on whichever device they run.
        output_sizes: The size of each output tensor.
        temporary_memory: The scratch memory that the op needs only while it runs.
        persistent_memory: The memory, such as weights, that the op occupies for the whole run.
        is_final: Whether the outputs stay on the op's device until the end of the run.
        unmodelled: The serialised CostGraphDef node that the op was read from. It lets `save_graph`
            preserve the fields that the cost model ignores.
        recomputable: Whether a plan with recomputation may run the op more than once. Set it to
            False for an op with a side effect. By default, `may_repeat` decides.
        backward: Whether the op belongs to the backward pass. By default, `Graph.is_backward`
            decides.
        transfer_cost: A time that is added to every send of one of the op's outputs, for data whose
            transfers were measured. If it is set, the op's persistent memory is never sent.
    """

    id: int
    name: str = ""
    cost: float | tuple[float, ...] = 0
    inputs: tuple[Tensor, ...] = ()
    control_inputs: tuple[int, ...] = ()
    output_sizes: tuple[int, ...] = ()
    temporary_memory: int = 0
    persistent_memory: int = 0
    is_final: bool = False
    unmodelled: bytes = field(default=b"", repr=False, compare=False)
    recomputable: bool | None = None
    backward: bool | None = field(default=None, repr=False)
    transfer_cost: float | None = field(default=None, repr=False)

    __setstate__ = restore_fields

    def __str__(self) -> str:
        return f"op {self.id} ({self.name!r})" if self.name else f"op {self.id}"

    @property
    def costs(self) -> tuple[float, ...]:
        """The op's `cost` as a tuple, with either one entry or one entry per device."""
        return tuple(self.cost) if isinstance(self.cost, Iterable) else (self.cost,)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The op's output sizes, followed by its temporary and persistent memory."""
        return (*self.output_sizes, self.temporary_memory, self.persistent_memory)

    @property
    def may_repeat(self) -> bool:
        """Whether the op may be recomputed.

        Unless `recomputable` says otherwise, every op may be except one that has persistent memory,
        is final, or is an input of the graph, which is an op with no data input and no cost.
        """
        if self.recomputable is not None:
            return bool(self.recomputable)
        is_input = not self.inputs and not any(self.costs)
        return not (self.persistent_memory > 0 or self.is_final or is_input)

    @property
    def has_backward_name(self) -> bool:
        """Whether the name is one that `from_torch` or TensorFlow gives to a backward op."""
        return bool(_BACKWARD_NAME.search(self.name))

    @property
    def predecessors(self) -> list[int]:
        """The ids of the ops that this one depends on, through data or control edges."""
        return [*(producer for producer, _ in self.inputs), *self.control_inputs]
