"""Conversion between a `Plan`, which names ops by id, and the simulator's `Steps` arrays."""

from functools import partial
from numbers import Integral

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.hardware import Hardware
from regal_env.graph.plan import Plan, Run, Send
from regal_env.graph.sim.steps import Steps, send_item
from regal_env.graph.sim.tables import Tables


def to_plan(graph: Graph, hardware: Hardware, steps: Steps, starts: Floats | None = None) -> Plan:
    """Convert valid steps to a `Plan`, with their start times if those are given.

    The plan's `steps` are built on first access, because most episodes' plans are never read.
    """
    copied = Steps(steps.item.copy(), steps.device.copy())
    times = None if starts is None else starts[: len(steps.item)].copy()
    return Plan.deferred(partial(_build_plan, graph, hardware, copied, times), hardware=hardware)


def _build_plan(graph: Graph, hardware: Hardware, steps: Steps, starts: Floats | None) -> Plan:
    """Build the `Run` and `Send` values. Items number the ops first, and then the tensors."""
    subjects: tuple[Op | Tensor, ...] = (*graph.ops, *graph.tensors)
    times = [None] * len(steps.item) if starts is None else starts.tolist()
    plan_steps = tuple(
        Send(subject, device, start)
        if isinstance(subject := subjects[item], Tensor)
        else Run(subject.id, device, subject.name, start)
        for item, device, start in zip(
            steps.item.tolist(), steps.device.tolist(), times, strict=True
        )
    )
    return Plan(plan_steps, hardware, graph.digest)


def to_steps(graph: Graph, tables: Tables, plan: Plan) -> Steps:
    """Validate a plan and convert it to arrays. An `InputError` names the first invalid step."""
    if not isinstance(plan, Plan):
        raise InputError(f"a graph's solution is a Plan, not a {type(plan).__name__}")
    validator = _PlanValidator(graph, tables)
    indices, devices = [], []
    for index, step in enumerate(plan.steps):
        if not isinstance(step, Run | Send):
            raise InputError(f"invalid plan: steps[{index}] is neither a Run nor a Send")
        try:
            indices.append(validator.run(step) if isinstance(step, Run) else validator.send(step))
        except InputError as error:
            raise InputError(f"invalid plan: steps[{index}] {error}") from None
        devices.append(step.device if isinstance(step, Run) else step.to)
    missing = [op for op in graph.ops if op.id not in validator.placement]
    if missing:
        others = f", nor do {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"invalid plan: {missing[0]} never runs{others}")
    items = np.array(indices, dtype=np.int64)
    is_send = np.array([isinstance(step, Send) for step in plan.steps])
    items[is_send] = send_item(tables, items[is_send])
    return Steps(items, np.array(devices, dtype=np.int64))


class _PlanValidator:
    """A validator of a plan's steps, in order. Each method returns its op's or tensor's index."""

    def __init__(self, graph: Graph, tables: Tables) -> None:
        self.graph = graph
        self.devices = tables.cost.shape[1]
        self.pinned, self.leader = tables.pinned.tolist(), tables.leader.tolist()
        self.first_of_group: dict[int, Run] = {}
        self.placement: dict[int, int] = {}
        self.sent: set[tuple[Tensor, int]] = set()

    def run(self, step: Run) -> int:
        if step.op not in self.graph.index_of:
            raise InputError(f"runs op {step.op}, which isn't in the graph")
        op = self.graph.op(step.op)
        self._check_device(step.device)
        if op.id in self.placement:
            raise InputError(f"runs {op} a second time")
        for predecessor in op.predecessors:
            if predecessor not in self.placement:
                raise InputError(f"runs {op} before {self.graph.op(predecessor)}, which it needs")
        for tensor in op.inputs:
            if self.placement[tensor[0]] != step.device and (tensor, step.device) not in self.sent:
                raise InputError(
                    f"runs {op} on device {step.device}, but its input, tensor {Tensor(*tensor)}, "
                    f"hasn't been sent there from device {self.placement[tensor[0]]}"
                )
        index = self.graph.index_of[op.id]
        if self.pinned[index] not in (-1, step.device):
            raise InputError(
                f"runs {op} on device {step.device}, but it is pinned to {self.pinned[index]}"
            )
        first = self.first_of_group.setdefault(self.leader[index], step)
        if first.device != step.device:
            raise InputError(
                f"runs {op} on device {step.device}, but {self.graph.op(first.op)} of its group "
                f"ran on device {first.device}"
            )
        self.placement[op.id] = step.device
        return index

    def send(self, step: Send) -> int:
        tensor = step.tensor
        if tensor not in self.graph.tensor_index_of:
            raise InputError(f"sends tensor {tensor}, which isn't in the graph")
        self._check_device(step.to)
        if tensor.producer not in self.placement:
            raise InputError(f"sends tensor {tensor} before {self.graph.op(tensor.producer)} runs")
        if self.placement[tensor.producer] == step.to:
            raise InputError(f"sends tensor {tensor} to device {step.to}, where it was made")
        if (tensor, step.to) in self.sent:
            raise InputError(f"sends tensor {tensor} to device {step.to} a second time")
        self.sent.add((tensor, step.to))
        return self.graph.tensor_index_of[tensor]

    def _check_device(self, device: int) -> None:
        if not (isinstance(device, Integral) and 0 <= int(device) < self.devices):
            raise InputError(f"uses device {device}, but the devices are 0 to {self.devices - 1}")
