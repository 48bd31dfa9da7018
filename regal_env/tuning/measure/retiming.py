"""The final of a run: its best configurations, timed again in turns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from regal_env.tuning.measure.measurement import Measurement, Sample, Status
from regal_env.tuning.measure.statistics import Statistic

SIGNIFICANCE = 0.05
SMALLEST_DIFFERENCE = 0.01
"""Two builds of the same code can differ by this much, every time."""

_GUEST_EVERY = 4


@dataclass
class Finalist:
    number: int
    rounds_ms: list[float] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    failure: Measurement | None = None
    tied: bool = False
    """Whether it can't be told from the winner. The winner itself is."""

    @property
    def time_ms(self) -> float:
        """The median of its rounds, so that no lucky one decides."""
        return math.inf if self.failure else float(np.median(self.rounds_ms))


def hold_final(
    measure: Callable[[int], Measurement],
    statistic: Statistic,
    finalists: Sequence[Finalist],
    rounds: int,
    guest: Finalist | None = None,
) -> list[Finalist]:
    """Measure each finalist once a round, so that drift falls on all alike. Returns them ranked.

    Args:
        guest: timed for comparison only, and in fewer rounds, as it may be slow.
    """
    for number in range(rounds):
        shift = number % len(finalists)
        guests = [guest] if guest and number % _GUEST_EVERY == 0 else []
        for each in (*finalists[shift:], *finalists[:shift], *guests):
            if each.failure:
                continue
            measurement = measure(each.number)
            if measurement.status is Status.OK:
                each.rounds_ms.append(float(statistic(measurement.samples_ms)))
                each.samples += measurement.samples
            else:
                each.failure = measurement
    ranked = sorted(finalists, key=lambda each: each.time_ms)
    # The winner is picked after the fact, so any pair could have been the one compared.
    level = SIGNIFICANCE / max(math.comb(len(ranked), 2), 1)
    for each in ranked:
        each.tied = not each.failure and not is_slower(each.rounds_ms, ranked[0].rounds_ms, level)
    return ranked


def is_slower(rounds_ms: Sequence[float], winner_ms: Sequence[float], level: float) -> bool:
    """By Wilcoxon's signed-rank test, on the ratio in each round."""
    differences = np.log(rounds_ms) - np.log(winner_ms)
    if np.median(differences) < SMALLEST_DIFFERENCE:
        return False
    from scipy.stats import wilcoxon

    return bool(wilcoxon(differences).pvalue < level)
