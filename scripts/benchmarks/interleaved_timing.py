"""Timing contenders in turns, for speed.py."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

Work = Callable[[], float]
"""Does some work, and returns how many units it was."""
HEADER = "| What | Ours | Against | Ratio | Target |\n|---|--:|---|--:|--:|"
_UNITS = ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns"))


class Line(NamedTuple):
    """A row of the table. The ratio is a speed-up, or with `at_most` a cost."""

    what: str
    ours: str
    peer: str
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
            f"| {self.what} | {self.ours} | {self.peer} | {np.median(self.ratios):.2f}{spread} "
            f"| {target}{'' if self.is_met else ', missed'} |"
        )


def use_cores(count: int) -> None:
    """For all of this process's threads, and those that it starts later."""
    cores = sorted(os.sched_getaffinity(0))[:count]
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, cores)
    threadpool_limits(count)


def race(field: Mapping[str, Work], rounds: int) -> dict[str, list[float]]:
    """Each one's seconds a unit, round by round, after a round that warms them up."""
    seconds: dict[str, list[float]] = {name: [] for name in field}
    rng = np.random.default_rng(0)
    for _ in range(rounds + 1):
        for name in rng.permutation(list(field)):
            began = time.perf_counter()
            units = field[name]()
            seconds[name].append((time.perf_counter() - began) / units)
    return {name: own[1:] for name, own in seconds.items()}


def over(numerators: list[float], denominators: list[float]) -> list[float]:
    return [a / b for a, b in zip(numerators, denominators, strict=True)]


def rate(seconds: list[float]) -> str:
    return f"{1 / np.median(seconds):,.0f} /s"


def duration(seconds: list[float]) -> str:
    median = np.median(seconds)
    scale, unit = next((each for each in _UNITS if median * each[0] >= 0.5), _UNITS[-1])
    return f"{median * scale:.3g} {unit}"
