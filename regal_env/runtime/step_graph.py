"""The conversion of a trace to a graph whose plans can all be run, and whose memory is exact."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch

from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.importers.builder import unique_names
from regal_env.graph.importers.torch.effects import HazardTracker
from regal_env.runtime.fusion import fuse_calls
from regal_env.runtime.layouts import Layout
from regal_env.runtime.memory import allocated_size
from regal_env.runtime.trace import Call, Trace


class OpKind(Enum):
    """What an op of a step does."""

    EXTERNAL = auto()
    """It stands for a parameter, a buffer, an input or a constant."""
    KERNELS = auto()
    SAVE_RANDOM_STATE = auto()
    """It saves the generator's state, for the repeats of the random op that reads its output."""
    END_FORWARD = auto()
    """It runs after all forward ops. The module returns its outputs at this point."""
    START_BACKWARD = auto()
    """It runs before all backward ops, and produces the incoming gradients."""
    GRADIENT = auto()
    """It passes a finished gradient to autograd."""


@dataclass
class StepOp:
    """An op of a step, whose inputs and outputs are values of the trace."""

    name: str
    kind: OpKind
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    controls: list[int] = field(default_factory=list)
    exports: list[int] = field(default_factory=list)
    """The values that the caller gets when the op first runs."""
    generator: torch.Generator | None = None
    leaf: int | None = None
    """The external value whose gradient the op passes on."""
    recomputable: bool = False

    @property
    def signature(self) -> Hashable:
        """A key that is equal for ops that do the same work."""
        return self.kind, *(call.signature for call in self.calls)


