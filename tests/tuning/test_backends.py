"""A backend from outside the package gets isolation, checks, stores and environments."""

import json

import gymnasium as gym
import numpy as np
import pytest

from regal_env import (
    DeviceError,
    InputError,
    Kernel,
    KernelProblem,
    Output,
    ParameterSpace,
    Store,
    Winner,
    solve,
)
from tests.tuning.python_backend import PythonBackend

SOURCE = """
import os, sys, time
assert MODE != "typo" and "pyopencl" not in sys.modules

def twice(x, y):
    if MODE == "crash":
        os._exit(3)
    time.sleep({"slow": 0.015, "endless": 1000}.get(MODE, 0))
    y[:] = 3 * x if MODE == "wrong" else 2 * x
"""
X = np.arange(8, dtype=np.float32)


def twice(*modes, output=Output):
    space = ParameterSpace({"MODE": modes})
    return Kernel("twice", SOURCE, space, arguments=[X, output(2 * X)], backend=PythonBackend())


def try_all(evaluator, rng):
    for config in evaluator.problem.space:
        evaluator.evaluate(config)


def test_a_python_function_is_tuned_checked_stored_and_resumed(tmp_path):
    settings = {"store": tmp_path / "s.db", "repeats": 2, "rounds": 2}
    with KernelProblem(twice("slow", "wrong", "fast"), **settings) as problem:
        result = solve(problem, try_all, budget=3)
        assert result.solution == {"MODE": "fast"}
        assert result.details["status_counts"] == {"ok": 2, "wrong_result": 1}
        assert result.details["reference_time_ms"] >= 15
        assert "[1] is 3.0, not 2.0" in problem.evaluate({"MODE": "wrong"}).details["message"]
        assert solve(problem, try_all, budget=3).details["resumed"] == 3
    (best,) = Store(tmp_path / "s.db").best()
    assert (best.config, best.case.device) == ({"MODE": "fast"}, "host")


@pytest.mark.slow
def test_the_environment_survives_a_failed_build_a_crash_and_a_hang():
    kernel = twice("fast", "typo", "crash", "endless")
    with gym.make("regal/Kernel-v0", kernel=kernel, timeout=1) as env:
        env.reset()
        statuses = [env.step([action])[4]["status"] for action in (1, 2, 3, 0)]
    assert statuses == ["build_failed", "crashed", "timed_out", "ok"]


def test_a_python_winner_is_called_and_exported(tmp_path):
    with Winner(twice("fast"), {"MODE": "fast"}) as winner:
        assert winner(X + 1).tolist() == list(range(2, 18, 2))
    winner.save(tmp_path / "w.json")
    assert json.loads((tmp_path / "w.json").read_text())["config"] == {"MODE": "fast"}
    assert winner.source.startswith('# kernel: "twice"')


@pytest.mark.slow
def test_a_class_that_the_worker_cannot_import_is_named(monkeypatch):
    local = type("OnlyInTheParent", (Output,), {"__module__": "json"})
    monkeypatch.setattr(json, "OnlyInTheParent", local, raising=False)
    with pytest.raises(DeviceError, match=r"(?s)can't load the arguments.*OnlyInTheParent"):
        Winner(twice("fast", output=local), {"MODE": "fast"})(X)


def test_the_default_backend_requires_launch_sizes():
    with pytest.raises(InputError, match="launch is a function"):
        Kernel("k", "kernel void k() {}", ParameterSpace({"A": [1]}), arguments=[Output(X)])
