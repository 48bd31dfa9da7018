import errno
import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import loky
import pytest

from regal_env import (
    GraphProblem,
    InputError,
    ReplayProblem,
    Report,
    load_results,
    load_study,
    run_study,
    save_graph,
    solve,
    validate_runs,
)
from regal_env.benchmark.execution.coordinator import StudySummary
from regal_env.benchmark.store.run_store import ChangedAgentWarning, open_run_store
from tests import cases, oracle
from tests.benchmark.waiting import has_ended, logged, stored, until

AGENTS = "tests.benchmark.agents"


def test_a_graph_study_stores_what_solve_finds_and_can_be_validated(write_study):
    Path("graphs").mkdir()
    graphs = {"a.pbtxt": cases.diamond(), "b.pbtxt": cases.chains()}
    for name, graph in graphs.items():
        save_graph(graph, Path("graphs", name))
    study = write_study(problem={"graphs": "graphs", "latency": 1}, budget=30, seed=[0, 1])
    assert run_study(study, "runs.db", workers=1) == StudySummary(runs=4, made=4, failed=0)
    for run in load_results("runs.db", full=True).itertuples():
        graph = graphs[run.instance]
        result = solve(GraphProblem(graph, latency=1), "random", budget=30, seed=run.seed)
        assert (run.solution, run.evaluations, run.digest) == (result.solution, 30, graph.digest)
        assert run.cost == oracle.cost(graph, oracle.steps_of(run.solution), latency=1)[0]
        assert run.trace["evaluation"].tolist() == [point.evaluation for point in result.trace]
        assert 0 < run.trace["seconds"][-1] <= run.seconds
        assert run.versions["python"] == sys.version.split()[0]
    assert (validate_runs("runs.db").valid, validate_runs("runs.db").wrong) == (4, [])

    with closing(sqlite3.connect("runs.db")) as db, db:
        db.execute("UPDATE runs SET cost = cost - 1 WHERE id = 1")
        db.execute(
            "UPDATE runs SET solution = (SELECT solution FROM runs WHERE id = 1) WHERE id = 4"
        )
    first, second = validate_runs("runs.db").wrong
    assert ("and the store says" in first, "invalid plan" in second) == (True, True)

    save_graph(cases.chains(2), "graphs/b.pbtxt")
    with pytest.raises(InputError, match=r"b\.pbtxt, of Runtime on graphs .* has changed"):
        run_study(study, "runs.db")


@pytest.mark.slow
def test_an_agent_that_raises_hangs_or_crashes_fails_its_own_run_only(write_study, capfd):
    faults = ["raise", "exit", "hang", "crash"]
    agent = {"name": f"{AGENTS}:faulty", "options": {"fault": faults}}
    study = write_study(agent=agent, seed=[0, 1, 2], bench={"timeout": 3})
    assert run_study(study, "runs.db", workers=2) == StudySummary(runs=12, made=12, failed=4)
    results = load_results("runs.db")
    assert results["status"].tolist() == [
        status
        for failure in ("raised", "raised", "timed out", "crashed")
        for status in ("ok", failure, "ok")
    ]
    causes = [message.partition("\n")[0] for message in results["message"] if message]
    assert causes[:3] == ["KeyError: 'no such thing'", "SystemExit: 3", "no result within 3 s"]
    assert "SIGKILL" in causes[3]
    assert capfd.readouterr().out == ""
    assert run_study(study, "runs.db") == StudySummary(runs=12, made=0, failed=4)


