"""The time of each op of a step: a roofline estimate, or a measurement during real steps."""

import bisect
import math
import statistics
import timeit
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import cache

import torch

from regal_env.graph.importers.builder import GraphBuilder
from regal_env.graph.importers.costs import Costs
from regal_env.graph.importers.machine_load import record_timing
from regal_env.graph.importers.roofline import Roofline
from regal_env.runtime.devices import synchronize
from regal_env.runtime.execution import Execution
from regal_env.runtime.kernels import ones
from regal_env.runtime.layouts import copy_storage
from regal_env.runtime.program import Program
from regal_env.runtime.randomness import restoring
from regal_env.runtime.step_graph import StepGraph

_TIMED_STEPS = 3
_MAX_STEPS, _MAX_SECONDS = 10, 3.0
_STEADY_RATIO = 1.05
_ACCUMULATION_TEST_BYTES = 2**23


def initial_costs(step: StepGraph, costs: Costs) -> list[int]:
    """Return each op's microseconds, from a roofline or from the runs of its calls alone."""
    if not isinstance(costs, Roofline):
        return [math.ceil(1e6 * sum(call.cost.seconds for call in op.calls)) for op in step.ops]
    builder = GraphBuilder()
    estimates = [
        sum(
            builder.estimate_cost(
                costs, str(call.func.overloadpacket), call.cost.flops, call.cost.bytes_moved
            )
            for call in op.calls
        )
        for op in step.ops
    ]
    builder.warn(step.trace.name)
    return estimates


def timed_costs(program: Program, tensors: Sequence[torch.Tensor]) -> list[int]:
    """Return each op's microseconds within real steps, which leave the model unchanged.

    An op that runs alone finds its data in the cache and its memory already mapped. Within a step
    it doesn't, and it also pays for the interpreter and for freeing tensors. Ops that do the same
    work share their mean time in a step, and the median over the steps is taken.
    """
    ops = program.step.ops
    means: dict[Hashable, list[float]] = defaultdict(list)
    with record_timing() as totals:
        for step in _steady_steps(program, tensors):
            samples = defaultdict(list)
            for op, seconds in step:
                samples[ops[op].signature].append(seconds)
            for signature, times in samples.items():
                means[signature].append(statistics.fmean(times))
            totals.append(sum(map(sum, samples.values())))
    return [math.ceil(1e6 * statistics.median(means.get(op.signature, [0]))) for op in ops]


def with_accumulation(
    step: StepGraph, op_costs: Sequence[int], accumulated: Collection[int], costs: Costs
) -> list[int]:
    """Return the ops' costs plus the time that autograd takes to add gradients to `.grad`."""
    # This is timed in the middle of training, so it uses no more memory than a gradient does.
    largest = max((step.size(op.inputs) for op in step.ops if op.leaf in accumulated), default=0)
    test_bytes = max(4, min(largest, _ACCUMULATION_TEST_BYTES))

    def addition(size: int) -> int:
        if isinstance(costs, Roofline):
            return costs.cost(0, 3 * size)
        return math.ceil(size * _microseconds_per_added_byte(step.trace.device, test_bytes))

    return [
        cost + (addition(step.size(op.inputs)) if op.leaf in accumulated else 0)
        for op, cost in zip(step.ops, op_costs, strict=True)
    ]


@cache
def _microseconds_per_added_byte(device: torch.device, size: int) -> float:
    total = torch.zeros(size // 4, dtype=torch.float32, device=device)

    def add() -> None:
        total.add_(total)
        synchronize(device)

    seconds = timeit.repeat(add, number=1, repeat=5)
    return 1e6 * statistics.median(seconds) / size


def _steady_steps(
    program: Program, tensors: Sequence[torch.Tensor]
) -> list[list[tuple[int, float]]]:
    """Run steps until the fastest few agree, or a limit is reached, and return those.

    The first steps are slower, because the allocator is still obtaining memory from the system.
    """
    runs: list[tuple[float, list[tuple[int, float]]]] = []
    while len(runs) < _MAX_STEPS:
        step = _timed_step(program, tensors)
        bisect.insort(runs, (sum(seconds for _, seconds in step), step))
        totals = [total for total, _ in runs]
        is_steady = (
            len(runs) > _TIMED_STEPS and totals[_TIMED_STEPS - 1] < _STEADY_RATIO * totals[0]
        )
        if is_steady or (len(runs) >= _TIMED_STEPS and sum(totals) > _MAX_SECONDS):
            break
    return [step for _, step in runs[:_TIMED_STEPS]]


def _timed_step(program: Program, tensors: Sequence[torch.Tensor]) -> list[tuple[int, float]]:
    trace = program.trace
    execution = Execution(program, tensors, timed=True)
    for value in trace.modified_externals:
        original = execution.externals[value]
        execution.replace(value, copy_storage(original, *trace.values[value], original.device))
    with torch.no_grad(), restoring(trace.generators):
        outputs = execution.forward()
        pairs = zip(trace.outputs, outputs, strict=True)
        held = [output for view, output in pairs if view.value in program.step.kept_outputs]
        del outputs, pairs
        seeds = {index: ones(trace.values[value].layout) for index, value in trace.seeds.items()}
        execution.start_backward([seeds.get(index) for index in range(len(trace.outputs))])
        for segment in program.backward:
            execution.backward(segment)
    del held
    return execution.op_seconds()
