"""Conversion between a `Plan`, which names ops by id, and the simulator's `Steps` arrays."""

from functools import partial
from numbers import Integral

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph, Tensor
from regal_env.graph.hardware import Hardware
from regal_env.graph.plan import Plan, Run, Send
from regal_env.graph.sim.steps import Steps, send_item_from
from regal_env.graph.sim.tables import Tables

_NEEDS_RECOMPUTE = ", which needs recompute=True"
# Calling the source directly saves a check for each step of a long plan.
_send_item_from = getattr(send_item_from, "py_func", send_item_from)


def to_plan(graph: Graph, hardware: Hardware, steps: Steps, starts: Floats | None = None) -> Plan:
    """Convert valid steps to a `Plan`, with their start times if those are given.

    The plan's `steps` are built on first access, because most episodes' plans are never read.
    """
    copied = Steps(steps.item.copy(), steps.device.copy())
    times = None if starts is None else starts[: len(steps.item)].copy()
    return Plan.deferred(partial(_build_plan, graph, hardware, copied, times), hardware=hardware)


def _build_plan(graph: Graph, hardware: Hardware, steps: Steps, starts: Floats | None) -> Plan:
    """Build the `Run` and `Send` values. Items are numbered as `send_item_from` numbers them."""

    def build_step(item: int, device: int, start: float | None) -> Run | Send:
        if item < len(graph.ops):
            return Run(graph.ops[item].id, device, graph.ops[item].name, start)
        source, tensor = divmod(item - len(graph.ops), len(graph.tensors))
        return Send(graph.tensors[tensor], device, start, source - 1 if source else None)

    times = [None] * len(steps.item) if starts is None else starts.tolist()
    plan_steps = tuple(map(build_step, steps.item.tolist(), steps.device.tolist(), times))
    return Plan(plan_steps, hardware, graph.digest)


def to_steps(graph: Graph, tables: Tables, plan: Plan, *, recompute: bool = False) -> Steps:
    """Validate a plan and convert it to arrays. An `InputError` names the first invalid step."""
    if not isinstance(plan, Plan):
        raise InputError(f"a graph's solution is a Plan, not a {type(plan).__name__}")
    validator = _PlanValidator(graph, tables, recompute)
    items, devices = [], []
    for index, step in enumerate(plan.steps):
        if not isinstance(step, Run | Send):
            raise InputError(f"invalid plan: steps[{index}] is neither a Run nor a Send")
        try:
            items.append(validator.run(step) if isinstance(step, Run) else validator.send(step))
        except InputError as error:
            raise InputError(f"invalid plan: steps[{index}] {error}") from None
        devices.append(step.device if isinstance(step, Run) else step.to)
    missing = [op for op in graph.ops if op.id not in validator.placement]
    if missing:
        others = f", nor do {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"invalid plan: {missing[0]} never runs{others}")
    return Steps(np.array(items, dtype=np.int64), np.array(devices, dtype=np.int64))


class _PlanValidator:
    """A validator of a plan's steps, in order. Each method returns the step's `Steps.item`."""

    def __init__(self, graph: Graph, tables: Tables, recompute: bool) -> None:
        self.graph, self.tables, self.recompute = graph, tables, recompute
        self.devices = tables.cost.shape[1]
        self.pinned, self.leader = tables.pinned.tolist(), tables.leader.tolist()
        self.first_of_group: dict[int, Run] = {}
        self.placement: dict[int, int] = {}
        """The device of each op's latest run."""
        self.latest_run: dict[tuple[int, int], int] = {}
        """The number of each op's latest run on each device, counting all runs."""
        self.num_runs = 0
        self.received: dict[tuple[Tensor, int], int] = {}
        """`num_runs` at the time when each device last received each tensor."""
        self.sent: set[tuple[Tensor, int, int]] = set()
        """The tensor, the number of the run that produced it, and the receiver of each send."""

    def run(self, step: Run) -> int:
        if step.op not in self.graph.index_of:
            raise InputError(f"runs op {step.op}, which isn't in the graph")
        op = self.graph.op(step.op)
        self._check_device(step.device)
        if op.id in self.placement and not (self.recompute and op.may_repeat):
            reason = ", but it isn't recomputable" if self.recompute else _NEEDS_RECOMPUTE
            raise InputError(f"runs {op} a second time{reason}")
        for predecessor in op.predecessors:
            if predecessor not in self.placement:
                raise InputError(f"runs {op} before {self.graph.op(predecessor)}, which it needs")
        for tensor in op.inputs:
            if not self._has_copy(tensor, step.device):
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
        if first.device != step.device and self.tables.next_member[index] != index:
            raise InputError(
                f"runs {op} on device {step.device}, but {self.graph.op(first.op)} of its group "
                f"ran on device {first.device}"
            )
        self.num_runs += 1
        self.placement[op.id], self.latest_run[op.id, step.device] = step.device, self.num_runs
        return index

    def send(self, step: Send) -> int:
        tensor = step.tensor
        if tensor not in self.graph.tensor_index_of:
            raise InputError(f"sends tensor {tensor}, which isn't in the graph")
        self._check_device(step.to)
        if tensor.producer not in self.placement:
            raise InputError(f"sends tensor {tensor} before {self.graph.op(tensor.producer)} runs")
        source = self.placement[tensor.producer]
        if step.source is not None:
            self._check_device(source := step.source)
            if not self._has_copy(tensor, source):
                raise InputError(f"sends tensor {tensor} from device {source}, which lacks it")
        if source == step.to:
            where = "where it was made" if step.source is None else "which is also the sender"
            raise InputError(f"sends tensor {tensor} to device {step.to}, {where}")
        run = self.latest_run.get((tensor.producer, source), 0)
        if run <= self.received.get((tensor, source), 0):
            self._check_relay(f"forwards the copy of tensor {tensor} that device {source} received")
        elif (tensor, run, step.to) in self.sent:
            self._check_relay(f"sends tensor {tensor} to device {step.to} a second time")
        self.sent.add((tensor, run, step.to))
        self.received[tensor, step.to] = self.num_runs
        named = source if self.recompute and step.source is not None else -1
        return _send_item_from(self.tables, self.graph.tensor_index_of[tensor], named)

    def _has_copy(self, tensor: Tensor, device: int) -> bool:
        return (tensor[0], device) in self.latest_run or (tensor, device) in self.received

    def _check_relay(self, action: str) -> None:
        if not self.recompute:
            raise InputError(action + _NEEDS_RECOMPUTE)
        if self.tables.overlapped:
            raise InputError(
                f"{action}, but an overlapped or queued send belongs to one run of its producer; "
                "run the producer again first"
            )

    def _check_device(self, device: int) -> None:
        if not (isinstance(device, Integral) and 0 <= int(device) < self.devices):
            raise InputError(f"uses device {device}, but the devices are 0 to {self.devices - 1}")