@pytest.mark.slow
def test_a_fixed_agent_can_retry_its_failures_and_a_new_label_keeps_the_runs(write_study):
    source = "def search(evaluator, rng):\n    evaluator.evaluate({'A': 7, 'B': %s})\n"
    Path("fixed_agent.py").write_text(source % "1 // rng.bit_generator.seed_seq.entropy")
    assert (
        run_study(write_study(agent="fixed_agent:search", seed=[0, 1]), "r.db", workers=1).failed
        == 1
    )
    Path("fixed_agent.py").write_text(source % "0")
    study = write_study(agent={"name": "fixed_agent:search", "label": "Ours"}, seed=[0, 1])
    with pytest.warns(ChangedAgentWarning, match="Ours has changed since 1 of its"):
        assert run_study(study, "r.db", workers=1, retry=True) == StudySummary(2, 1, 0)
    assert load_results("r.db")[["agent", "cost"]].values.tolist() == [["Ours", 1], ["Ours", 1.1]]
    with open_run_store(Path("r.db"), load_study(study)) as run_store:
        assert run_store.prepare_runs(retry=False, redo=["Ours"]) == {None: 2}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_killed_study_leaves_no_process_and_resumes_where_it_was(write_study, how):
    options = {"log": "log", "stall_while": "stall", "stall_from": 3}
    agent = {"name": f"{AGENTS}:sample", "options": options}
    study = write_study(agent=agent, seed=list(range(6)), bench={"warm_up": 0})
    Path("stall").touch()
    # Started in the background, pytest ignores SIGINT, and so would its children.
    code = "import signal; signal.signal(2, signal.default_int_handler); import regal_env.__main__"
    command = [sys.executable, "-c", code, "bench", study, "--store", "runs.db", "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: len(logged()) == 4 and stored("runs.db") == 3)
            with pytest.raises(InputError, match="another study is writing to this store"):
                run_study(study, "runs.db")
        finally:
            process.send_signal(how)
        stderr = process.communicate(timeout=60)[1]
    assert ("the same command resumes" in stderr) == (how == signal.SIGINT)
    assert "Traceback" not in stderr
    until(lambda: has_ended(logged()[-1][1]))
    Path("stall").unlink()
    assert run_study(study, "runs.db", workers=1) == StudySummary(runs=6, made=3, failed=0)
    assert [seed for seed, *_ in logged()] == [0, 1, 2, 3, 3, 4, 5]
    assert load_results("runs.db")["seed"].tolist() == list(range(6))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread watches the parent")
@pytest.mark.slow
def test_a_killed_study_ends_an_agent_that_hangs_in_compiled_code(write_study):
    study = write_study(agent=f"{AGENTS}:holds_the_gil", bench={"warm_up": 0})
    command = [sys.executable, "-m", "regal_env", "bench", study, "--store", "runs.db"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            until(logged)
        finally:
            process.kill()
    until(lambda: has_ended(logged()[0][1]), seconds=30)


@pytest.mark.slow
def test_any_executor_works_and_an_agent_may_be_a_closure():
    wanted = {"A": 3, "B": 4}

    def fixed(evaluator, rng):
        evaluator.evaluate(wanted)

    agents = [fixed, "annealing", f"{AGENTS}:ignores_rng"]
    template = {"problem": {"recording": Path("times.json")}, "budget": 9, "seed": range(3)}
    study = {"TEMPLATES": {"main": template | {"agent": agents}}}
    like_dasks = "import multiprocessing; multiprocessing.current_process().daemon = True"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exec, (like_dasks,)) as pool:
        assert run_study(study, "pool.db", executor=pool) == StudySummary(9, 9, 0)
    run_study(study, "local.db", workers=2)
    pooled, local = (load_results(name, full=True) for name in ("pool.db", "local.db"))
    assert pooled["solution"].tolist() == local["solution"].tolist()
    assert pooled["solution"].tolist()[:6] == [wanted] * 3 + [
        solve(ReplayProblem("times.json"), "annealing", budget=9, seed=s).solution for s in range(3)
    ]


def test_a_broken_executor_stops_the_study_without_recording_a_failed_run(write_study):
    class Broken(Executor):
        def submit(self, *_):
            future = Future()
            future.set_exception(ConnectionError("the cluster is gone"))
            return future

    with pytest.raises(ConnectionError):
        run_study(write_study(), "runs.db", executor=Broken())
    assert stored("runs.db") == 0


@pytest.mark.slow
def test_live_runs_never_share_a_device_or_run_beside_others(device):
    agent = {"agent": f"{AGENTS}:records_start_and_end", "budget": 1, "seed": [0, 1]}
    live = {"kernel": "tests.cases:twice", "groups": [8], "device": device.index, "rounds": 1}
    problems = [live, {"recording": "times.json"}]
    study = {"TEMPLATES": {"main": agent | {"problem": problems}}}
    assert run_study(study, "runs.db", workers=2).failed == 0
    notes = load_results("runs.db")["notes"].tolist()
    first, second = sorted(notes[:2], key=lambda span: span["began"])
    assert max(span["ended"] for span in notes[2:]) < first["began"]
    assert first["ended"] < second["began"]
    assert validate_runs("runs.db").live == 2


def test_the_first_version_of_the_store_opens_validates_and_resumes():
    shutil.copy(cases.SAMPLES / "runs-v1.db", "runs.db")
    results = load_results("runs.db", full=True)
    assert (
        results["agent"].tolist() == ["brkga"] * 2 + ["Zufall"] * 2 + ["brkga"] * 3 + ["Zufall"] * 3
    )
    assert [trace["cost"][-1] for trace in results["trace"]] == results["cost"].tolist()
    assert validate_runs("runs.db").valid == 10
    assert run_study(cases.SAMPLES / "study-v1.json", "runs.db") == StudySummary(10, 0, 0)


@pytest.mark.parametrize(
    ("sample", "change", "message"),
    [
        ("store-v1.db", "SELECT 1", "isn't a store of studies' runs"),
        ("runs-v1.db", "PRAGMA user_version = 4", "has version 4"),
        (
            "runs-v1.db",
            "UPDATE agents SET label = 'random' WHERE id = 1",
            "another agent with the label",
        ),
        ("plan-v1.json", None, "can't use this as a store"),
    ],
)
def test_an_incompatible_store_is_refused_and_left_unchanged(write_study, sample, change, message):
    shutil.copy(cases.SAMPLES / sample, "runs.db")
    if change:
        with closing(sqlite3.connect("runs.db")) as db, db:
            db.execute(change)
    before = Path("runs.db").read_bytes()
    with pytest.raises(InputError, match=message):
        run_study(write_study(), "runs.db")
    assert Path("runs.db").read_bytes() == before


@pytest.mark.slow
def test_a_tilde_in_any_path_is_the_home_folder(write_study, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    save_graph(cases.diamond(), home / "a.pbtxt")
    shutil.move("times.json", home)
    (home / "sets.toml").write_text("[PARAMETERS_SETS.small]\nbudget = 2")
    (home / "study.toml").write_text(
        'INCLUDE = ["~/sets.toml"]\n[TEMPLATES.main]\nSETS = ["small"]\nagent = "random"\n'
        'problem = [{ graphs = "~/a.pbtxt" }, { recording = "~/times.json" }]'
    )
    assert run_study("~/study.toml", "~/runs.db", workers=1) == StudySummary(2, 2, 0)
    assert validate_runs("~/runs.db", folder="~").valid == 2
    assert Report("~/runs.db").write("~/out")[0] == home / "out" / "report.html"
    assert not Path("~").exists()


@pytest.mark.parametrize("number", [errno.EINVAL, errno.EPIPE])
def test_a_write_to_a_dead_workers_pipe_is_a_crash(write_study, monkeypatch, number):
    def submit(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(loky.ProcessPoolExecutor, "submit", submit)
    assert run_study(write_study(), "runs.db", workers=1) == StudySummary(1, 1, 1)
    assert load_results("runs.db")["status"].tolist() == ["crashed"]
