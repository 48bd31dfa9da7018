"""The autograd Functions through which `loss.backward()` runs the second half of a plan.

A call creates a chain of nodes. The first receives the outputs' gradients, and each later one runs
a segment of the backward pass and returns the gradients that the segment finishes. Autograd
therefore does the accumulation into `.grad` itself, and calls the parameters' hooks as usual.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from regal_env.core.errors import InputError
from regal_env.runtime.errors import MemoryLimitWarning
from regal_env.runtime.execution import Execution
from regal_env.runtime.program import Program, Segment


class PendingStep:
    """A step whose backward pass can still run, with the checks that autograd would make."""

    def __init__(self, program: Program, tensors: Sequence[torch.Tensor]) -> None:
        self.program = program
        self.execution: Execution | None = Execution(program, tensors)
        self._versions: dict[str, tuple[torch.Tensor, int]] = {}
        self._saved_outputs: dict[str, tuple[torch.Tensor, int]] = {}
        self._aliased_outputs: dict[int, tuple[torch.Tensor, int]] = {}
        self._dropped_outputs: list[StorageWeakRef] = []
        self._arrived: set[int] = set()
        self._has_started = False

    @property
    def is_waiting(self) -> bool:
        """Whether the step holds activations for a backward pass that hasn't started."""
        return not self._has_started

    def forward(self) -> list[torch.Tensor]:
        """Run the forward pass, and note what the caller mustn't modify or hold afterwards."""
        assert self.execution is not None
        program, trace, externals = self.program, self.program.trace, self.execution.externals
        outputs = _run_forward(self.execution)
        for value in sorted(program.saved.intersection(externals)):
            if not externals[value].is_inference():
                self._versions[trace.externals[value]] = externals[value], externals[value]._version
        for index, (view, output) in enumerate(zip(trace.outputs, outputs, strict=True)):
            if index in trace.output_aliases:
                counter = output.detach()  # It keeps the version counter, but not the storage.
                counter.data = output.new_empty(0)
                self._aliased_outputs[index] = counter, output._version
            if view.value in program.saved:  # The alias shares the output's version counter.
                self._saved_outputs[f"output {index}"] = output.detach(), output._version
            elif view.value not in program.step.kept_outputs and view.value not in externals:
                self._dropped_outputs.append(StorageWeakRef(output.untyped_storage()))  # type: ignore[no-untyped-call]
        return outputs

    def start_backward(self, gradients: Sequence[torch.Tensor | None]) -> None:
        """Check that the backward pass can run as it was planned, and give it its gradients."""
        if self._has_started or self.execution is None:
            raise InputError(
                "a plan frees its activations during the backward pass, so that can run only once "
                "per call, even with retain_graph=True. Add the losses, and call backward once"
            )
        if torch.is_grad_enabled():
            raise InputError("a plan's backward pass can't be differentiated (create_graph=True)")
        self._arrived = {index for index, each in enumerate(gradients) if each is not None}
        if unplanned := self._arrived.difference(self.program.trace.seeds):
            raise InputError(
                f"output {min(unplanned)} of the model got a gradient, but the plan differentiates "
                f'only outputs {list(self.program.trace.seeds)}. Compile it with backward="all"'
            )
        _check_versions(self._versions | self._saved_outputs, "after the forward pass")
        self._check_aliased_outputs()
        is_held = not all(storage.expired() for storage in self._dropped_outputs)  # type: ignore[no-untyped-call]
        if is_held and self.program.problem.memory_limit is not None:
            warnings.warn(
                "the plan assumes that only the loss is held during the backward pass, but other "
                "outputs still exist, so the memory limit may be exceeded. Delete them before "
                "calling backward, or compile with keep_outputs=True",
                MemoryLimitWarning,
                stacklevel=2,
            )
        self._has_started, self._saved_outputs = True, {}
        self.execution.start_backward(gradients)

    def _check_aliased_outputs(self) -> None:
        """Refuse a change to one view that autograd would have to apply to another's gradient."""
        trace = self.program.trace
        for index, (counter, version) in self._aliased_outputs.items():
            if counter._version == version:
                continue
            others = [f"output {at}" for at in trace.output_aliases[index] if at in self._arrived]
            if other := trace.externals.get(trace.outputs[index].value, next(iter(others), None)):
                raise InputError(
                    f"output {index} was modified in place and shares memory with {other}, which "
                    "a plan's backward pass can't account for. Modify a copy"
                )

    def backward(self, segment: Segment) -> list[torch.Tensor | None]:
        """Run a segment. As in eager PyTorch, a leaf that no gradient reaches gets None."""
        execution, self.execution = self.execution, None  # An error then frees the activations.
        assert execution is not None
        gradients = execution.backward(segment)
        if segment is not self.program.backward[-1]:
            self.execution = execution
        else:
            versions, self._versions = self._versions, {}
            if len(self.program.backward) > 1:  # The parameters' hooks ran between the segments.
                _check_versions(versions, "during the backward pass")
        reaching = self.program.trace.seeds_reaching
        return [
            None if self._arrived.isdisjoint(reaching[leaf]) else gradient
            for leaf, gradient in zip(segment.leaves, gradients, strict=True)
        ]


