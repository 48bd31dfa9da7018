"""What a tuning run reports about its evaluations and their failures."""

import dataclasses
import math
import pickle
import subprocess
import sys

import pytest

from regal_env import GraphProblem, KernelProblem, Measurement, ReplayProblem, Status, solve
from regal_env.tuning.history import FailedConfigurationsWarning
from tests import cases
from tests.tuning.stored import fake_measurements

pytestmark = pytest.mark.filterwarnings("error")


def agent_that_evaluates(name, *values, **fixed):
    """An agent that evaluates these values of one parameter, in order."""
    return lambda evaluator, rng: [evaluator.evaluate({name: v, **fixed}) for v in values]


def replay(name="A"):
    """Values from 3 up fail, and the others take ten times their value."""
    return ReplayProblem(
        cases.recording(lambda c: 10.0 * c[name] if c[name] < 3 else None, {name: [1, 2, 3, 4, 5]})
    )


def test_the_history_has_each_evaluation_once_in_order():
    result = solve(replay(), agent_that_evaluates("A", 2, 4, 2, 1, 3), budget=4)
    assert result.history.reset_index().to_dict("list") == {
        "evaluation": [1, 2, 3, 4],
        "A": [2, 4, 1, 3],
        "status": ["ok", "launch_failed", "ok", "launch_failed"],
        "time_ms": [20, math.inf, 10, math.inf],
        "message": [""] * 4,
    }
    assert result.details["status_counts"] == {"ok": 2, "launch_failed": 2}
    copy = pickle.loads(pickle.dumps(result))
    assert copy == result
    assert copy.history.equals(result.history)


def test_a_parameter_named_like_a_column_keeps_its_values():
    history = solve(replay("status"), agent_that_evaluates("status", 2), budget=1).history
    assert (history["parameter status"].tolist(), history["status"].tolist()) == ([2], ["ok"])


def test_the_history_of_a_graph_search_has_its_improvements():
    result = solve(GraphProblem(cases.diamond()), "random", budget=200)
    assert result.history.index.tolist() == [point.evaluation for point in result.trace]
    assert result.history.iloc[-1][["cost", "feasible"]].tolist() == [10 + 30 + 5, True]


@pytest.mark.slow
def test_solving_does_not_import_pandas(device):
    code = (
        "import sys, regal_env; from tests import cases\n"
        "problem = regal_env.KernelProblem(cases.twice(), device=sys.argv[1], rounds=1)\n"
        "result = regal_env.solve(problem, 'random', budget=1)\n"
        "assert 'pandas' not in sys.modules and len(result.history) == 1"
    )
    subprocess.run([sys.executable, "-c", code, str(device.index)], cwd=cases.ROOT, check=True)


def test_a_replay_in_which_most_configurations_fail_warns():
    with pytest.warns(FailedConfigurationsWarning, match=r"2 of 3 .*The first, \{'A': 5\}"):
        solve(replay(), agent_that_evaluates("A", 5, 1, 3), budget=3)


def test_a_start_that_is_repaired_is_reported(device, monkeypatch):
    fake_measurements(monkeypatch)
    problem = KernelProblem(cases.twice(groups=(8, 2**40)), device=device)
    with pytest.warns(UserWarning, match=r"starts from the nearest valid one, .*'GROUP': 8\}"):
        solve(problem, "random", budget=1, start=cases.twice_config("none", 2**40))


def tune(device, monkeypatch, groups, time_of):
    """Try these work-group sizes. The reference's is 1."""
    fake_measurements(monkeypatch, lambda program: time_of(*program.launch.local_size))
    problem = KernelProblem(cases.twice(groups=(1, 2, 4, 8)), device=device, rounds=1)
    return solve(problem, agent_that_evaluates("GROUP", *groups, FAULT=0), budget=len(groups))


def wrong_under_8(group):
    return 1.0 if group == 8 else Measurement(Status.WRONG_RESULT, message=f"wrong at {group}")


def test_a_failed_reference_is_reported_even_if_the_search_never_tried_it(device, monkeypatch):
    with pytest.warns(FailedConfigurationsWarning) as caught:
        result = tune(device, monkeypatch, (4, 8, 2), wrong_under_8)
    reference, majority = (str(each.message) for each in caught)
    assert reference.startswith("the reference configuration")
    assert reference.endswith("wrong_result: wrong at 1")
    assert majority.startswith("2 of 3 configurations failed (2 wrong_result)")
    assert majority.endswith("wrong_result: wrong at 4")
    assert (result.details["reference_status"], result.details["speedup"]) == ("wrong_result", None)
    assert result.history["message"].tolist() == ["wrong at 4", "", "wrong at 2"]


def test_configurations_that_were_only_slow_are_counted_without_a_warning(device, monkeypatch):
    slow = Measurement(Status.TOO_SLOW)
    result = tune(device, monkeypatch, (1, 2, 4), lambda group: 1.0 if group == 1 else slow)
    assert result.details["status_counts"] == {"ok": 1, "too_slow": 2}


def test_a_finalist_that_fails_later_is_reported(device, monkeypatch):
    racy = iter([0.5, Measurement(Status.WRONG_RESULT)])
    with pytest.warns(FailedConfigurationsWarning, match=r"'GROUP': 2\} worked in the search"):
        result = tune(device, monkeypatch, (1, 2), lambda group: next(racy) if group == 2 else 1.0)
    assert result.solution["GROUP"] == 1


def test_a_replay_warns_that_its_recorded_reference_failed():
    recording = dataclasses.replace(replay().recording, reference={"A": 4})
    with pytest.warns(FailedConfigurationsWarning, match=r"\{'A': 4\} is recorded as.*\{'A': 2\}"):
        assert (
            solve(ReplayProblem(recording), agent_that_evaluates("A", 1), budget=1).details[
                "speedup"
            ]
            == 2
        )
