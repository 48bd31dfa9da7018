"""Re-timing a run's top configurations, interleaved, to remove selection bias."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from regal_env.tuning.measure.measurement import Measurement, Sample, Status
from regal_env.tuning.measure.statistics import Statistic

SIGNIFICANCE = 0.05
SMALLEST_DIFFERENCE = 0.01
"""The smallest relative difference that counts, since two builds of the same code can differ by
this much consistently.
"""

_BASELINE_EVERY = 4


@dataclass
class RetimedConfig:
    """A configuration that is being re-timed, and its results so far.

    Attributes:
        number: The configuration's number in the search space.
        rounds_ms: Its time in each round.
        samples: The samples of all its rounds.
        failure: The measurement in which it failed, if there was one.
        tied: Whether it isn't significantly slower than the winner. This is true of the winner too.
    """

    number: int
    rounds_ms: list[float] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    failure: Measurement | None = None
    tied: bool = False

    @property
    def time_ms(self) -> float:
        """The median time over the rounds, or infinity after a failure."""
        return math.inf if self.failure else float(np.median(self.rounds_ms))


def retime_interleaved(
    measure: Callable[[int], Measurement],
    statistic: Statistic,
    finalists: Sequence[RetimedConfig],
    rounds: int,
    baseline: RetimedConfig | None = None,
) -> list[RetimedConfig]:
    """Measure each configuration once a round, in rotating order, so that drift affects all alike.

    Args:
        measure: Takes a new measurement of the configuration with a given number.
        statistic: Reduces a measurement's samples to its time in that round.
        finalists: The configurations to compare, which are updated in place.
        rounds: The number of rounds.
        baseline: A configuration that is timed for comparison but not ranked. It is only timed in
            every fourth round, since it may be slow.

    Returns:
        The configurations, fastest first.
    """
    for index in range(rounds):
        shift = index % len(finalists)
        baselines = [baseline] if baseline and index % _BASELINE_EVERY == 0 else []
        for each in (*finalists[shift:], *finalists[:shift], *baselines):
            if each.failure:
                continue
            measurement = measure(each.number)
            if measurement.status is Status.OK:
                each.rounds_ms.append(float(statistic(measurement.samples_ms)))
                each.samples += measurement.samples
            else:
                each.failure = measurement
    ranked = sorted(finalists, key=lambda each: each.time_ms)
    # A Bonferroni correction over all pairs, because the winner is chosen after seeing the times.
    level = SIGNIFICANCE / max(math.comb(len(ranked), 2), 1)
    for each in ranked:
        each.tied = not each.failure and not is_slower(each.rounds_ms, ranked[0].rounds_ms, level)
    return ranked


def is_slower(rounds_ms: Sequence[float], winner_ms: Sequence[float], level: float) -> bool:
    """Return whether paired times are significantly slower, by Wilcoxon's signed-rank test."""
    differences = np.log(rounds_ms) - np.log(winner_ms)
    if np.median(differences) < SMALLEST_DIFFERENCE:
        return False
    from scipy.stats import wilcoxon

    return bool(wilcoxon(differences).pvalue < level)
