"""The record of one call of a model: its ATen calls, in static single assignment form.

A *value* is one version of the contents of a storage, and is identified by its index in
`Trace.values`. Views share a value, and an in-place call produces a new one. External storages
(parameters, buffers, inputs and constants) are the exception: each is a single value that calls
update in place, because the update must reach the caller's tensor.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from regal_env.runtime.layouts import Layout
from regal_env.runtime.randomness import generator_id


class Value(NamedTuple):
    """One version of a storage, of `size` bytes, and the layout of the tensor that holds it."""

    layout: Layout
    size: int


@dataclass(frozen=True)
class View:
    """A tensor, described as a layout over a value's storage."""

    value: int
    layout: Layout


class KernelCost(NamedTuple):
    """What a call needs when it runs alone. `flops` is None if there is no formula for it."""

    seconds: float = 0.0
    scratch: int = 0
    flops: int | None = 0
    bytes_moved: int = 0


@dataclass(frozen=True)
class Call:
    """One call of an ATen kernel, with a `View` in place of each tensor argument."""

    name: str
    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    in_backward: bool
    signature: Hashable = None
    """A key that is equal for calls that differ only in their data."""
    cost: KernelCost = field(default_factory=KernelCost)
    results: dict[int, int] = field(default_factory=dict)
    """The value of each new storage, by its position among the flattened results."""
    overwrites: dict[int, int] = field(default_factory=dict)
    """The new value for each value that the call modifies. The arguments refer to the new one."""
    updates: tuple[int, ...] = ()
    """The external values that the call modifies, other than `statistics`."""
    statistics: tuple[int, ...] = ()
    """The external running statistics that the call updates, which don't affect its results."""
    generator: torch.Generator | None = None
    """The generator from which the call draws random numbers, if it draws any."""
    grad_enabled: bool = False

    @cached_property
    def reads(self) -> list[int]:
        """The distinct values that must exist before the call."""
        previous = {new: old for old, new in self.overwrites.items()}
        views = [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, View)]
        return list(dict.fromkeys(previous.get(view.value, view.value) for view in views))

    @property
    def writes(self) -> list[int]:
        """The values that the call produces."""
        return [*self.results.values(), *self.overwrites.values()]

    @property
    def has_side_effect(self) -> bool:
        """Whether the call must run exactly once. One that produces nothing is an assertion."""
        return bool(self.updates) or not self.writes


@dataclass
class Trace:
    """The calls of a model's forward pass and, optionally, of its backward pass.

    The first values are the model's and the inputs' tensors, in the order of `Snapshot.tensors`.
    """

    name: str
    device: torch.device
    values: list[Value] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    externals: dict[int, str] = field(default_factory=dict)
    """The name of each external value."""
    constants: dict[int, torch.Tensor] = field(default_factory=dict)
    """The external tensors that are neither inputs nor attributes of the model."""
    outputs: list[View] = field(default_factory=list)
    requires_grad: list[bool] = field(default_factory=list)
    """Whether each output requires a gradient."""
    seeds: dict[int, int] = field(default_factory=dict)
    """The value of the incoming gradient of each differentiated output, by the output's index."""
    gradients: dict[int, View] = field(default_factory=dict)
    """The gradient of each external value that gets one."""
    rebuild: Callable[[Sequence[torch.Tensor], Sequence[torch.Tensor]], Any] = field(init=False)
    """A function from the output tensors and the external tensors to the model's return value."""

    def add_value(self, layout: Layout, size: int) -> int:
        """Add a value, and return its index."""
        self.values.append(Value(layout, size))
        return len(self.values) - 1

    def calls_producing(self, values: Sequence[int], *, with_effects: bool = False) -> list[Call]:
        """Return the calls that some values depend on, in order.

        With `with_effects`, calls that have a side effect or draw random numbers are included too.
        """
        needed, calls = set(values), []
        for call in reversed(self.calls):
            has_effect = call.has_side_effect or call.statistics or call.generator is not None
            if (with_effects and has_effect) or needed.intersection(call.writes):
                needed.update(call.reads)
                calls.append(call)
        return calls[::-1]

    @cached_property
    def modified_externals(self) -> frozenset[int]:
        """The external values that some call updates in place."""
        return frozenset(v for call in self.calls for v in (*call.updates, *call.statistics))

    @cached_property
    def updated_externals(self) -> frozenset[int]:
        """The `modified_externals` other than running statistics, which autograd doesn't track."""
        return frozenset(value for call in self.calls for value in call.updates)

    @cached_property
    def output_aliases(self) -> dict[int, list[int]]:
        """The other differentiable outputs in the storage of each one that shares its storage.

        An output that is a view of an external tensor has an entry too, which may be empty.
        """
        sharing: dict[int, list[int]] = {}
        for index, view in enumerate(self.outputs):
            if self.requires_grad[index]:
                sharing.setdefault(view.value, []).append(index)
        return {
            index: [other for other in indices if other != index]
            for value, indices in sharing.items()
            if len(indices) > 1 or value in self.externals
            for index in indices
        }

    @cached_property
    def generators(self) -> list[torch.Generator]:
        """The distinct generators that the calls draw from."""
        used = (call.generator for call in self.calls if call.generator is not None)
        return list({generator_id(generator): generator for generator in used}.values())

    @cached_property
    def seeds_reaching(self) -> dict[int, frozenset[int]]:
        """The indices of the outputs whose incoming gradients contribute to each gradient."""
        reach = {value: frozenset([output]) for output, value in self.seeds.items()}
        for call in self.calls:
            if outputs := frozenset[int]().union(*(reach.get(value, ()) for value in call.reads)):
                reach.update(dict.fromkeys(call.writes, outputs))
        every = frozenset(self.seeds)
        return {leaf: reach.get(view.value, every) for leaf, view in self.gradients.items()}
