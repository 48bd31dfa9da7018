"""Tests of reports on synthetic runs, whose expected figures are computed by hand."""

import base64
import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from regal_env import InputError, Report, load_study
from regal_env.benchmark.report import escaping
from regal_env.benchmark.report.intervals import estimate_mean
from regal_env.benchmark.store import runs
from regal_env.benchmark.store.run_store import open_run_store
from regal_env.core.evaluator import Improvement
from tests import cases

BOUND = 100.0


def store_fake_runs(study, outcome, seconds=lambda launch: 1.0):
    """Store a synthetic run for each of a study's jobs, and return the report.

    `outcome(job)` returns a cost (negative for an infeasible plan), a `RunRecord`, or None for no
    run. Each run's trace has twice its final cost at evaluation 1, and its final cost at 3.
    """
    loaded = load_study(study)
    with open_run_store(Path("runs.db"), loaded) as run_store:
        run_store.prepare_runs(retry=False, redo=())
        for launch, group in loaded.by_launch().items():
            found = [(job, outcome(job)) for job in loaded.jobs(group)]
            records = [(job, record(each)) for job, each in found if each is not None]
            run_store.add(launch, records, seconds(launch))
    return Report("runs.db")


def record(value):
    if isinstance(value, runs.RunRecord):
        return value
    cost, feasible = abs(value), value > 0
    score = cost / BOUND + 10 * (not feasible)
    trace = [
        Improvement(1, 2 * score, 2 * cost, feasible, 0.5),
        Improvement(3, score, cost, feasible, 1),
    ]
    return runs.RunRecord(
        "ok", "", "digest", BOUND, cost, score, feasible, 5, 2.0, trace=runs.pack_trace(trace)
    )


@pytest.fixture
def six_graphs(write_study):
    costs = {
        "random": [100, 150, 200, 250, -100, runs.RunRecord("raised", "KeyError: 'x'\nin search")],
        "brkga": [200, 200, 200, 200, 400, 125],
    }
    problem = {"graphs": "synthetic-v1/validation", "count": 6}
    study = write_study(problem=problem, agent=list(costs))
    return store_fake_runs(study, lambda job: costs[job.agent.name][job.position])


def test_the_summary_pairs_each_run_with_the_references(six_graphs):
    ours, brkga = six_graphs.summary.to_dict("records")
    assert (ours["reference"], ours["runs"], ours["feasible"], ours["failed"]) == ("brkga", 6, 4, 1)
    assert ours["gap"] == pytest.approx((0 + 0.5 + 1 + 1.5) / 4)
    assert ours["improvement"] == pytest.approx((0.5 + 0.25 + 0 - 0.25) / 4)
    assert (ours["wins"], ours["ties"], ours["losses"]) == (2, 1, 3)
    assert ours["improvement_low"] < 0 < 0.25 < ours["improvement_high"]
    assert ours["gap_low"] == 0  # Widening the interval would otherwise make it negative.
    assert 0 < brkga["gap_low"] < brkga["gap"] < brkga["gap_high"] < 3
    text = six_graphs.markdown()
    assert re.search(r"random \| 4 of 6 \| 1 \| 75.0% \[.+ 12.5% \[.+ 2 / 1 / 3 \| 2.0 \|", text)
    assert "| random | raised | KeyError: 'x' | 5, seed 0 | 1 |" in text
    swapped = Report("runs.db", reference="random").summary.iloc[1]
    assert (swapped["wins"], swapped["losses"]) == (3, 2)
    with pytest.raises(InputError, match="unknown reference agent 'heft'"):
        Report("runs.db", reference="heft")


def test_curves_and_profiles_count_a_run_with_nothing_feasible_as_nothing(six_graphs):
    six_graphs.write("out")
    curves = pd.read_csv("out/curves.csv").query("agent == 'random'").set_index("at")
    final = (1 + 1 / 1.5 + 1 / 2 + 1 / 2.5) / 6
    by_count, by_time = (group["bound_over_best"] for _, group in curves.groupby("against"))
    assert by_count.tolist() == pytest.approx([final / 2] * 2 + [final] * 3)
    steps = np.select([by_time.index >= 1, by_time.index >= 0.5], [final, final / 2], 0)
    assert by_time.tolist() == pytest.approx(steps)
    profile = pd.read_csv("out/profiles.csv").query("agent == 'random'")
    assert profile["share"].tolist() == pytest.approx(np.where(profile["factor"] < 1.25, 3, 4) / 6)
    assert "| 4 | 100.0 | (100.0) | 400.0 |" in Path("out/report.md").read_text("utf-8")


