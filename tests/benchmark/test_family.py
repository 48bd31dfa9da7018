"""A problem family from outside the package works wherever the built-in ones do."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import regal_env
from regal_env import Agent, InputError, Report, load_results, load_study, run_study
from regal_env.benchmark.conformance import run_checks
from regal_env.cli import listing
from regal_env.core.family import FAMILIES
from tests.benchmark.agents import bypasses_evaluator
from tests.benchmark.knapsack import Knapsack, KnapsackFamily, KnapsackLoader, random_policy

# With a capacity of 5, the last item never fits. The best choices are {0, 1} in a, and {2} in b.
ITEMS = {
    "a.json": {"weights": [2, 3, 4, 9], "values": [3, 4, 5, 10]},
    "b.json": {"weights": [2, 3, 4, 9], "values": [1, 1, 8, 4]},
}
PROBLEM = {"items": [list(ITEMS)], "capacity": 5}


@pytest.fixture(autouse=True)
def item_files_and_empty_registry(temporary_working_folder, monkeypatch):
    monkeypatch.setattr(FAMILIES, "registered", {})
    for name, items in ITEMS.items():
        Path(name).write_text(json.dumps(items))


@pytest.mark.parametrize("agent", ["random", random_policy])
def test_solve_and_make_env_find_the_optimum(agent):
    regal_env.register_family(KnapsackFamily)
    result = regal_env.solve(Knapsack(**ITEMS["a.json"], capacity=5), agent, budget=200)
    assert (result.solution, result.cost, result.evaluations) == ({0, 1}, 5 + 10, 200)


def test_check_agent_runs_the_common_checks_and_those_of_the_family():
    regal_env.register_family(KnapsackFamily)
    regal_env.check_agent(Agent(random_policy, "knapsack"))
    failures = run_checks(Agent(bypasses_evaluator, "knapsack"))
    assert failures["knapsack: handles zero capacity"] is None
    assert [name for name in failures if failures[name]] == ["knapsack: pays for each evaluation"]


def test_a_family_that_is_installed_as_an_entry_point_is_listed(monkeypatch, tmp_path):
    (package := Path("site", "knapsack-1.dist-info")).mkdir(parents=True)
    (package / "METADATA").write_text("Name: knapsack\nVersion: 1")
    (package / "entry_points.txt").write_text(
        "[regal_env.families]\nknapsack = tests.benchmark.knapsack:KnapsackFamily"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    listed = json.loads(listing.command(as_json=True))
    summary = "Packing the most value into a knapsack."
    assert listed["families"][-1] == {"name": "knapsack", "summary": summary, "keys": ["items"]}
    families = {agent["name"]: agent["families"] for agent in listed["agents"]}
    assert (families["random"], families["heft"]) == (["graph", "kernel", "knapsack"], ["graph"])


@pytest.mark.slow
def test_a_study_runs_validates_and_reports_a_family_that_workers_cannot_import(write_study):
    @regal_env.register_family
    class LocalFamily(KnapsackFamily):
        pass

    agents = ["random", {"name": "tests.benchmark.knapsack:random_policy", "label": "policy"}]
    study = write_study(problem=PROBLEM, agent=agents, budget=200)
    assert run_study(study, "runs.db", workers=1).failed == 0
    results = load_results("runs.db", full=True)
    assert results["solution"].tolist() == [{0, 1}, {2}] * 2
    assert results["gap"].tolist() == pytest.approx([15 / 10 - 1, 6 / 4 - 1] * 2)
    assert regal_env.validate_runs("runs.db").valid == 4

    Report("runs.db").write("out")
    text = Path("out/report.md").read_text("utf-8")
    assert "## a.json, b.json (capacity: 5), 200 evaluations" in text
    assert "| policy | 2 of 2 | 50.0% |" in text
    assert "runs over the value of the oversized items" in text
    assert "mean value left behind, in euros" in text

    with closing(sqlite3.connect("runs.db")) as db, db:
        db.execute("UPDATE runs SET cost = 14 WHERE id = 1")
    assert "it costs 15, and the store says 14" in regal_env.validate_runs("runs.db").wrong[0]
    Path("b.json").write_text(json.dumps(ITEMS["a.json"]))
    with pytest.raises(InputError, match=r"b\.json, of .* has changed"):
        run_study(study, "runs.db")
    FAMILIES.registered.clear()
    with pytest.raises(InputError, match="belongs to no known problem family"):
        Report("runs.db")


def test_a_study_warns_if_a_live_problem_could_not_save_its_measurements(write_study):
    class Unsaved(Knapsack):
        def finish_run(self, best, outcomes):
            self.write_error = InputError("times.db: the disk is full")
            return best

    class LiveLoader(KnapsackLoader):
        is_live = True

        def open(self, position, /):
            return Unsaved([1], [1], capacity=1)

    regal_env.register_family(type("LiveFamily", (KnapsackFamily,), {"loaders": (LiveLoader,)}))
    with pytest.warns(UserWarning, match=r"couldn't save .*times\.db: the disk is full"):
        run_study(write_study(problem={"items": "live"}), "runs.db", workers=1)
    [run] = load_results("runs.db").itertuples()
    assert (run.status, "the disk is full" in run.message) == ("ok", True)


@pytest.mark.parametrize(
    ("base", "attributes", "message"),
    [
        (object, {}, "is a subclass of Family"),
        (regal_env.Family, {"name": "x"}, "must define loaders, digest, example_problem"),
        (KnapsackFamily, {"name": "graph", "loaders": ()}, "'graph' is already installed"),
        (KnapsackFamily, {"name": "other"}, "'knapsack' already has the study key 'items'"),
    ],
)
def test_an_incomplete_or_conflicting_family_is_refused(base, attributes, message):
    regal_env.register_family(KnapsackFamily)
    with pytest.raises(InputError, match=message):
        regal_env.register_family(type("New", (base,), attributes))


def test_a_wrong_setting_is_reported_with_its_key(write_study):
    regal_env.register_family(KnapsackFamily)
    with pytest.raises(InputError, match=r"main\.problem\.colour: .* unexpected keyword"):
        load_study(write_study(problem=PROBLEM | {"colour": "red"}))
