import numpy as np
import pytest

from regal_env import InputError, Sample, summarize

UNIMODAL_NOISE = {
    "normal": lambda rng, n: rng.normal(10, 0.5, n),
    "wide": lambda rng, n: rng.lognormal(2, 0.3, n),
    "a tail": lambda rng, n: 10 + rng.exponential(1, n),
    "heavy tails": lambda rng, n: 10 * np.exp(0.02 * rng.standard_t(2, n)),
    "flat": lambda rng, n: rng.uniform(10, 12, n),
    "outliers": lambda rng, n: np.append(rng.normal(10, 0.1, n - 2), (30, 31)),
    "a coarse timer": lambda rng, n: np.round(rng.normal(10, 1, n)),
}


def two_states(rng, count, slow_share, noise):
    slow = round(count * slow_share)
    return np.repeat((10, 12), (count - slow, slow)) + rng.normal(0, noise, count)


@pytest.mark.parametrize(
    ("count", "slow_share", "noise"),
    [
        (20, 0.5, 0.1),
        (30, 0.3, 0.2),
        (50, 0.7, 0.2),
        (100, 0.1, 0.1),
        (200, 0.4, 0.4),
        (20, 0.4, 0),
    ],
)
def test_states_at_10_and_12_ms_are_told_apart(count, slow_share, noise):
    rng = np.random.default_rng(0)
    summaries = [summarize(two_states(rng, count, slow_share, noise)) for _ in range(20)]
    split = [each for each in summaries if len(each.states) == 2]
    assert len(split) >= 19
    for each in split:
        assert [state.time_ms for state in each.states] == pytest.approx([10, 12], abs=0.35)
        assert each.states[1].share == pytest.approx(slow_share, abs=0.03)
        assert "2 states" in each.warning
    if slow_share != 0.5:
        likeliest = 12 if slow_share > 0.5 else 10
        assert np.median([each.expected for each in split]) == pytest.approx(likeliest, abs=0.1)


@pytest.mark.parametrize("kind", UNIMODAL_NOISE)
def test_unimodal_noise_is_not_split(kind):
    rng = np.random.default_rng(0)
    counts = [5, 10, 20, 50, 200] * 20
    assert sum(bool(summarize(UNIMODAL_NOISE[kind](rng, n)).warning) for n in counts) <= 1


def test_a_far_state_does_not_hide_two_near_ones():
    times = np.repeat((10, 12, 100), 20) * np.random.default_rng(0).normal(1, 0.01, 60)
    found = [state.time_ms for state in summarize(times).states]
    assert found == pytest.approx([10, 12, 100], rel=0.02)


def test_a_summary_has_the_count_minimum_median_mean_and_spread():
    summary = summarize([4, 1, 2, 9])
    assert (summary.count, summary.min, summary.median, summary.mean) == (4, 1, 3, 4)
    assert summary.spread == pytest.approx((38 / 3) ** 0.5 / 4)
    assert summary.normality_p is None
    one = summarize([7.0])
    assert (one.expected, one.spread, one.warning) == (7, None, None)
    with pytest.raises(InputError, match="above 0"):
        summarize([1, float("nan")])


def test_the_expected_value_is_the_mode_and_normality_is_tested():
    rng = np.random.default_rng(0)
    skewed = summarize(5 + rng.gamma(3, 1, 3000))  # Its mode is 7, and its mean 8.
    assert skewed.expected == pytest.approx(7, abs=0.3)
    assert skewed.normality_p < 0.001 < 0.05 < summarize(rng.normal(10, 1, 100)).normality_p


def test_states_are_explained_by_their_conditions():
    times = two_states(np.random.default_rng(0), 40, 0.5, 0.05)
    samples = [
        Sample(t, 86400 + i, 3000 if i < 20 else 2500, 0.5, i // 20) for i, t in enumerate(times)
    ]
    summary = summarize(samples)
    fast, slow = summary.states
    assert (fast.clock_mhz, fast.running, slow.clock_mhz, slow.running) == (3000, 0, 2500, 1)
    assert slow.first_at.startswith("1970-01-02T00:00:20")
    assert "2,500 MHz" in summary.warning
