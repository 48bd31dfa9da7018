"""Geometric-mean gaps and anytime tables, on synthetic runs whose figures are computed by hand."""

import re
from pathlib import Path

import pandas as pd
import pytest

from regal_env import InputError, Report, Task, load_study
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.run_store import open_run_store
from regal_env.core.evaluator import Improvement

BOUND, TIGHT_BOUND = 50.0, 80.0
TASK = {"task": "tight-memory", "split": "validation", "count": 2}


@pytest.fixture(autouse=True)
def best_known(monkeypatch):
    costs = {"any": 100.0}
    monkeypatch.setattr(Task, "best_known", lambda *_: costs["any"])
    return costs


def record(*points, evaluations=5, seconds=1.0):
    """Make a run from (evaluation, seconds, cost) points. A negative cost is infeasible."""
    trace = [Improvement(n, abs(c) + 1e4 * (c < 0), abs(c), c > 0, at) for n, at, c in points]
    last = trace[-1]
    figures = (last.cost, last.score, last.feasible, evaluations, seconds)
    return runs.RunRecord("ok", "", "digest", BOUND, *figures, trace=runs.pack_trace(trace))


def store(study, outcome, one_pass=(200, 800)):
    """Store `outcome(job)`, a record or a final cost, for each job, and a baseline per instance."""
    loaded = load_study(study)
    with open_run_store(Path("runs.db"), loaded) as run_store:
        run_store.prepare_runs(retry=False, redo=())
        finished = []
        for job in run_store.requesting_baselines(loaded.jobs(loaded.cases)):
            run = outcome(job)
            run = run if isinstance(run, runs.RunRecord) else record((1, 0.5, run))
            cost = one_pass[job.position]
            baseline = runs.Baseline("digest", TIGHT_BOUND, abs(cost), cost > 0, 3, 0.01)
            finished.append((job, run._replace(baseline=baseline if job.needs_baseline else None)))
        run_store.add(None, finished, 1.0)


def test_gaps_are_geometric_means_and_the_baseline_is_no_run_of_the_study(write_study):
    store(write_study(problem=TASK), lambda job: (100, 400)[job.position])
    report = Report("runs.db")
    assert (len(report.results), report.summary["agent"].tolist()) == (2, ["random"])
    one_pass, ours = report.gaps.to_dict("records")
    assert (one_pass["agent"], one_pass["in_study"], ours["in_study"]) == ("one-pass", False, True)
    assert one_pass["best_known_gap"] == pytest.approx(400 / 100 - 1)
    names = ("best_known_gap", "tight_bound_gap", "bound_gap", "gain")
    assert [ours[name] for name in names] == pytest.approx([1, 200 / 80 - 1, 3, 0.5])
    assert report.markdown(compact=True).splitlines()[:6] == [
        "## Runtime on tight-memory-v1/validation, 5 evaluations",
        "",
        "| Agent | Feasible | Gap to the best known | Gap to the tight bound | Gain over one-pass "
        "| Seconds |",
        "|---|--:|--:|--:|--:|--:|",
        "| one-pass | 2 of 2 | 300.0% | 400.0% | – | 0.010 |",
        "| random | 2 of 2 | 100.0% | 150.0% | 50.0% | 1.0 |",
    ]


def test_best_known_costs_are_read_when_the_report_is_made(write_study, best_known):
    store(write_study(problem=TASK), lambda job: 200)
    best_known["any"] = 250
    assert Report("runs.db").gaps["best_known_gap"].iloc[1] == pytest.approx(-0.2)
    assert "The best known cost was beaten by 2 runs." in Report("runs.db").markdown()
    best_known["any"] = None
    assert "best known" not in Report("runs.db").markdown()


@pytest.mark.parametrize(
    ("second", "charged"),
    [(-1, 900), (-5000, 5000), (runs.RunRecord("raised", "KeyError"), 900)],
    ids=["infeasible", "infeasible and slow", "failed"],
)
def test_a_run_without_a_feasible_plan_counts_as_no_better_than_any_other(
    write_study, second, charged
):
    costs = {"random": (100, second), "brkga": (100, 900)}
    study = write_study(problem=TASK, agent=list(costs))
    store(study, lambda job: costs[job.agent.name][job.position])
    gaps = Report("runs.db").gaps.set_index("agent")
    assert gaps.loc["random", "best_known_gap"] == pytest.approx((charged / 100) ** 0.5 - 1)
    is_failure = isinstance(second, runs.RunRecord)
    assert (
        "random failed in 1 run (KeyError)." in Report("runs.db").markdown(compact=True)
    ) == is_failure
    assert gaps.loc["random", "gain"] <= gaps.loc["brkga", "gain"]


def test_the_penalty_is_at_least_twice_the_best_and_gains_need_a_feasible_baseline(write_study):
    store(write_study(problem=TASK), lambda job: (100, -1)[job.position], one_pass=(125, -1))
    report = Report("runs.db")
    ours = report.gaps.iloc[1]
    assert (ours["best_known_gap"], ours["gain"]) == pytest.approx((2**0.5 - 1, 0.2))
    assert "The gain covers only the 1 instance on which one-pass is feasible." in report.markdown()


def test_a_baseline_that_the_study_lists_is_shown_once_under_its_label(write_study):
    agents = ["random", {"name": "one-pass", "label": "Heuristic"}]
    store(write_study(problem=TASK, agent=agents), lambda job: 200)
    report = Report("runs.db")
    assert report.gaps["agent"].tolist() == ["random", "Heuristic"]
    assert "Gain over Heuristic" in report.markdown()


