"""Studies with time limits, recomputation and the agent `auto`."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from regal_env import (
    InputError,
    Report,
    load_results,
    load_study,
    run_study,
    save_graph,
    validate_runs,
)
from tests import cases


def version(store):
    with closing(sqlite3.connect(store)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def test_limits_expand_and_the_default_timeout_leaves_room_for_them(write_study):
    study = load_study(write_study(budget=["none", 5], max_seconds=[0.5, 7200]))
    assert [(case.budget, case.max_seconds, case.timeout) for case in study.cases] == [
        (budget, seconds, 3600 + seconds) for budget in (None, 5) for seconds in (0.5, 7200)
    ]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"max_seconds": 0}, r"main\.max_seconds: max_seconds must be"),
        ({"max_seconds": "2s"}, r"main\.max_seconds: max_seconds must be"),
        ({"budget": "none"}, r"main\.budget: a run needs"),
        ({"max_seconds": 9, "bench": {"timeout": 9}}, r"bench\.timeout: this must be longer"),
    ],
)
def test_wrong_limits_are_refused_with_their_key(write_study, template, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(**template))


def test_the_second_version_of_the_store_opens_validates_resumes_and_reports():
    shutil.copy(cases.SAMPLES / "runs-v2.db", "runs.db")
    limits = load_results("runs.db")[["budget", "max_seconds"]].fillna(0)
    assert limits.to_numpy().tolist() == [[0, 0.01], [20, 0], [20, 0.01]]
    assert validate_runs("runs.db").valid == 3
    assert run_study(cases.SAMPLES / "study-v2.toml", "runs.db").made == 0
    headings = [line for line in Report("runs.db").markdown().splitlines() if line.startswith("##")]
    assert [heading.partition(", ")[2] for heading in headings] == [
        "0.01 seconds",
        "20 evaluations",
        "20 evaluations or 0.01 seconds",
    ]


@pytest.mark.slow
def test_a_timed_report_has_curves_and_can_be_written_again():
    report = Report(cases.SAMPLES / "runs-v2.db")
    assert report.write("out") == report.write("out")
    curves = pd.read_csv("out/curves.csv").query("budget.isna()")
    assert set(curves["time_limit"]) == {0.01}
    ends = curves.groupby("against")[["at", "bound_over_best"]].last()
    run = report.results.iloc[0]
    assert ends["at"]["evaluation"] == run["evaluations"]
    assert ends["bound_over_best"].tolist() == pytest.approx([run["bound"] / run["cost"]] * 2)


@pytest.mark.slow
def test_a_store_is_migrated_only_for_a_time_limit_and_keeps_its_runs(write_study):
    shutil.copy(cases.SAMPLES / "runs-v1.db", "runs.db")
    before = load_results("runs.db")
    Report("runs.db").markdown()
    assert Path("runs.db").read_bytes() == (cases.SAMPLES / "runs-v1.db").read_bytes()
    run_study(write_study(agent="annealing"), "runs.db", workers=1)
    assert version("runs.db") == 1
    timed = write_study(agent="annealing", max_seconds=[1e-9, 600])
    assert run_study(timed, "runs.db", workers=1).made == 2
    assert version("runs.db") == 2
    after = load_results("runs.db")
    pd.testing.assert_frame_equal(after[:10], before)
    assert after["evaluations"][10:].tolist() == [5, 1, 5]
    for study in (timed, cases.SAMPLES / "study-v1.json"):
        assert run_study(study, "runs.db", workers=1).made == 0
    assert validate_runs("runs.db").valid == 13


@pytest.mark.slow
def test_a_study_recomputes_and_marks_each_agent_by_what_it_did(write_study):
    save_graph(cases.training_chain(12), "chain.json")
    graph = {"graphs": "chain.json", "devices": 1, "memory_limit": "60%", "recompute": True}
    study = write_study(problem=[graph, {"recording": "times.json"}], agent=["auto", "random"])
    assert run_study(study, "runs.db", workers=1).failed == 0
    runs = load_results("runs.db", full=True)
    assert runs["solution"][0].recomputes
    assert runs["feasible"].tolist() == [True, False, True, True]
    assert runs["reads_costs"].tolist() == [True, False, False, False]
    assert runs["uncharged_evaluations"].fillna(-1).tolist() == [-1, 0, 0, 0]
    assert set(runs["message"]) == {""}
    assert validate_runs("runs.db").valid == 4
    _, on_graph, on_recording = Report("runs.db").markdown().split("## ")
    assert "| auto † |" in on_graph
    assert "¶ random can't recompute" in on_graph
    assert not set("†§¶") & set(on_recording)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_the_standard_study_of_recomputation_loads():
    assert load_study("recompute").runs == 7 * 3 * 4
