import dataclasses
import itertools
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from regal_env import InputError, KernelProblem, Store, solve
from regal_env.tuning.measure.runner import Runner
from regal_env.tuning.worker.locks import device_lock
from tests import cases


def test_the_result_comes_from_interleaved_retiming_outside_the_budget(device, tmp_path):
    kernel = cases.twice(groups=(4, 8, 16))
    settings = {"device": device, "store": tmp_path / "store", "rounds": 3, "workers": 1}
    with KernelProblem(kernel, statistic="mean", **settings) as problem:
        result = solve(problem, "random", budget=3)
    ((_, entries),) = Store(tmp_path / "store").contents()
    assert (result.evaluations, len(entries)) == (3, 12)
    rounds = [[entry.config["GROUP"] for entry in entries[i : i + 3]] for i in (3, 6, 9)]
    assert [sorted(each) for each in rounds] == [[4, 8, 16]] * 3
    assert sorted(each[0] for each in rounds) == [4, 8, 16]
    retimed = [
        entry.measurement.samples_ms for entry in entries[3:] if entry.config == result.solution
    ]
    assert result.cost == np.median(np.mean(retimed, axis=1))
    assert result.details["statistics"]["count"] == 15
    assert result.trace[0].cost == np.mean(entries[0].measurement.samples_ms)


def test_a_sample_has_its_time_of_day_and_the_load(quick_kernel):
    began = time.time()
    samples = quick_kernel.measure(quick_kernel.reference).samples
    moments = [began, *(sample.at for sample in samples), time.time()]
    assert moments == sorted(moments)
    assert samples[0].load == pytest.approx(psutil.getloadavg()[0], abs=2)


@pytest.fixture
def requests(monkeypatch):
    """A log of the type, start time and end time of every request to a worker."""
    log, send = [], Runner._request

    def logged(runner, request):
        began = time.monotonic()
        reply = send(runner, request)
        log.append((type(request).__name__, began, time.monotonic()))
        return reply

    monkeypatch.setattr(Runner, "_request", logged)
    return log


@pytest.mark.slow
def test_builds_run_in_parallel_and_nothing_overlaps_a_timing(device, requests):
    if device.kind != "cpu":
        pytest.skip("builds don't disturb a GPU")
    with KernelProblem(
        cases.twice(groups=(1, 2, 4, 8, 16)), device=device, workers=2, rounds=1
    ) as problem:
        assert (
            solve(
                problem, lambda e, rng: e.evaluate_keys(e.problem.keys_of(range(5))), budget=4
            ).evaluations
            == 4
        )
    overlapping = {
        kind
        for one, other in itertools.combinations(requests, 2)
        if one[1] < other[2] and other[1] < one[2]
        for kind in (one[0], other[0])
    }
    assert "Build" in overlapping
    assert "Time" not in overlapping
    assert sum(kind == "Time" for kind, *_ in requests) == 4 + 4  # The fifth is past the budget.


@pytest.mark.slow
def test_an_interrupted_batch_records_no_false_failure(device, tmp_path):
    def interrupt(done):
        raise KeyboardInterrupt

    before = set(psutil.Process().children())
    problem = KernelProblem(
        cases.twice(groups=(1, 2, 4, 8, 16, 32)), device=device, workers=2, store=tmp_path / "s"
    )
    with problem, pytest.raises(KeyboardInterrupt):  # Re-timing starts a new worker.
        solve(
            problem,
            lambda e, rng: e.evaluate_keys(problem.keys_of(range(6))),
            budget=6,
            progress=interrupt,
        )
    assert set(psutil.Process().children()) <= before
    ((_, entries),) = problem.store.contents()
    assert {entry.status for entry in entries} == {"ok"}
    assert len({entry.config["GROUP"] for entry in entries}) < 6


def test_a_timing_waits_for_another_process_and_not_for_a_killed_one(quick_kernel):
    code = (
        "from regal_env.tuning.backends.protocol import Device\n"
        "from regal_env.tuning.worker.locks import device_lock\n"
        f"with device_lock({quick_kernel.device!r}, exclusive=True): input('held\\n')"
    )
    quick_kernel.measure(quick_kernel.reference)
    began = time.monotonic()
    quick_kernel.measure(quick_kernel.reference)
    uncontended = time.monotonic() - began
    other = subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert other.stdout.readline() == b"held\n"
    found = []
    thread = threading.Thread(
        target=lambda: found.append(quick_kernel.measure(quick_kernel.reference))
    )
    thread.start()
    thread.join(10 * uncontended)
    killed = time.time()
    other.kill()
    other.communicate()
    thread.join()
    assert found[0].samples[0].at > killed


def test_the_devices_limits_narrow_the_space(device):
    small = dataclasses.replace(device, max_group_size=128, local_memory=4096)
    problem = KernelProblem("sgemm", size=8, device=small)
    assert 0 < len(problem.space) < 241_600
    for keys in np.random.default_rng(0).random((200, 14)):
        c = problem.decode(keys)
        assert c["MDIMC"] * c["NDIMC"] <= 128
        assert 4 * c["KWG"] * (c["SA"] * c["MWG"] + c["SB"] * c["NWG"]) <= 4096
        assert c in problem.kernel.space


def test_sampled_keys_are_uniform_over_valid_configurations(device):
    kernel = cases.twice(groups=(1, 2, 4, 8, 16, 32))
    space = kernel.space.restricted(lambda c: (c["GROUP"] <= 2) | (c["GROUP"] == 32))
    problem = KernelProblem(dataclasses.replace(kernel, space=space), device=device)
    keys = problem.sample_keys(np.random.default_rng(0), 3000)
    _, counts = np.unique([problem.decode(row)["GROUP"] for row in keys], return_counts=True)
    assert counts == pytest.approx([1000] * 3, rel=0.08)


@pytest.mark.parametrize(
    ("name", "value"),
    [("statistic", "mode"), ("cutoff", 0.5), ("timeout", 0), ("workers", 0), ("rounds", 1.5)],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=name):
        KernelProblem(cases.twice(), **{name: value})


def test_a_batch_that_waits_for_the_device_lock_can_be_interrupted(device):
    problem = KernelProblem(cases.twice(), device=device, workers=2)
    before = threading.active_count()
    with device_lock(device, exclusive=True), pytest.raises(KeyboardInterrupt):  # noqa: PT012, SIM117
        with problem.preparing(list(problem.space)):
            time.sleep(0.1)
            raise KeyboardInterrupt
    assert threading.active_count() <= before
