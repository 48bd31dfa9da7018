"""The translation of a plan to a list of instructions for each device."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from regal_env.graph.plan import Plan, Run, Send
from regal_env.graph.problem import GraphProblem
from regal_env.runtime.devices import DevicePool
from regal_env.runtime.kernels import PreparedCall, view_reader
from regal_env.runtime.step_graph import OpKind, StepGraph


class Action(Enum):
    """What an instruction does."""

    RUN = auto()
    REPEAT = auto()
    SEND = auto()
    RECEIVE = auto()
    SIGNAL = auto()
    """It tells another device that an op has finished, for a control edge."""
    WAIT = auto()


@dataclass(slots=True)
class Instruction:
    """One step of one device. Its `subject` is an op to run, or a value to send or receive."""

    action: Action
    subject: int
    calls: list[PreparedCall] = field(default_factory=list)
    channel: int = -1
    """The queue through which it meets another device. A send uses the next one for the reply."""
    frees: list[int] = field(default_factory=list)
    """The values whose copies on this device have their last use here."""
    preserved: list[int] = field(default_factory=list)
    """The values that the op overwrites but that are still needed, which it must copy first."""


@dataclass
class Segment:
    """A part of a step that runs without returning control to PyTorch."""

    instructions: list[list[Instruction]]
    """`[device]` The instructions in order."""
    leaves: list[int] = field(default_factory=list)
    """The external values whose gradients are finished in this part."""


class Program:
    """A plan in the form in which it is run.

    Args:
        step: The step's ops.
        problem: The problem of the step's graph.
        plan: A valid plan for the problem.
        pool: The devices.
        accumulated: The external values that already have a `.grad`.

    Attributes:
        forward: The forward pass.
        backward: The backward pass. It has several segments if gradients are accumulated, so that
            autograd can add each one to `.grad` and free it before the next is computed.
        saved: The values that the backward pass reads, and that exist before it starts.
    """

    def __init__(
        self,
        step: StepGraph,
        problem: GraphProblem,
        plan: Plan,
        pool: DevicePool,
        accumulated: Collection[int],
    ) -> None:
        self.step, self.trace, self.pool = step, step.trace, pool
        self.problem, self.plan, self.accumulated = problem, plan, accumulated
        self.num_channels = 0
        self.saved: set[int] = set()
        self.output_readers = [view_reader(self.trace, view) for view in self.trace.outputs]
        self.gradient_readers = {
            leaf: view_reader(self.trace, view) for leaf, view in self.trace.gradients.items()
        }
        self._segments = [self._new_segment()]
        self._first_runs: dict[int, tuple[int, list[Instruction]]] = {}
        self._latest_device: dict[int, int] = {}
        self._awaited: set[tuple[int, int]] = set()
        self._prepared: dict[tuple[int, int, bool], list[PreparedCall]] = {}
        self._last_use: dict[tuple[int, int], Instruction] = {}
        self._made_in_backward: set[tuple[int, int]] = set()
        self._signals: dict[int, list[Instruction]] = {}
        for each in plan.steps:
            if isinstance(each, Run):
                self._add_run(each)
            else:
                self._add_send(each)
        for (value, _), instruction in self._last_use.items():
            instruction.frees.append(value)
        self._finish()
        self.forward, *self.backward = self._segments

    def _new_segment(self) -> Segment:
        return Segment([[] for _ in self.pool.devices])

    def _new_channels(self, count: int) -> int:
        self.num_channels += count
        return self.num_channels - count

    def _append(
        self, device: int, instruction: Instruction, reads: list[int], writes: list[int]
    ) -> None:
        self._segments[-1].instructions[device].append(instruction)
        in_backward = len(self._segments) > 1
        for value in reads:
            self._last_use[value, device] = instruction
            if in_backward and (
                value in self.trace.externals or (value, device) not in self._made_in_backward
            ):
                self.saved.add(value)
        for value in writes:
            if previous := self._last_use.get((value, device)):
                previous.frees.append(value)  # That was the last use of the older copy.
            self._last_use[value, device] = instruction
            if in_backward:
                self._made_in_backward.add((value, device))

    def _add_run(self, run: Run) -> None:
        op, device = self.step.ops[run.op], run.device
        self._latest_device[run.op] = device
        if op.kind is OpKind.EXTERNAL:
            return
        is_streaming = self.step.streams_gradients(self.accumulated)
        if is_streaming and self._segments[-1].leaves and op.kind is not OpKind.GRADIENT:
            self._segments.append(self._new_segment())
        for control in op.controls:
            source, signals = self._first_runs[control]
            if source != device and (control, device) not in self._awaited:
                self._awaited.add((control, device))
                channel = self._new_channels(1)
                signals.append(Instruction(Action.SIGNAL, control, channel=channel))
                self._append(device, Instruction(Action.WAIT, control, channel=channel), [], [])
        is_repeat = run.op in self._first_runs
        key = (run.op, device, is_repeat)
        if key not in self._prepared:
            target = self.pool.devices[device]
            self._prepared[key] = [
                PreparedCall(self.trace, call, target, is_repeat=is_repeat) for call in op.calls
            ]
        action = Action.REPEAT if is_repeat else Action.RUN
        instruction = Instruction(action, run.op, self._prepared[key])
        self._append(device, instruction, op.inputs, op.outputs)
        if not is_repeat:
            self._first_runs[run.op] = device, self._signals.setdefault(id(instruction), [])
        if op.leaf is not None:
            self._segments[-1].leaves.append(op.leaf)
        if op.kind is OpKind.END_FORWARD and self.trace.seeds:
            self._segments.append(self._new_segment())

    def _add_send(self, send: Send) -> None:
        producer, port = send.tensor
        outputs = self.step.ops[producer].outputs
        if port >= len(outputs):  # It only accounts for an exported value, and nothing reads it.
            return
        source = self._latest_device[producer] if send.source is None else send.source
        value, channel = outputs[port], self._new_channels(2)
        self._append(source, Instruction(Action.SEND, value, channel=channel), [value], [])
        self._append(send.to, Instruction(Action.RECEIVE, value, channel=channel), [], [value])

    def _finish(self) -> None:
        """Insert the signals, and find the in-place calls that must copy their operand."""
        trace = self.trace
        shared = {view.value for view in (*trace.outputs, *trace.gradients.values())}
        shared.update(trace.seeds.values())
        for segment in self._segments:
            for instructions in segment.instructions:
                instructions[:] = [
                    each
                    for instruction in instructions
                    for each in (instruction, *self._signals.get(id(instruction), ()))
                ]
                for instruction in instructions:
                    if instruction.calls:
                        op = self.step.ops[instruction.subject]
                        instruction.preserved = [
                            value
                            for value in op.calls[0].overwrites
                            if value in shared or value not in instruction.frees
                        ]