def test_an_instances_seeds_dont_narrow_the_interval(write_study):
    problem = {"graphs": "synthetic-v1/validation", "count": 5}
    report = store_fake_runs(
        write_study(problem=problem, seed=list(range(20))), lambda job: 110 + job.position
    )
    interval = report.summary[["gap", "gap_low", "gap_high"]].iloc[0].tolist()
    assert interval == pytest.approx(estimate_mean(np.arange(10, 15) / 100))


@pytest.mark.parametrize("count", [4, 30])
def test_intervals_cover_a_true_mean_about_95_times_in_100(count):
    samples = np.random.default_rng(count).normal(0.05, 0.1, (300, count))
    covered = [low <= 0.05 <= high for _, low, high in map(estimate_mean, samples)]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_a_report_says_what_is_unfinished_below_the_bound_or_trained(write_study):
    trained = record(90)._replace(notes='{"trained_beforehand": {"steps": 7}}')
    text = store_fake_runs(
        write_study(seed=[0, 1, 2]), lambda job: None if job.seed else trained
    ).markdown()
    assert "Unfinished: study has 2 runs left" in text
    assert "Warning: the cost of 1 run is below the recorded optimum" in text
    assert "‡ random was trained beforehand for 7 steps." in text


def test_a_store_of_failures_alone_has_a_report(write_study):
    store_fake_runs(write_study(), lambda job: runs.RunRecord("crashed", "it ended")).write("out")
    assert "| random | 0 of 1 | 1 | – | – | – | – |" in Path("out/report.md").read_text("utf-8")


def test_scaling_is_reported_as_speed_up_and_efficiency(write_study):
    executions = {
        "bench": {"mpi_params": {"n": [2, 8]}},
        "data": {"distributed_split": ["rank_based", "no"]},
    }
    times = {("rank_based", 2): 12, ("rank_based", 8): 4, ("no", 2): 24, ("no", 8): 30}
    report = store_fake_runs(
        write_study(**executions),
        lambda job: 150,
        lambda execution: times[execution.split, execution.ranks],
    )
    assert report.scaling[["ranks", "speedup", "efficiency"]].to_numpy() == pytest.approx(
        np.array([[2, 1, 1], [8, 3.2, 0.8], [2, 1, 1], [8, 3, 0.75]])
    )
    assert report.summary["runs"].tolist() == [1]
    assert "| 8 | 8 | 30.0 | 3.20 | 80% |" in report.markdown()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_in_every_format(write_study):
    names = ["=1+1", "<script>x</script> &amp;", r"_a|b_ *c* [d](e) `f` $\g{$ 5% #h~"]
    agents = [
        {"name": name, "label": label}
        for name, label in zip(("random", "brkga", "annealing"), names, strict=True)
    ]
    problem = {"recording": "times.json", "label": "<i>two\nlines</i>"}
    store_fake_runs(write_study(agent=agents, problem=problem), lambda job: 150).write("out")
    read = {file.name: file.read_text("utf-8") for file in Path("out").glob("*.[!p]*")}

    page = Page(read["report.html"])
    rendered = Page(MarkdownIt("commonmark").enable("table").render(read["report.md"]))
    for each in (page, rendered):
        assert set(names) <= set(each.texts)
        assert not each.tags & {"script", "i", "em", "code", "link"}
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    svg = ElementTree.fromstring(base64.b64decode(page.addresses[-1].partition(",")[2]))
    assert set(names) <= set(svg.itertext())

    for sheet in ("summary", "runs", "curves", "profiles"):
        cells = {row["agent"] for row in csv.DictReader(read[f"{sheet}.csv"].splitlines(True))}
        assert cells == {"'=1+1", *names[1:]}
    body = read["report.tex"].partition("\n")[2]
    assert r"\_a\textbar{}b\_ {*}c{*} {[}d{]}(e)" in body
    assert r"\$\textbackslash{}g\{\$ 5\% \#h\textasciitilde{} &" in body
    assert not re.search("<script|<i>", body)


def test_latex_sets_greek_letters_as_mathematics():
    assert escaping.latex("(μ+λ)-ES, Δ≤1") == r"($\mu$+$\lambda$)-ES, $\Delta$$\leq$1"


def test_markdown_gives_back_any_name():
    rng, parser = (
        np.random.default_rng(0),
        MarkdownIt("commonmark").enable(["table", "strikethrough"]),
    )
    for _ in range(300):
        name = "".join(rng.choice(list("ab_*[]()<>!|\\`~&;#:$1.-+= "), 8)).strip() or "a"
        html = parser.render(f"| {escaping.markdown(name)} |\n|---|")
        assert "".join(Page(html).texts).strip() == name


