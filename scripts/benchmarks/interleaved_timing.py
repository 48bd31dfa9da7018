"""Interleaved timing and table formatting, shared by the speed benchmarks."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

Workload = Callable[[], float]
"""A function to time. It returns the number of units of work that it did, such as steps."""
HEADER = "| Benchmark | Ours | Baseline | Ratio | Target |\n|---|--:|---|--:|--:|"
_UNITS = ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns"))


class TableRow(NamedTuple):
    """One benchmark's row in the results table.

    `ratios` has one value per round. They are speed-ups whose median must reach `target`, or, if
    `at_most` is set, relative costs whose median must not exceed it.
    """

    benchmark: str
    ours: str
    baseline: str
    ratios: list[float]
    target: float | None = None
    at_most: bool = False

    @property
    def is_met(self) -> bool:
        ratio = float(np.median(self.ratios))
        return not self.target or (ratio <= self.target if self.at_most else ratio >= self.target)

    def __str__(self) -> str:
        spread = f" ({min(self.ratios):.2f} to {max(self.ratios):.2f})" * (len(self.ratios) > 1)
        target = f"{'≤' if self.at_most else '≥'} {self.target:g}" if self.target else ""
        return (
            f"| {self.benchmark} | {self.ours} | {self.baseline} "
            f"| {np.median(self.ratios):.2f}{spread} "
            f"| {target}{'' if self.is_met else ', missed'} |"
        )


def use_cores(count: int) -> None:
    """Pin this process's current and future threads to `count` cores."""
    cores = sorted(os.sched_getaffinity(0))[:count]
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, cores)
    threadpool_limits(count)


def time_interleaved(workloads: Mapping[str, Workload], rounds: int) -> dict[str, list[float]]:
    """Return each workload's seconds per unit of work, for each round.

    Every round runs all the workloads in a new random order, so that drift in the machine's speed
    affects them equally. An initial warm-up round is discarded.
    """
    seconds: dict[str, list[float]] = {name: [] for name in workloads}
    rng = np.random.default_rng(0)
    for _ in range(rounds + 1):
        for name in rng.permutation(list(workloads)):
            start = time.perf_counter()
            units = workloads[name]()
            seconds[name].append((time.perf_counter() - start) / units)
    return {name: times[1:] for name, times in seconds.items()}


def paired_ratios(numerators: list[float], denominators: list[float]) -> list[float]:
    return [a / b for a, b in zip(numerators, denominators, strict=True)]


def rate(seconds: list[float]) -> str:
    return f"{1 / np.median(seconds):,.0f} /s"


def duration(seconds: list[float]) -> str:
    median = np.median(seconds)
    scale, unit = next((each for each in _UNITS if median * each[0] >= 0.5), _UNITS[-1])
    return f"{median * scale:.3g} {unit}"
