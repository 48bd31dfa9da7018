import dataclasses
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from regal_env import InfeasibleWarning, KernelProblem, solve
from tests import cases


@pytest.fixture(scope="module")
def faulty(device):
    with KernelProblem(cases.twice(cases.FAULTS), device=device, repeats=3) as problem:
        yield problem


def config(fault):
    return {"FAULT": cases.FAULTS.index(fault), "GROUP": 8}


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("inexact", "wrong_result", "elements of argument 1 are wrong"),
        ("unwritten", "wrong_result", "1 of 4096 elements of argument 1 are wrong: [0] is nan"),
        ("syntax", "build_failed", "error"),
        ("ragged launch", "launch_failed", "INVALID_WORK_GROUP_SIZE"),
        ("segfault", "crashed", "Segmentation fault"),
    ],
)
def test_a_fault_is_a_failure_without_a_time_and_tuning_goes_on(faulty, fault, status, message):
    if fault == "segfault" and faulty.device.kind != "cpu":
        pytest.skip("only on a CPU does a stray write end the process")
    # This also leaves the right answer in the output buffer, for the faulty kernel to hide behind.
    assert len(faulty.evaluate(config("none")).details["samples_ms"]) == 3
    outcome = faulty.evaluate(config(fault))
    assert (outcome.feasible, outcome.cost, outcome.details["status"]) == (False, math.inf, status)
    assert message in outcome.details["message"]


def test_a_kernel_that_prints_does_not_disturb_the_replies(faulty):
    assert faulty.evaluate(config("prints")).feasible


def test_an_endless_kernel_times_out(device):
    if device.kind != "cpu":
        pytest.skip("an endless kernel could hang a GPU's display")
    with KernelProblem(cases.twice(("endless",)), device=device, timeout=2) as problem:
        assert problem.evaluate(config("endless")).details["status"] == "timed_out"


def test_a_run_in_which_nothing_works_says_why(device):
    problem = KernelProblem(cases.twice(("unwritten",)), device=device)
    with problem, pytest.warns(InfeasibleWarning, match="wrong_result"):
        result = solve(problem, "random", budget=2)
    assert (result.feasible, result.evaluations) == (False, 2)


def test_the_result_is_a_fresh_timing_that_is_not_charged(quick_kernel, monkeypatch):
    timed, evaluate = [], quick_kernel.evaluate
    monkeypatch.setattr(quick_kernel, "evaluate", lambda c: timed.append(evaluate(c)) or timed[-1])
    result = solve(quick_kernel, "random", budget=3)
    *tried, fresh = timed
    assert len(tried) == result.evaluations == 3
    assert result.solution == min(tried, key=lambda outcome: outcome.cost).solution
    assert result.details["samples_ms"] is fresh.details["samples_ms"]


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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_busy_worker_ends_with_its_killed_parent(device):
    if device.kind != "cpu":
        pytest.skip("an endless kernel could hang a GPU's display")
    code = (
        "import regal_env, sys; from tests import cases\n"
        "problem = regal_env.KernelProblem(cases.twice(('none', 'endless')))\n"
        "problem.evaluate_reference(); assert 'pyopencl' not in sys.modules\n"
        "print(problem._runner._worker._process.pid, flush=True)\n"
        "problem.evaluate({'FAULT': 4, 'GROUP': 8})"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=root) as parent:
        worker = Path(f"/proc/{int(parent.stdout.readline())}/cmdline")
        time.sleep(2)
        assert b"worker_main" in worker.read_bytes()
        parent.kill()

    def is_running():
        try:
            return bool(worker.read_bytes())  # A zombie's is empty.
        except OSError:
            return False

    deadline = time.monotonic() + 30
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running()
