import itertools
import threading

import pytest

from regal_env.cli import printing
from regal_env.core import clock


@pytest.mark.parametrize(
    ("command", "default"), [("solve diamond.pbtxt", 5000), ("tune --replay sgemm-cpu-v1", 40)]
)
def test_a_time_limit_replaces_the_default_budget(answer, monkeypatch, command, default):
    readings = itertools.count()  # Each reading of the clock takes a simulated second.
    monkeypatch.setattr(clock, "perf_counter", lambda: float(next(readings)))
    command, seconds = f"{command} --agent random", 200 + default // 5
    assert answer(command)["evaluations"] == default
    assert answer(f"{command} --max-seconds {seconds}")["evaluations"] > default
    assert answer(f"{command} --max-seconds {seconds} --budget 7")["evaluations"] == 7
    assert answer(f"{command} --max-seconds 0.5 --budget 7")["evaluations"] == 1


def test_a_wrong_time_limit_is_refused(run):
    status, _, err = run("solve diamond.pbtxt --max-seconds 0")
    assert (status, "max_seconds must be" in err) == (2, True)


def test_the_progress_bar_advances_without_evaluations(monkeypatch):
    now, logged = [0.0], threading.Event()
    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    monkeypatch.setattr(printing, "_TICK_SECONDS", 0.001)
    monkeypatch.setattr(printing, "_LOG_EVERY_SECONDS", -1)
    monkeypatch.setattr(
        printing, "eprint", lambda line: line == "auto (%): 25/100" and logged.set()
    )
    with printing.search_progress("auto", None, 8):
        now[0] = 2.0
        assert logged.wait(60)


def test_a_dry_run_lists_each_cases_limits(run):
    _, out, _ = run("bench SAMPLES/study-v2.toml --dry-run")
    assert "random | max_seconds 0.01 | seed 0" in out
    assert "random | budget 20 | seed 0" in out