class _Outputs(torch.autograd.Function):
    """The node that runs the forward pass and receives the outputs' gradients."""

    @staticmethod
    def forward(ctx: Any, step: PendingStep, token: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.step = step
        ctx.set_materialize_grads(False)
        outputs = step.forward()
        flags = zip(outputs, step.program.trace.requires_grad, strict=True)
        ctx.mark_non_differentiable(*(output for output, needed in flags if not needed))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, torch.Tensor]:
        ctx.step.start_backward(gradients)
        return None, _token(ctx.step)


class _BackwardSegment(torch.autograd.Function):
    """The node that runs one segment. An empty tensor links it to the next segment's node."""

    @staticmethod
    def forward(ctx: Any, step: PendingStep, segment: Segment, *_: torch.Tensor) -> torch.Tensor:
        ctx.step, ctx.segment = step, segment
        return _token(step)

    @staticmethod
    def backward(ctx: Any, token: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, token, *ctx.step.backward(ctx.segment)


def run_program(
    program: Program, tensors: Sequence[torch.Tensor]
) -> tuple[Sequence[torch.Tensor], PendingStep | None]:
    """Run a program's forward pass, and return its outputs and the step that awaits backward."""
    _check_no_aliases(program, tensors)
    if not program.backward:
        return _run_forward(Execution(program, tensors)), None
    step = PendingStep(program, tensors)
    token = _token(step)
    for segment in reversed(program.backward):
        leaves = [tensors[leaf] for leaf in segment.leaves]
        token = _BackwardSegment.apply(step, segment, token, *leaves)  # type: ignore[no-untyped-call]
    return _Outputs.apply(step, token), step  # type: ignore[no-untyped-call]


def _token(step: PendingStep) -> torch.Tensor:
    return torch.empty(0, device=step.program.trace.device)


def _run_forward(execution: Execution) -> list[torch.Tensor]:
    outputs = execution.forward()
    # The kernels bypass autograd, which must still learn that these tensors have changed.
    updated = [execution.externals[value] for value in execution.program.trace.updated_externals]
    torch.autograd.graph.increment_version(updated)
    return outputs


def _check_versions(versions: dict[str, tuple[torch.Tensor, int]], moment: str) -> None:
    for name, (tensor, version) in versions.items():
        if tensor._version != version:
            raise InputError(
                f"{name} was modified in place {moment}, but the plan's backward pass reads it. "
                "Modify a copy, or wait until backward has returned"
            )


def _check_no_aliases(program: Program, tensors: Sequence[torch.Tensor]) -> None:
    """Refuse to update a tensor that overlaps another, since the graph lacks that dependency."""
    trace = program.trace
    if not trace.modified_externals:
        return
    externals = dict(enumerate(tensors)) | trace.constants
    spans = sorted(
        (tensor.data_ptr(), tensor.data_ptr() + trace.values[value].size, value)
        for value, tensor in externals.items()
        if trace.values[value].size
    )
    furthest, owner = 0, -1
    for start, end, value in spans:
        if start < furthest and not trace.modified_externals.isdisjoint((owner, value)):
            raise InputError(
                f"{trace.externals[owner]} and {trace.externals[value]} share memory, and the "
                "model modifies one of them in place. Pass a copy"
            )
        furthest, owner = max((furthest, owner), (end, value))
