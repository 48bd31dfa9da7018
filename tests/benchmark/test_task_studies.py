"""Studies of tasks, and the baselines that a store keeps for each graph."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from regal_env import (
    GraphProblem,
    InputError,
    Report,
    load_results,
    load_study,
    load_task,
    run_study,
    save_graph,
    solve,
    validate_runs,
)
from regal_env.benchmark.config.problems import InstanceSet, StudyProblem
from regal_env.benchmark.config.study_file import find_study, read_study
from regal_env.benchmark.report import references
from regal_env.core.family import FAMILIES, register_family
from tests import cases
from tests.benchmark.knapsack import KnapsackFamily

TASK = {"task": "tight-memory", "split": "validation"}


def query(sql):
    with closing(sqlite3.connect("runs.db")) as db, db:
        return db.execute(sql).fetchall()


def instances(table):
    return InstanceSet(StudyProblem.parse(table)[0])


def test_equivalent_tables_are_one_problem_and_the_default_split_is_test():
    short = StudyProblem.parse({"task": "recompute"})[0]
    full = {"task": "recompute-v1", "split": "test", "recompute": True, "objective": "runtime"}
    assert short == StudyProblem.parse(full)[0]
    assert short.definition == '{"split": "test", "task": "recompute-v1"}'
    assert short.heading == "Runtime on recompute-v1/test"


def test_graphs_selects_instances_and_other_settings_override_them():
    task = load_task("tight-memory")
    first, second = task.suite("validation").names[:2]
    chosen = instances(TASK | {"graphs": [second, f"models-v2/validation/{first}"]})
    assert chosen.loader.names == [second, first]
    assert chosen.open(0).problem.hardware == task.problem(1, "validation").hardware
    assert instances(TASK | {"memory_limit": "none"}).open(0).problem.memory_limit is None


def test_only_an_unchanged_instance_has_a_best_known_cost(monkeypatch):
    task = load_task("tight-memory")
    monkeypatch.setattr(type(task), "best_known", lambda *_: 7.0)
    name = task.suite("validation").names[0]
    assert instances(TASK).loader.best_known([name]) == {name: 7}
    assert instances(TASK | {"threads": 2}).loader.best_known([name]) == {name: 7}
    assert instances(TASK | {"latency": 123}).loader.best_known([name]) == {}
    by_hand = instances(
        {"graphs": f"models-v2/validation/{name}", **task.settings("validation", 0)}
    )
    assert list(by_hand.loader.best_known(by_hand.loader.names).values()) == [7]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "slow-link"}, "Did you mean 'slow-links'"),
        ({"split": "valid"}, "unknown split 'valid'"),
        ({"graphs": "models-v1"}, "tight-memory-v1/validation has no graph 'models-v1'"),
        ({"count": 999}, r"count: this problem has only \d+ instances"),
        ({"device": 3}, r"problem\.device: .*devices"),
    ],
)
def test_a_wrong_task_is_refused_with_its_cause(write_study, changes, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(problem=TASK | changes))


def test_another_family_may_still_use_the_key_task(monkeypatch):
    class Loader(KnapsackFamily.loaders[0]):
        key = "task"

    monkeypatch.setattr(KnapsackFamily, "loaders", (Loader,))
    monkeypatch.setattr(FAMILIES, "registered", {})
    register_family(KnapsackFamily)
    assert StudyProblem.parse({"task": "items.json"})[0].family == "knapsack"


@pytest.mark.parametrize("name", ["slow-links", "tight-memory", "cluster", "recompute-task"])
def test_only_the_full_standard_study_of_a_task_uses_its_test_split(name):
    for study, split in ((name, "test"), (f"{name}-small", "validation")):
        [[table]] = (template.merged() for template in read_study(find_study(study))[1])
        assert (table["problem"]["split"], table["max_seconds"]) == (split, 1)
        assert load_task(table["problem"]["task"]) == load_task(name.removesuffix("-task"))


def test_the_third_version_of_the_store_reports_without_computing_anything(monkeypatch):
    monkeypatch.delattr(references, "compute_baseline")
    shutil.copy(cases.SAMPLES / "runs-v3.db", "runs.db")
    assert query("PRAGMA user_version") == [(3,)]
    assert run_study(cases.SAMPLES / "study-v2-graphs.toml", "runs.db").made == 0
    assert validate_runs("runs.db").valid == 2
    (first,), (second,) = query("SELECT cost / tight_bound FROM baselines")
    one_pass = Report("runs.db").gaps.iloc[0]
    assert one_pass["agent"] == "one-pass"
    assert one_pass["tight_bound_gap"] == pytest.approx((first * second) ** 0.5 - 1)


@pytest.mark.slow
def test_a_task_is_run_in_an_old_store_with_one_baseline_for_each_instance(write_study):
    shutil.copy(cases.SAMPLES / "runs-v1.db", "runs.db")
    before = load_results("runs.db")
    study = write_study(problem=TASK | {"count": 2}, agent="heft", seed=[0, 1])
    assert run_study(study, "runs.db", workers=1).made == 4
    assert query("PRAGMA user_version") == [(3,)]
    pd.testing.assert_frame_equal(load_results("runs.db")[:10], before)
    assert validate_runs("runs.db").valid == 14
    problems = [load_task("tight-memory").problem(index, "validation") for index in range(2)]
    assert query("SELECT tight_bound, cost FROM baselines ORDER BY rowid") == [
        (each.tight_lower_bound, solve(each, "one-pass", budget=100).cost) for each in problems
    ]
    # The old problem's baselines are computed for the report, which doesn't change the store.
    content = Path("runs.db").read_bytes()
    assert Report("runs.db").gaps.query("agent == 'one-pass'")["runs"].tolist() == [2, 2]
    assert Path("runs.db").read_bytes() == content


@pytest.mark.slow
def test_a_report_says_so_if_a_graph_without_a_baseline_has_moved_or_changed(write_study):
    save_graph(cases.diamond(), "graph.json")
    run_study(write_study(problem={"graphs": "graph.json"}), "runs.db", workers=1)
    Path("moved").mkdir()
    Path("graph.json").rename("moved/graph.json")
    assert "| one-pass | 1 of 1 |" in Report("runs.db").markdown()
    query("DELETE FROM baselines")
    text = Report("runs.db").markdown()
    assert "one-pass and the tight bound are missing for 1 of 1 instance" in text
    assert "is no longer available" in text
    one_pass = Report("runs.db", folder="moved").gaps.iloc[0]
    problem = GraphProblem(cases.diamond())
    cost = solve(problem, "one-pass", budget=100).cost
    assert one_pass["bound_gap"] == pytest.approx(cost / problem.lower_bound - 1)
    save_graph(cases.training_chain(3), "graph.json")
    assert re.search("has changed|no longer available", Report("runs.db").markdown())