class StepGraph:
    """The ops of one step, in eager PyTorch's order. An op's id is its index in `ops`.

    Args:
        trace: The step's trace.
        devices: The devices that will run it.
        keep_outputs: Whether the caller holds all outputs during the backward pass, instead of only
            the losses.

    Attributes:
        kept_outputs: The values of the outputs that are assumed to exist until the step ends.
    """

    def __init__(self, trace: Trace, devices: list[torch.device], *, keep_outputs: bool) -> None:
        self.trace, self.devices = trace, devices
        self.ops: list[StepOp] = []
        self.producer: dict[int, int] = {}
        self._hazards = HazardTracker()
        self._last_random: list[int] = []
        self._start_backward: int | None = None
        self._leaf_of = {view.value: leaf for leaf, view in trace.gradients.items()}
        self._outputs = list(dict.fromkeys(view.value for view in trace.outputs))
        self.kept_outputs = {
            view.value
            for index, view in enumerate(trace.outputs)
            if keep_outputs
            or len(devices) > 1
            or (index in trace.seeds and _is_scalar(view.layout))
        }.difference(trace.externals)

        for value, name in trace.externals.items():
            self._add(StepOp(name, OpKind.EXTERNAL, outputs=[value]))
        groups = fuse_calls(trace, join_branches=len(devices) == 1)
        for calls in groups:
            if not calls[0].in_backward:
                self._add_kernels(calls)
        self.end_forward = self._add_end_forward()
        if trace.seeds:
            seeds = list(trace.seeds.values())
            start = StepOp(
                "start_backward", OpKind.START_BACKWARD, [], seeds, [], [self.end_forward]
            )
            self._start_backward = self._add(start)
            for calls in groups:
                if calls[0].in_backward:
                    self._add_kernels(calls)
        self.names = list(unique_names([op.name for op in self.ops]))

    def _add(self, op: StepOp) -> int:
        if self._start_backward is not None:
            earlier = [*op.controls, *(self.producer[value] for value in op.inputs)]
            if max(earlier, default=0) < self._start_backward:
                op.controls.append(self._start_backward)
        self.producer.update(dict.fromkeys(op.outputs, len(self.ops)))
        self.ops.append(op)
        return len(self.ops) - 1

    def _add_kernels(self, calls: list[Call]) -> None:
        trace = self.trace
        written = [value for call in calls for value in call.writes]
        overwritten = {value for call in calls for value in call.overwrites}
        read = dict.fromkeys(value for call in calls for value in call.reads)
        named = next((call for call in calls if "empty" not in call.func.__name__), calls[0])
        op = StepOp(
            named.name,
            OpKind.KERNELS,
            [value for value in read if value not in written],
            [value for value in written if value not in overwritten],
            calls,
        )
        op.generator = next((call.generator for call in calls if call.generator is not None), None)
        if op.generator is not None:
            state = op.generator.get_state()
            op.inputs.append(trace.add_value(Layout.of(state), state.nbytes))
            save = StepOp(f"{op.name}.random_state", OpKind.SAVE_RANDOM_STATE, [], op.inputs[-1:])
            save.generator, save.controls = op.generator, [*self._last_random]
            self._add(save)
            self._last_random = [len(self.ops)]

        touched = trace.modified_externals.intersection(read)
        statistics = {value for call in calls for value in call.statistics}
        updated = statistics.union(*(call.updates for call in calls))
        op.controls += self._hazards.access(len(self.ops), sorted(touched), sorted(updated))
        # A repeat could see a later version of an external tensor. Batch normalization is exempt,
        # because its results don't depend on the statistics that it updates.
        op.recomputable = touched <= statistics and not any(c.has_side_effect for c in calls)
        if len(self.devices) > 1:
            op.exports = [value for value in op.outputs if value in self._outputs]
        self._add(op)
        for value in op.outputs:
            if (leaf := self._leaf_of.get(value)) is not None:
                name = f"{trace.externals[leaf]}.grad"
                self._add(StepOp(name, OpKind.GRADIENT, [value], exports=[value], leaf=leaf))

    def _add_end_forward(self) -> int:
        end = StepOp("end_forward", OpKind.END_FORWARD)
        if len(self.devices) == 1:
            end.inputs = end.exports = [v for v in self._outputs if v not in self.trace.externals]
        followed = {self.producer[value] for op in self.ops for value in op.inputs}
        followed.update(*(op.controls for op in self.ops))
        end.controls = [
            index
            for index, op in enumerate(self.ops)
            if index not in followed and op.kind is not OpKind.EXTERNAL
        ]
        return self._add(end)

    def size(self, values: Iterable[int]) -> int:
        """Return the bytes that values occupy on a device. Host tensors beside a GPU take none."""
        device = self.trace.device
        held = (self.trace.values[value] for value in values)
        return sum(
            allocated_size(size, device)
            for layout, size in held
            if layout.device.type == device.type
        )

    def streams_gradients(self, accumulated: Collection[int]) -> bool:
        """Return whether each gradient is added to `.grad`, and freed, as soon as it is ready."""
        return bool(accumulated) and len(self.devices) == 1

    def graph(self, costs: Sequence[int], accumulated: Collection[int]) -> Graph:
        """Return the step as a `Graph`. It has the same ops and edges for any arguments.

        Args:
            costs: Each op's time in microseconds.
            accumulated: The external values that already have a `.grad`, which the step adds to.
        """
        trace = self.trace
        results = {*self.kept_outputs, *trace.seeds.values(), *self._leaf_of}
        kept = set(results)
        if self.streams_gradients(accumulated):
            kept -= {trace.gradients[leaf].value for leaf in accumulated}
        # A final op keeps all its outputs. If the others are the larger part, as with a layer
        # norm's input gradient, the op that exports a value gets a final copy of it instead.
        exporters = {value: at for at, op in enumerate(self.ops) for value in op.exports}
        is_kept_in_place = [
            any(exporters.get(value, at) == at for value in results.intersection(op.outputs))
            or self.size(op.outputs) < 2 * self.size(results.intersection(op.outputs))
            for at, op in enumerate(self.ops)
        ]
        tensors = {
            value: Tensor(at, port)
            for at, op in enumerate(self.ops)
            for port, value in enumerate(op.outputs)
        }

        def convert(at: int, op: StepOp) -> Op:
            if op.kind is OpKind.EXTERNAL:
                size = self.size(op.outputs)
                return Op(at, self.names[at], output_sizes=(0,), persistent_memory=size)
            copies = [v for v in op.exports if v in kept and not is_kept_in_place[self.producer[v]]]
            scratch = [call.cost.scratch for call in op.calls]
            if op.kind is OpKind.KERNELS and op.generator is not None:
                scratch.append(self.size(op.inputs[-1:]))  # A repeat restores the current state.
            return Op(
                at,
                self.names[at],
                costs[at],
                tuple(tensors[value] for value in op.inputs),
                tuple(dict.fromkeys(op.controls)),
                tuple(self.size([value]) for value in (*op.outputs, *copies)),
                temporary_memory=max(scratch, default=0),
                persistent_memory=self.size(op.inputs) if op.leaf in accumulated else 0,
                is_final=bool(copies or (is_kept_in_place[at] and kept.intersection(op.outputs))),
                recomputable=op.recomputable and not is_kept_in_place[at],
            )

        return Graph(tuple(convert(at, op) for at, op in enumerate(self.ops)), trace.name)

    def constraints(self) -> dict[str, Any]:
        """Return the `groups` and `pins` that every plan must obey, as `GraphProblem` keywords."""
        if len(self.devices) == 1:
            return {}
        # A tensor that is updated in place must be the caller's own, and not a copy of it.
        groups = [
            [self.producer[value], *(at for at, op in enumerate(self.ops) if value in op.inputs)]
            for value in sorted(self.trace.modified_externals)
        ]
        groups += [
            [self.producer[op.inputs[0]], at]
            for at, op in enumerate(self.ops)
            if op.kind is OpKind.GRADIENT
        ]
        if self.trace.device.type == "cpu":
            return {"groups": groups}
        # On GPUs, the caller's tensors and the generator are on the model's device.
        home = self.devices.index(self.trace.device)
        pins = {
            at: home
            for at, op in enumerate(self.ops)
            if op.kind is not OpKind.KERNELS or op.exports or op.generator is not None
        }
        return {"groups": groups, "pins": pins}


def _is_scalar(layout: Layout) -> bool:
    return all(size == 1 for size in layout.shape)
