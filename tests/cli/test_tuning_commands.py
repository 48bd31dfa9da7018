import json
import shutil

import pytest

from regal_env import Store, Winner, load_recording
from tests import cases
from tests.tuning.stored import case, entry


@pytest.fixture
def table(run, tmp_path):
    (tmp_path / "t.csv").write_text("A,Run1 (ms),Run2 (ms)\n1,8,10\n2,4,2\n4,6,1\n")
    shutil.copy(cases.SAMPLES / "store-v1.db", tmp_path)


def test_a_replay_needs_no_device(run, answer, table, tmp_path):
    found = answer("tune --replay t.csv --agent annealing --budget 9 --out w.json")
    assert (found["config"], found["time_ms"], found["evaluations"]) == ({"A": 2}, 3, 3)
    assert (found["speedup"], found["share_of_optimum"]) == (3, 1)
    assert json.loads((tmp_path / "w.json").read_text())["config"] == {"A": 2}
    assert answer("tune --replay t.csv --statistic min")["config"] == {"A": 4}
    assert "median ms" in run("tune --replay sgemm-cpu-v1 --noise --budget 5")[1]


def test_a_kernel_in_a_file_is_tuned_resumed_and_written_out(run, answer, device, tmp_path):
    (tmp_path / "mine.py").write_text("from tests.cases import twice as kernel")
    command = (
        f"tune mine.py --kernel-option groups=[8] --size 64 --device {device.index} --store s.db "
        "--rounds 2 --cutoff none"
    )
    first = answer(f"{command} --out w.json --source w.cl")
    assert (first["resumed"], first["statistics"]["count"]) == (0, 10)
    winner = Winner("tests.cases:twice", tmp_path / "w.json", size=64)
    assert (tmp_path / "w.cl").read_text() == winner.source
    assert answer(command)["resumed"] == 1
    (best,) = answer("store best s.db")["best"]
    assert (best["config"], best["size"], best["statistics"]["count"]) == (
        first["config"],
        "64",
        25,
    )


def test_stores_are_exported_merged_queried_and_converted(run, answer, tmp_path):
    Store(tmp_path / "a.db", create=True).add([(case("GPU"), [entry(1, 2, 3), entry(2, 4, 4)])])
    Store(tmp_path / "b.db", create=True).add([(case("CPU"), [entry(1, 30), entry(2, 20)])])
    assert answer("store export b.db b.json.gz")["measurements"] == 2
    assert [answer("store merge a.db b.json.gz")["added"] for _ in range(2)] == [2, 0]
    assert [each["slowdown"] for each in answer("store transfer a.db")["transfer"]] == [2, 1.5]
    assert "on CPU (8 units, 1.0): 30 ms, 1.50 times its own best" in run("store transfer a.db")[1]
    assert len(answer("store pareto a.db --device gpu")["pareto"]) == 2
    assert "20 ms of 1 samples, spread unknown" in run("store best a.db")[1]
    assert answer("convert a.db t4.json --device cpu")["best_ms"] == 20
    assert load_recording(tmp_path / "t4.json").times_ms.tolist() == [30, 20]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune", "name a kernel"),
        ("tune mine.cl", "Name a Python file"),
        ("tune nowhere.py", "no such file"),
        ("tune sgemm --noise", "--noise needs --replay"),
        ("tune sgemm --cutoff soon", "cutoff must be"),
        ("tune sgemm --store s.db --out s.db", "would replace"),
        ("tune --replay t.csv --out t.csv", "would replace"),
        ("tune --replay t.csv --repeats 3", "--repeats needs a device"),
        ("tune --replay t.csv --size 3", "nothing to choose from"),
        ("tune --replay UCI", "Did you mean 'uci'"),
        ("tune sgemm --replay t.csv", "A varies"),
        ("store best nowhere.db", "no such file"),
        ("store best t.csv", "not a database"),
        ("store best store-v1.db --kernel sgemm", "nothing matches kernel 'sgemm'"),
        ("store export store-v1.db store-v1.db", "would replace"),
        ("store export store-v1.db team.db", "ends in .json"),
        ("store merge store-v1.db t.csv", "not JSON"),
        ("convert t.csv t.parquet", "ends in .json"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(run, table, command, message):
    code, out, error = run(command)
    assert (code, out) == (2, "")
    assert message in error


def test_a_replay_takes_the_names_of_a_tables_parameters(answer, tmp_path):
    (tmp_path / "times.csv").write_text("tile,unroll,time\n1,1,3\n2,1,1\n4,2,2\n")
    assert answer("tune --replay times.csv --parameters tile --agent random")["config"] == {
        "tile": 2
    }
