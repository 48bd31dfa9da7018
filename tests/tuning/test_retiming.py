import numpy as np
import pytest

from regal_env import Measurement, Sample, Status
from regal_env.tuning.measure.retiming import RetimedConfig, retime_interleaved
from regal_env.tuning.measure.statistics import STATISTICS


def retime(true_times, rng, statistic="min"):
    """Re-time simulated configurations, with 3% noise and a drift that doubles their times."""
    calls = []

    def measure(number):
        calls.append(number)
        if true_times[number] is None:
            return Measurement(Status.WRONG_RESULT)
        times = (
            true_times[number]
            * 2 ** (len(calls) / 400 + len(calls) // 4 / 12)
            * rng.lognormal(0, 0.03, 5)
        )
        return Measurement(Status.OK, tuple(Sample(time, 0) for time in times))

    finalists = [RetimedConfig(number) for number in range(len(true_times))]
    return retime_interleaved(measure, STATISTICS[statistic], finalists, 10)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_retiming_reports_equals_as_ties_and_the_slower_as_slower(statistic):
    rng = np.random.default_rng(0)
    rankings = [retime([13, 10, 10, 20], rng, statistic) for _ in range(10)]
    tied = [sorted(each.number for each in ranking if each.tied) for ranking in rankings]
    assert tied.count([1, 2]) >= 9


def test_a_configuration_that_fails_is_last_and_ties_with_nothing():
    ranking = retime([None, 10], np.random.default_rng(0))
    assert [(each.number, each.tied) for each in ranking] == [(1, True), (0, False)]
