"""The comparison of a plan's predicted time and peak memory with those of real steps."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from regal_env.graph.plan import Run
from regal_env.runtime.devices import synchronize
from regal_env.runtime.layouts import copy_storage
from regal_env.runtime.memory import PeakMeter
from regal_env.runtime.program import Program
from regal_env.runtime.randomness import restoring


@dataclass(frozen=True)
class StepMeasurement:
    """The predicted and the measured time and peak memory of one step. Printing it gives a table.

    Attributes:
        predicted_seconds: The simulated time of the plan.
        measured_seconds: The median wall time of the real steps.
        predicted_peaks: Each device's simulated peak memory, in bytes.
        measured_peaks: Each device's real peak memory, in bytes.
        memory_limits: Each device's limit in bytes, or None for a device without one.
    """

    predicted_seconds: float
    measured_seconds: float
    predicted_peaks: tuple[int, ...]
    measured_peaks: tuple[int, ...]
    memory_limits: tuple[int | None, ...]

    @property
    def predicted_peak(self) -> int:
        """The highest simulated peak of any device, in bytes."""
        return max(self.predicted_peaks)

    @property
    def measured_peak(self) -> int:
        """The highest real peak of any device, in bytes."""
        return max(self.measured_peaks)

    def __str__(self) -> str:
        times = (f"{1e3 * s:,.1f} ms" for s in (self.predicted_seconds, self.measured_seconds))
        rows = [("", "predicted", "measured", "limit"), ("time", *times, "")]
        peaks = zip(self.predicted_peaks, self.measured_peaks, self.memory_limits, strict=True)
        for device, sizes in enumerate(peaks):
            label = "peak memory" if len(self.memory_limits) == 1 else f"peak on device {device}"
            rows.append((label, *("none" if s is None else f"{s / 2**20:,.2f} MiB" for s in sizes)))
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            (label.ljust(width) + "".join(cell.rjust(15) for cell in cells)).rstrip()
            for label, *cells in rows
        )


def measure_step(
    program: Program, tensors: Sequence[torch.Tensor], step: Callable[[], None], repeats: int
) -> StepMeasurement:
    """Measure the memory of `step`, which runs `program`, and time it `repeats` times."""
    seconds = []
    with _preserving_state(program, tensors):
        step()  # A GPU's libraries allocate their workspaces in the first step.
        allocated = _allocated_peaks(program, step)
        for _ in range(repeats):
            synchronize(program.trace.device)
            start = time.perf_counter()
            step()
            synchronize(program.trace.device)
            seconds.append(time.perf_counter() - start)
    problem = program.problem
    # The tensors that exist before the step count towards the device on which the plan puts them.
    for run in program.plan.steps:
        if isinstance(run, Run):
            allocated[run.device] += problem.graph.op(run.op).persistent_memory
    profile = problem.profile(program.plan)
    return StepMeasurement(
        float(profile.runtime) / 1e6,
        statistics.median(seconds),
        tuple(profile.peaks.tolist()),
        tuple(allocated),
        problem.hardware.limits,
    )


def _allocated_peaks(program: Program, step: Callable[[], None]) -> list[int]:
    pool = program.pool
    meters = [PeakMeter(device) for device in pool.devices]
    # The caller frees the workers' results. The profiler must see that, or it would attribute them
    # to whatever is later allocated at their addresses.
    callers = [PeakMeter(torch.device("cpu"))] if pool.workers else []
    for meter in callers:
        meter.start()
    pool.on_each(lambda device: meters[device].start())
    try:
        step()
    finally:
        peaks = pool.on_each(lambda device: meters[device].stop())
        for meter in callers:
            meter.stop()
    return peaks


@contextmanager
def _preserving_state(program: Program, tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    """Undo the steps' effects on buffers, inputs, gradients and random number generators."""
    trace = program.trace
    externals = dict(enumerate(tensors)) | trace.constants
    backups = {
        value: copy_storage(externals[value], *trace.values[value], externals[value].device)
        for value in trace.modified_externals
    }
    gradients = {leaf: tensors[leaf].grad for leaf in program.accumulated}
    try:
        for leaf in gradients:
            tensors[leaf].grad = torch.zeros_like(tensors[leaf])
        with restoring(trace.generators):
            yield
    finally:
        for leaf, gradient in gradients.items():
            tensors[leaf].grad = gradient
        for value, backup in backups.items():
            externals[value].data.copy_(backup)
