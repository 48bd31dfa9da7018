"""Checking a device's timer against the host's clock."""

import sys

import numpy as np
import pytest

from regal_env import DeviceError, KernelProblem
from regal_env.tuning.backends.opencl import devices
from regal_env.tuning.backends.opencl.timer import LaunchStamps, find_timer_scale
from tests import cases


def simulated(rate, *, delay_ns=5e4, tick_ns=1, start_offset_ns=0, seed=0):
    """Simulate 10 µs launches between random delays, with a timer of `rate` units a nanosecond."""
    rng, now = np.random.default_rng(seed), 1e12

    def stamp(moment):
        return int(moment * rate // tick_ns * tick_ns) + 5 * 10**15

    def launch():
        nonlocal now
        before, start = now, now + rng.exponential(delay_ns)
        now = start + 1e4 + rng.exponential(delay_ns)
        return LaunchStamps(
            int(before), int(now), stamp(start) + start_offset_ns, stamp(start + 1e4)
        )

    return launch


@pytest.mark.parametrize("delay_ns", [5e4, 5e6, 1e8])
@pytest.mark.parametrize(("rate", "scale"), [(1, 1), (1.001, 1), (0.024, 125 / 3)])
def test_a_correct_and_an_apple_timer_are_recognised_however_busy_the_host(rate, scale, delay_ns):
    for seed in range(20):
        assert find_timer_scale(simulated(rate, delay_ns=delay_ns, seed=seed), 1) == scale


@pytest.mark.parametrize("reported_ns", [1, 15_600_000])
def test_a_coarse_timer_is_no_false_alarm(reported_ns):
    assert find_timer_scale(simulated(1, tick_ns=15_600_000), reported_ns) == 1


@pytest.mark.parametrize(
    ("rate", "start_offset_ns"),
    [(0, 0), (0.001, 0), (0.85, 0), (1.15, 0), (125 / 3, 0), (1, -(10**9)), (1, 10**9)],
)
def test_any_other_timer_is_refused(rate, start_offset_ns):
    with pytest.raises(DeviceError, match="timer is wrong"):
        find_timer_scale(simulated(rate, delay_ns=1e6, start_offset_ns=start_offset_ns), 1)


def test_a_timer_that_cannot_be_checked_is_not_trusted():
    with pytest.raises(DeviceError, match="couldn't be checked"):
        find_timer_scale(simulated(1, delay_ns=1e10), 1)


WRONG_TIMER = """
import types, pyopencl as cl

def profile(event):
    end = event.get_profiling_info(cl.profiling_info.END)
    # Every launch lasts 125 ns, so that the right time is known.
    return types.SimpleNamespace(start=end * {0} // 125 - {0}, end=end * {0} // 125)

cl.Event.profile = property(profile)
"""


@pytest.fixture
def wrong_timer(tmp_path, monkeypatch):
    """A function that makes the timer of each new worker count `ticks` in every 125 ns."""

    def install(ticks):
        (tmp_path / "sitecustomize.py").write_text(WRONG_TIMER.format(ticks))
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
        monkeypatch.setattr(devices, "_probe", devices._probe.__wrapped__)

    return install


@pytest.mark.slow
def test_the_times_of_a_device_with_apples_timer_are_corrected(device, wrong_timer):
    if device.timer_tick_ns > 100:
        pytest.skip("the simulated launch is shorter than a tick of this device's timer")
    wrong_timer(3)
    with pytest.warns(UserWarning, match=r"runs 41\.67 times slower"):
        problem = KernelProblem(cases.twice(), device=devices.list_devices()[device.index])
    with problem:
        assert problem.measure(problem.reference).samples_ms == pytest.approx([125e-6] * 5)


@pytest.mark.slow
def test_a_device_with_another_wrong_timer_fails_the_probe(device, wrong_timer):
    wrong_timer(250)
    assert "timer is wrong" in devices.find_fault(device)