def with_notes(**notes):
    return record(150)._replace(notes=json.dumps(notes))


@pytest.mark.parametrize(
    ("notes", "sentence"),
    [
        ({"trained_beforehand": True}, "was trained beforehand."),
        ({"trained_beforehand": "on 900 graphs."}, "was trained beforehand (on 900 graphs)."),
        ({"trained_beforehand": {"rate": {"a": [1]}}}, "was trained beforehand."),
        (
            {"trained_beforehand": {"env": "My-v0", "steps": 6000, "settings": {"turns": [{}]}}},
            "was trained beforehand for 6,000 steps in My-v0.",
        ),
        (
            {"trained_beforehand": True, "trained_on_this": "times"},
            "was trained beforehand, and was trained on the data that it is evaluated on.",
        ),
        ({"started_from": ["a", "b", "c"]}, "started from earlier results (a, b and c)."),
        ({"trained_beforehand": False}, None),
    ],
)
def test_prior_knowledge_in_any_run_is_stated_in_a_sentence(write_study, notes, sentence):
    study = write_study(seed=[0, 1])
    lines = (
        store_fake_runs(study, lambda job: with_notes(**notes) if job.seed else 150)
        .markdown()
        .split("\n")
    )
    expected = [f"‡ random {sentence}"] if sentence else []
    assert [line for line in lines if line.startswith("‡")] == expected


def test_every_format_has_the_marks_and_no_python_syntax(write_study):
    training = {"env": "My-v0", "steps": 9, "env_options": {"memory_limit": "none"}}
    outcomes = {
        "heft": 150,
        "brkga": with_notes(trained_beforehand=training, uncharged_evaluations=0),
        "random": with_notes(uncharged_evaluations=1200),
    }
    problem = {"graphs": "synthetic-v1/validation", "count": 1, "speeds": [1, 2]}
    study = write_study(problem=problem, agent=list(outcomes))
    store_fake_runs(study, lambda job: outcomes[job.agent.name]).write("out")
    for name in ("report.html", "report.md", "figure-1.svg", "report.tex"):
        text = Path("out", name).read_text("utf-8")
        for command, mark in {"dagger": "†", "ddagger": "‡", "mathsection": "§"}.items():
            text = text.replace(f"$\\{command}$", mark)
        assert all(label in text for label in ("heft †", "brkga ‡", "random §"))
        if name.startswith("report"):
            assert "§ random made 1,200 evaluations outside its budget, in 1 of 1 run" in text
            assert "Runtime on synthetic-v1/validation (speeds: 1, 2), 5 evaluations" in text
            assert "memory" not in text.partition("data:image")[0]
    columns = ["reads_costs", "prior_knowledge", "uncharged_evaluations"]
    marks = pd.read_csv("out/summary.csv")[columns].to_numpy().tolist()
    assert marks == [[True, False, 0], [False, True, 0], [False, False, 1200]]
    assert pd.read_csv("out/runs.csv")["uncharged_evaluations"].tolist()[1:] == [0, 1200]


def test_the_title_is_the_studys_unless_another_is_given(write_study):
    graph = {"graphs": "synthetic-v1/validation", "count": 1}
    template = {"problem": graph, "agent": ["random", "brkga"], "budget": 5}
    study = {"DESCRIPTION": "Tuners <b>&</b> 5%\nMore.", "TEMPLATES": {"main": template}}
    store_fake_runs(study, lambda job: 150).write("out")
    assert Page(Path("out/report.html").read_text("utf-8")).texts.count("Tuners <b>&</b> 5%") == 2
    Report("runs.db", title="Mine").write("out")
    assert Path("out/report.md").read_text("utf-8").startswith("# Mine\n")
    # No study's title describes a store that several share.
    shared = store_fake_runs(
        write_study("other.json", problem=graph, agent="heft"), lambda job: 150
    )
    assert shared.title == "Evaluation of 3 agents on 1 problem"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("report.tex", b"\\documentclass{article}"),
        ("report.md", b"# My notes\n"),
        ("runs.csv", b"A,B,time\n1,2,3\n"),
        ("figure-1.pdf", b"%PDF-1.4\n%\xac\xdc \xab\xba\n"),
        ("summary.csv", (cases.SAMPLES / "runs-v1.db").read_bytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_report_replaces_no_file_of_another_kind(name, content):
    Path("out").mkdir()
    Path("out", name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: the report would replace this file"):
        Report(cases.SAMPLES / "runs-v1.db").write("out")
    assert {file.name: file.read_bytes() for file in Path("out").iterdir()} == {name: content}
