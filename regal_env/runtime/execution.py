"""One run of a program, on the calling thread or on a worker thread for each device."""

import time
from collections.abc import Sequence
from concurrent.futures import wait
from queue import SimpleQueue
from typing import Any

import torch

from regal_env.runtime.devices import synchronize
from regal_env.runtime.kernels import Memory, empty, plain_dispatch
from regal_env.runtime.layouts import copy_storage
from regal_env.runtime.program import Action, Instruction, Program, Segment
from regal_env.runtime.randomness import GENERATOR_LOCK, restoring
from regal_env.runtime.step_graph import OpKind, StepOp

_ABORT = object()


class _Aborted(Exception):
    """Another device failed, so the message that this one waits for will never arrive."""


class Execution:
    """The state of one step, from its forward pass until the end of its backward pass.

    Args:
        program: The program.
        tensors: The tensors of the model and its inputs, in the order of `Snapshot.tensors`.
        timed: Whether to record how long each op takes.
    """

    def __init__(
        self, program: Program, tensors: Sequence[torch.Tensor], *, timed: bool = False
    ) -> None:
        self.program = program
        self.externals: Memory = dict(enumerate(tensors)) | program.trace.constants
        self._memories = [dict(self.externals) for _ in program.pool.devices]
        self._channels: list[SimpleQueue[Any]] = [
            SimpleQueue() for _ in range(program.num_channels)
        ]
        self._exported: Memory = {}
        self._incoming: dict[int, torch.Tensor | None] = {}
        self._timings: list[tuple[int, Any, Any]] | None = [] if timed else None

    def replace(self, value: int, tensor: torch.Tensor) -> None:
        """Use another tensor for an external value, before the step starts."""
        for memory in (self.externals, *self._memories):
            memory[value] = tensor

    def forward(self) -> list[torch.Tensor]:
        """Run the forward pass, and return the output tensors."""
        self._run_segment(self.program.forward)
        available, self._exported = self.externals | self._exported, {}
        with plain_dispatch():
            return [read(available).detach() for read in self.program.output_readers]

    def start_backward(self, gradients: Sequence[torch.Tensor | None]) -> None:
        """Set the incoming gradient of each output. None stands for zeros."""
        self._incoming = {value: gradients[at] for at, value in self.program.trace.seeds.items()}

    def backward(self, segment: Segment) -> list[torch.Tensor]:
        """Run the next segment of the backward pass, and return the gradients of its leaves."""
        self._run_segment(segment)
        exported, self._exported = self._exported, {}
        readers = self.program.gradient_readers
        with plain_dispatch():
            return [readers[leaf](exported).detach() for leaf in segment.leaves]

    def op_seconds(self) -> list[tuple[int, float]]:
        """Return the op and the duration of each run so far, if the execution is timed."""
        for device in self.program.pool.devices:
            synchronize(device)
        return [
            (op, end - start if isinstance(start, float) else start.elapsed_time(end) / 1e3)
            for op, start, end in self._timings or ()
        ]

    def _run_segment(self, segment: Segment) -> None:
        pool = self.program.pool
        if not pool.workers:
            self._run_instructions(0, segment.instructions[0])
            return
        synchronize(self.program.trace.device)  # The workers don't use the caller's stream.
        futures = []
        try:
            with pool.lock:
                for device, worker in enumerate(pool.workers):
                    instructions = segment.instructions[device]
                    futures.append(worker.submit(self._run_on_worker, device, instructions))
            wait(futures)
        except BaseException:  # Ctrl-C.
            self._abort()
            wait(futures)
            raise
        for future in futures:
            future.result()

    def _run_on_worker(self, device: int, instructions: list[Instruction]) -> None:
        try:
            self._run_instructions(device, instructions)
            synchronize(self.program.pool.devices[device])
        except _Aborted:
            pass
        except BaseException:
            self._abort()
            raise

    def _abort(self) -> None:
        for channel in self._channels:
            channel.put(_ABORT)

    def _run_instructions(self, device: int, instructions: list[Instruction]) -> None:
        memory, ops, timings = self._memories[device], self.program.step.ops, self._timings
        target = self.program.pool.devices[device]
        with plain_dispatch():
            for instruction in instructions:
                is_op = instruction.channel < 0
                start = None if timings is None else _timestamp(target)
                if is_op:
                    self._run_op(ops[instruction.subject], instruction, memory)
                else:
                    self._communicate(instruction, memory, target)
                for value in instruction.frees:
                    memory.pop(value, None)
                if timings is not None and is_op:
                    timings.append((instruction.subject, start, _timestamp(target)))

    def _run_op(self, op: StepOp, instruction: Instruction, memory: Memory) -> None:
        try:
            if op.generator is not None:
                with GENERATOR_LOCK:
                    _run_random_op(op, op.generator, instruction, memory)
            elif op.kind is OpKind.START_BACKWARD:
                memory.update((value, self._incoming_gradient(value)) for value in op.outputs)
            else:
                for call in instruction.calls:
                    call(memory, instruction.preserved)
        except Exception as error:
            error.add_note(
                f"This happened in the op {self.program.step.names[instruction.subject]}."
            )
            raise
        for value in op.exports:
            self._exported[value] = memory[value]

    def _incoming_gradient(self, value: int) -> torch.Tensor:
        """Return an incoming gradient in the layout that the backward pass was traced with."""
        gradient, layout = self._incoming.pop(value), self.program.trace.values[value].layout
        if gradient is None:
            return empty(layout).zero_()
        is_usable = gradient.stride() == layout.strides and not self.program.pool.workers
        if is_usable and not (gradient.is_conj() or gradient.is_neg()):
            return gradient
        return empty(layout).copy_(gradient)

    def _communicate(self, instruction: Instruction, memory: Memory, target: torch.device) -> None:
        """Run one device's side of a send, which blocks both devices, or of a control edge."""
        channel, value, trace = instruction.channel, instruction.subject, self.program.trace
        match instruction.action:
            case Action.SIGNAL:
                self._channels[channel].put(None)
            case Action.WAIT:
                self._receive(channel)
            case Action.SEND:
                self._channels[channel].put(memory[value])
                self._receive(channel + 1)
            case Action.RECEIVE:
                layout, size = trace.values[value]
                memory[value] = self._receive(channel)
                # Only the original of a tensor that is updated in place is ever read.
                if layout.device.type == target.type and value not in trace.modified_externals:
                    memory[value] = copy_storage(memory[value], layout, size, target)
                self._channels[channel + 1].put(None)

    def _receive(self, channel: int) -> Any:
        message = self._channels[channel].get()
        if message is _ABORT:
            raise _Aborted
        return message


def _run_random_op(
    op: StepOp, generator: torch.Generator, instruction: Instruction, memory: Memory
) -> None:
    if op.kind is OpKind.SAVE_RANDOM_STATE:
        memory[op.outputs[0]] = generator.get_state()
        return
    is_repeat = instruction.action is Action.REPEAT
    with restoring([generator] if is_repeat else []):
        if is_repeat:
            generator.set_state(memory[op.inputs[-1]])
        for call in instruction.calls:
            call(memory, instruction.preserved)


def _timestamp(device: torch.device) -> Any:
    if device.type != "cuda":
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record(torch.cuda.current_stream(device))
    return event
