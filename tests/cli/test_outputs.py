import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from regal_env import GraphProblem, InputError, Store, load_plan, save_graph
from tests import cases
from tests.tuning.stored import fake_measurements

SOLVE = "solve diamond.pbtxt --budget 9"
REPLAY = "tune --replay times.csv --agent random --budget 2"
WRITERS = {
    "plan": f"{SOLVE} --out",
    "trace": f"{SOLVE} --trace",
    "device map": f"{SOLVE} --device-map",
    "winner": f"{REPLAY} --out",
    "recording": "convert times.csv",
    "export": "store export SAMPLES/store-v1.db",
    "graph": "import diamond.pbtxt",
}


@pytest.fixture(autouse=True)
def recording(tmp_path):
    (tmp_path / "times.csv").write_text("tile,time\n1,3.5\n2,1.5\n")


def contents():
    return {file: file.read_bytes() for file in Path().iterdir()}


@pytest.mark.parametrize("kind", WRITERS)
def test_an_output_replaces_only_a_file_of_its_own_kind(run, kind):
    assert run(f"{WRITERS[kind]} out.json")[0] == 0
    before = contents()
    for other in WRITERS.keys() - {kind}:
        status, out, err = run(f"{WRITERS[other]} out.json")
        assert (status, out) == (2, "")
        assert "out.json: writing there would replace a file that is not" in err
    assert contents() == before
    assert run(f"{WRITERS[kind]} out.json")[0] == 0


@pytest.mark.parametrize("command", [*WRITERS.values(), "tune sgemm --source"])
@pytest.mark.parametrize("content", [b"My notes.\n", b'{"epochs": 10}', b"[1]", "runs-v1.db"])
def test_an_output_does_not_replace_a_store_or_a_file_of_the_users(run, command, content):
    is_sample = isinstance(content, str)
    Path("out.json").write_bytes((cases.SAMPLES / content).read_bytes() if is_sample else content)
    before = contents()
    status, _, err = run(f"{command} out.json")
    assert (status, "would replace" in err, contents()) == (2, True, before)


@pytest.mark.parametrize("name", ["plan.png", "plan.svg", "plan.pdf"])
def test_a_plot_replaces_a_plot_and_not_another_document(run, name):
    Path(name).write_bytes(b"%PDF-1.5\n")
    assert run(f"{SOLVE} --plot {name}")[0] == 2
    Path(name).write_bytes(b"")
    assert [run(f"{SOLVE} --plot {name}")[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    "command",
    [
        f"{SOLVE} --start plan.json --out plan.json",
        f"{SOLVE} --start plan.json --out link.json",
        f"{SOLVE} --out new.json --trace ./new.json",
        f"{REPLAY} --agent bayes -o recordings=t4.json --out t4.json",
        f'{REPLAY} --agent bayes -o recordings=["t4.json"] --out t4.json',
        "convert t4.json t4.json",
    ],
)
def test_an_output_does_not_replace_an_input_or_another_output(run, command):
    shutil.copy(cases.SAMPLES / "plan-v1.json", "plan.json")
    shutil.copy(cases.SAMPLES / "t4-v1.json", "t4.json")
    os.link("plan.json", "link.json")
    before = contents()
    status, _, err = run(command)
    assert (status, "would replace" in err, contents()) == (2, True, before)


def test_a_tilde_in_a_flag_is_the_home_folder(run, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    save_graph(cases.diamond(), tmp_path / "home" / "graph.pb")
    assert run("solve ~/graph.pb --budget 9 --out=~/plan.json --trace=~/trace.json")[0] == 0
    assert run("evaluate ~/graph.pb ~/plan.json")[0] == 0
    assert run("solve ~/graph.pb --out=~/graph.pb")[0] == 2
    names = {file.name for file in (tmp_path / "home").iterdir()}
    assert names == {"graph.pb", "plan.json", "trace.json"}
    assert not Path("~").exists()


@pytest.fixture
def full_disk(monkeypatch, diamond_file):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fail)


@pytest.mark.usefixtures("full_disk")
def test_on_a_full_disk_solve_names_each_file_and_prints_the_plan(run):
    status, out, err = run(f"{SOLVE} --out plan.json --trace trace.json --json")
    assert status == 2
    assert all(f"error: {name}.json: No space left" in err for name in ("plan", "trace"))
    result = json.loads(out)
    Path("printed.json").write_text(json.dumps(result["plan"]))
    assert (
        GraphProblem("diamond.pbtxt").evaluate(load_plan("printed.json")).cost == result["runtime"]
    )


@pytest.mark.usefixtures("full_disk")
def test_on_a_full_disk_tune_names_the_file_and_prints_the_winner(run):
    status, out, err = run(f"{REPLAY} --out winner.json --json")
    assert (status, json.loads(out)["config"]) == (2, {"tile": 2})
    assert "error: winner.json: No space left" in err


@pytest.mark.usefixtures("full_disk")
@pytest.mark.parametrize("command", WRITERS.values())
def test_on_a_full_disk_every_command_names_the_file(run, command):
    status, _, err = run(f"{command} out.json")
    assert (status, "error: out.json: No space left" in err) == (2, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.slow
def test_a_result_that_standard_output_has_no_room_for_goes_to_standard_error():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "regal_env", "list"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "list-search" in done.stderr) == (2, True)
    assert done.stderr.endswith("error: standard output: No space left on device\n")


def test_tune_prints_its_result_and_exits_2_if_the_store_is_full(run, device, monkeypatch):
    def fail(store, *_):
        raise InputError(f"{store.path.name}: database or disk is full")

    fake_measurements(monkeypatch)
    monkeypatch.setattr(Store, "add", fail)
    status, out, err = run("tune tests.cases:twice --budget 1 --rounds 1 --store s.db --json")
    assert (status, json.loads(out)["time_ms"]) == (2, 1.0)
    assert "error: s.db: database or disk is full" in err