def test_traces_give_the_gaps_at_chosen_evaluations_and_seconds(write_study):
    traces = {
        "random": record((1, 0.1, 1000), (4, 0.6, 200), evaluations=5, seconds=0.7),
        "brkga": record((1, 0.3, -50), (2, 0.4, 150), evaluations=2, seconds=0.4),
    }
    study = write_study(problem=TASK | {"count": 1}, agent=list(traces))
    store(study, lambda job: traces[job.agent.name])
    report = Report("runs.db", at_evaluations=[4, 1, 9], at_seconds=[0.1, 0.5, 3])
    lines = report.markdown().splitlines()
    assert "| Agent | 1 evaluation | 4 evaluations | 9 evaluations |" in lines
    assert "| random | 900.0% | 100.0% | 100.0% \\* |" in lines  # Its budget of 5 stopped it.
    assert "| random | 900.0% | 900.0% | 100.0% \\* |" in lines
    assert lines.count("| brkga | – (0) | 50.0% | 50.0% |") == 2  # It ended by itself.
    assert lines.count("| one-pass | 100.0% | 100.0% | 100.0% |") == 2


def test_having_no_plan_yet_is_no_better_than_having_a_poor_one(write_study):
    def outcome(job):
        early = [(1, 0.1, 10_000)] * (job.agent.name == "random" or job.position)
        return record(*early, (3, 0.5, 100))

    store(write_study(problem=TASK, agent=["random", "brkga"]), outcome)
    rows = Report("runs.db", at_evaluations=[1]).anytime.query("against == 'evaluations'")
    assert rows["feasible"].tolist()[1:] == [2, 1]
    assert rows["gap"].tolist()[1:] == pytest.approx([99, 99])


def test_a_run_that_overruns_is_named_and_gets_no_credit_at_equal_seconds(write_study):
    late = record((1, 6.0, 100), seconds=6.1)
    study = write_study(problem=TASK, budget="none", max_seconds=2)
    store(study, lambda job: late if job.position else record((1, 1.0, 100), seconds=2.1))
    report = Report("runs.db")
    assert "random exceeded the time limit by more than 25% in 1 of 2 runs" in report.markdown()
    last = report.anytime.iloc[-1]
    assert (last["agent"], last["at"], last["feasible"]) == ("random", 2, 1)


def test_an_agent_that_usually_ends_by_itself_is_represented_by_its_highest_limit(write_study):
    def outcome(job):
        if job.position < 2:  # These runs end by themselves, by chance later under the lower limit.
            return record((1, 0.1, 100), seconds=0.2 if job.max_seconds == 1 else 0.1)
        if job.max_seconds == 1:
            return record((1, 0.1, 800), seconds=1.0)
        return record((1, 0.1, 800), (9, 3.0, 100), evaluations=9, seconds=3.0)

    study = write_study(problem=TASK | {"count": 3}, budget="none", max_seconds=[1, 5])
    store(study, outcome, one_pass=(200, 200, 200))
    rows = Report("runs.db", at_evaluations=[9], at_seconds=[5]).anytime.query("agent == 'random'")
    assert (rows["gap"].tolist(), rows["stopped"].tolist()) == ([0, 0], [0, 0])


def test_budgets_are_compared_in_one_table(write_study):
    store(write_study(problem=TASK, budget=[1000, 10]), lambda job: 100 + 1000 // job.budget)
    expected = "| Agent | 10 evaluations | 1,000 evaluations |\n|---|--:|--:|\n"
    expected += "| one-pass | 300.0% | 300.0% |\n| random | 100.0% | 1.0% |\n"
    assert expected in Report("runs.db").markdown()


@pytest.mark.slow
def test_every_format_has_the_new_tables_and_their_figure(write_study):
    store(write_study(problem=TASK, budget=[5, 50]), lambda job: 120)
    assert Report("runs.db").write("out") == Report("runs.db").write("out")
    for name in ("report.html", "report.md", "report.tex"):
        text = Path("out", name).read_text("utf-8")
        for title in ("by limit", "at equal evaluations", "at equal seconds"):
            assert f"tight-memory-v1/validation, {title}" in text
        assert text.count("Gain over one-pass") == 2
        assert len(re.findall(r"<img|!\[|\\includegraphics", text)) == 3
    labels = re.findall(r"\\label\{(.*)\}", Path("out/report.tex").read_text("utf-8"))
    assert len(set(labels)) == len(labels)
    figure = Path("out/figure-3.svg").read_text("utf-8")
    assert all(text in figure for text in ("one-pass", "Budget", "Cost / best known"))
    for sheet in ("gaps", "anytime", "anytime-curves"):
        assert set(pd.read_csv(f"out/{sheet}.csv")["agent"]) == {"one-pass", "random"}


def test_the_tables_that_need_no_traces_outlive_the_store(write_study):
    store(write_study(problem=TASK), lambda job: 120)
    report = Report("runs.db")
    Path("runs.db").unlink()
    assert "| random | 2 of 2 | 20.0% |" in report.markdown()


@pytest.mark.parametrize(
    "arguments",
    [{"at_seconds": [0]}, {"at_seconds": 2}, {"at_evaluations": [1.5]}, {"folder": "nowhere"}],
)
def test_wrong_arguments_are_refused_by_name(arguments):
    with pytest.raises(InputError, match=r"at_seconds|at_evaluations|nowhere"):
        Report("runs.db", **arguments)
